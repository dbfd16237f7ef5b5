// The device's one kernel. It describes a call to the recorder, which knows most kinds of call
// already. Any other goes to the kernel in Python, which is registered under a spare dispatch key.
#include <ATen/core/dispatch/Dispatcher.h>

#include "backend.h"

namespace hlow {

static PyObject *replay, *learn, *note_error;

void set_recorder(PyObject *const *functions) {
  replay = Py_NewRef(functions[0]);
  learn = Py_NewRef(functions[1]);
  note_error = Py_NewRef(functions[2]);
}

struct Gil {
  PyGILState_STATE state = PyGILState_Ensure();
  ~Gil() { PyGILState_Release(state); }
};

// ---- Arguments, as hlow/_device/arguments.py takes them apart

// A number is data, as a rate is, where the schema has a tensor, a scalar or a float.
static bool is_data(const c10::Type *type) {
  while (type->kind() == c10::TypeKind::OptionalType || type->kind() == c10::TypeKind::ListType)
    type = type->containedTypes()[0].get();
  return type->kind() == c10::TypeKind::TensorType || type->kind() == c10::TypeKind::NumberType ||
         type->kind() == c10::TypeKind::FloatType;
}

static bool is_default(const c10::Argument &parameter, const c10::IValue &given) {
  if (!parameter.default_value() || given.isTensor() || given.isList()) return false;
  const c10::IValue &usual = *parameter.default_value();
  return given.isSameIdentity(usual) ||
         (given.isInt() && usual.isInt() && given.toInt() == usual.toInt()) ||
         (given.isDouble() && usual.isDouble() && given.toDouble() == usual.toDouble());
}

class Description {
 public:
  c10::SmallVector<c10::TensorImpl *, 8> tensors;

  // False if only Python can tell what to do with some argument.
  bool describe(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> args) {
    key_.append(schema.name().begin(), schema.name().end());
    key_.push_back('.');
    key_.append(schema.overload_name().begin(), schema.overload_name().end());
    add(0, c10::get_default_dtype_as_scalartype());
    // Python is given no keyword that has its default, nor any at the end of the others.
    size_t given = args.size();
    const auto &parameters = schema.arguments();
    while (given && (parameters[given - 1].kwarg_only() ||
                     is_default(parameters[given - 1], args[given - 1])))
      given--;
    for (size_t i = 0; i < args.size(); i++) {
      bool is_left_out = i >= given && is_default(parameters[i], args[i]);
      if (!describe(args[i], !is_left_out && is_data(parameters[i].type().get()))) return false;
    }
    return true;
  }

  // Calls a function with the key, the operands, the numbers and any queue. It needs the GIL.
  PyObject *pass_to(PyObject *function, PyObject *queue) const {
    Object key(PyBytes_FromStringAndSize(key_.data(), key_.size()));
    Object operands(PyTuple_New(values_.size())), numbers(PyTuple_New(numbers_.size()));
    if (!key || !operands || !numbers) return nullptr;
    for (size_t i = 0; i < values_.size(); i++)
      PyTuple_SetItem(operands.get(), i, values_[i]->value.new_reference());
    for (size_t i = 0; i < numbers_.size(); i++) {
      const c10::Scalar &number = numbers_[i];
      PyObject *item = number.isFloatingPoint() ? PyFloat_FromDouble(number.toDouble())
                                                : PyLong_FromLongLong(number.toLong());
      if (!item) return nullptr;
      PyTuple_SetItem(numbers.get(), i, item);
    }
    return PyObject_CallFunctionObjArgs(function, key.get(), operands.get(), numbers.get(), queue,
                                        nullptr);
  }

 private:
  template <typename Plain = char>
  bool add(char tag, Plain plain = {}) {
    key_.push_back(tag);
    key_.append(reinterpret_cast<char *>(&plain), reinterpret_cast<char *>(&plain + 1));
    return true;
  }

  bool describe_number(const c10::Scalar &number, bool is_data) {
    if (number.isBoolean()) return add('b', number.toBool());
    if (number.isSymbolic() || number.isComplex() || number.type() == c10::kUInt64) return false;
    if (!is_data)
      return number.isFloatingPoint() ? add('f', number.toDouble()) : add('i', number.toLong());
    numbers_.push_back(number);
    return add('n', number.isFloatingPoint());
  }

  bool describe_tensor(const at::Tensor &tensor) {
    if (!tensor.defined()) return add('-');
    c10::TensorImpl *impl = tensor.unsafeGetTensorImpl();
    // One that stands for a SymInt holds rubbish, and has the SymInt in its Python object.
    if (impl->is_wrapped_number() && impl->is_cpu())
      return !impl->pyobj_slot()->load_pyobj() && describe_number(number_in(tensor), true);
    auto meta = impl->is_privateuseone() ? meta_of(*impl) : nullptr;
    if (!meta) return false;
    tensors.push_back(impl);
    values_.push_back(c10::intrusive_ptr<Meta>::reclaim_copy(meta));
    return add('t');
  }

  static c10::Scalar number_in(const at::Tensor &tensor) {
    if (tensor.scalar_type() == c10::kDouble) return *tensor.const_data_ptr<double>();
    return tensor.scalar_type() == c10::kLong ? *tensor.const_data_ptr<int64_t>() : tensor.item();
  }

  bool describe(const c10::IValue &arg, bool is_data) {
    if (arg.isTensor()) return describe_tensor(arg.toTensor());
    if (arg.isNone()) return add('-');
    if (arg.isInt() || arg.isDouble() || arg.isBool())
      return describe_number(arg.toScalar(), is_data);
    if (arg.isDevice())
      return arg.toDevice().is_privateuseone() && add('d', arg.toDevice().index());
    if (arg.isString()) {
      add('s', arg.toStringRef().size());
      key_.append(arg.toStringRef().begin(), arg.toStringRef().end());
      return true;
    }
    if (!arg.isList()) return false;
    add('l', arg.toListRef().size());
    for (const c10::IValue &item : arg.toListRef())
      if (!describe(item, is_data)) return false;
    return true;
  }

  c10::SmallVector<char, 256> key_;
  c10::SmallVector<c10::intrusive_ptr<Meta>, 8> values_;
  c10::SmallVector<c10::Scalar, 4> numbers_;
};

// ---- Results

using Tensors = c10::SmallVector<at::Tensor, 4>;

// `recorded` has the values, and for views, which operand is behind each.
static Tensors wrap_results(PyObject *recorded, const Description &call) {
  PyObject *values = PyTuple_GetItem(recorded, 0);
  PyObject *aliases = PyTuple_GetItem(recorded, 1);
  Tensors results(PyList_Size(values));
  for (size_t i = 0; i < results.size(); i++) {
    PyObject *value = PyList_GetItem(values, i);
    if (value == Py_None) continue;
    c10::TensorImpl *base =
        aliases == Py_None ? nullptr : call.tensors[PyLong_AsSize_t(PyTuple_GetItem(aliases, i))];
    results[i] = base ? wrap_view(value, *base, base->storage()) : wrap_root(value);
  }
  return results;
}

static bool is_written(const c10::Argument &each) {
  return each.alias_info() && each.alias_info()->isWrite();
}

// With no results of its own, an operator returns the arguments that it wrote to.
static void push_results(const c10::FunctionSchema &schema, const Tensors &results,
                         torch::jit::Stack &stack) {
  c10::SmallVector<c10::IValue, 4> returned;
  size_t first = stack.size() - schema.arguments().size(), count = schema.returns().size();
  if (count == 1 && schema.returns()[0].type()->kind() == c10::TypeKind::ListType &&
      !is_written(schema.returns()[0]))
    returned.emplace_back(c10::List<at::Tensor>(at::TensorList(results)));
  else
    returned.append(results.begin(), results.end());
  for (size_t i = 0; i < schema.arguments().size() && returned.size() < count; i++)
    if (is_written(schema.arguments()[i])) returned.push_back(std::move(stack[first + i]));
  stack.resize(first);
  stack.insert(stack.end(), std::make_move_iterator(returned.begin()),
               std::make_move_iterator(returned.begin() + count));
}

// ---- The kernel

// Only PyTorch's own kernels for Python can carry an exception through the dispatcher.
[[noreturn]] static void throw_python_error() {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) PyException_SetTraceback(error, traceback);
  Object held[] = {Object(type), Object(error), Object(traceback),
                   Object(PyObject_CallFunctionObjArgs(note_error, error, nullptr))};
  call_python("hlow::_raise", {});
  TORCH_INTERNAL_ASSERT(false);
}

static std::optional<Tensors> replayed(const Description &call) {
  Gil gil;
  try {
    Object queue(PyLong_FromLongLong(current_queue()));
    Object recorded(queue ? call.pass_to(replay, queue.get()) : nullptr);
    if (!recorded) throw PythonError();
    if (recorded.get() == Py_None) return {};
    return wrap_results(recorded.get(), call);
  } catch (const PythonError &) {
    throw_python_error();
  }
}

void kernel(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  const c10::FunctionSchema &schema = op.schema();
  Description call;
  bool is_described = call.describe(schema, torch::jit::last(*stack, schema.arguments().size()));
  if (auto results = is_described ? replayed(call) : std::nullopt)
    return push_results(schema, *results, *stack);
  op.callBoxedForDispatchKey(PYTHON_KERNEL, *stack);
  if (!is_described) return;
  Gil gil;
  if (!Object(call.pass_to(learn, nullptr))) throw_python_error();
}

}  // namespace hlow
