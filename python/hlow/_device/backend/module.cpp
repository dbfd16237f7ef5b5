// The backend as a Python module. native.py describes its functions.
#include <c10/core/InferenceMode.h>

#include "backend.h"

// Its header would tie the module to one version of Python.
__attribute__((visibility("default"))) PyObject *THPVariable_Wrap(const at::TensorBase &tensor);

namespace hlow {

// ---- Arguments

struct PythonError {};  // Python has the exception already.

static int64_t to_int(PyObject *object) {
  int64_t number = object ? PyLong_AsLongLong(object) : -1;
  if (number == -1 && PyErr_Occurred()) throw PythonError();
  return number;
}

static std::vector<int64_t> to_ints(PyObject *tuple) {
  Py_ssize_t count = PyTuple_Size(tuple);
  if (count < 0) throw PythonError();
  std::vector<int64_t> numbers(count);
  for (Py_ssize_t i = 0; i < count; i++) numbers[i] = to_int(PyTuple_GetItem(tuple, i));
  return numbers;
}

// Tensors, storages and generators give the address of their C++ object.
template <typename Impl>
static Impl *impl_of(PyObject *object) {
  static PyObject *const name = PyUnicode_InternFromString("_cdata");
  std::unique_ptr<PyObject, void (*)(PyObject *)> address(PyObject_GetAttr(object, name), Py_DecRef);
  return reinterpret_cast<Impl *>(to_int(address.get()));
}

template <typename Impl>
static c10::intrusive_ptr<Impl> shared(PyObject *object) {
  return c10::intrusive_ptr<Impl>::reclaim_copy(impl_of<Impl>(object));
}

static Layout to_layout(PyObject *const *args) {
  return {to_ints(args[0]), to_ints(args[1]), to_int(args[2]), impl_of<c10::TensorImpl>(args[3])->dtype(),
          args[4] == Py_True, args[5] == Py_True};
}

static PyObject *none() { return Py_NewRef(Py_None); }

// ---- Functions

static PyObject *register_backend(PyObject *const *) {
  register_allocator();
  register_guard();
  register_hooks();
  register_operators();
  return none();
}

static PyObject *use_generator(PyObject *const *args) {
  set_default_generator(at::Generator(shared<c10::GeneratorImpl>(args[0])));
  return none();
}

static PyObject *let_autograd_decompose(PyObject *const *args) {
  const char *name = PyUnicode_AsUTF8AndSize(args[0], nullptr);
  if (!name) throw PythonError();
  keep_decomposing(name);
  return none();
}

static PyObject *shut_down(PyObject *const *) {
  stop_releasing();
  return none();
}

static PyObject *queue(PyObject *const *) { return PyLong_FromLongLong(current_queue()); }

static PyObject *wrap(PyObject *const *args) {
  c10::Storage storage = new_storage(to_int(args[1]));
  contents_of(storage).first->set(args[0]);
  at::Tensor tensor = new_tensor(std::move(storage), to_layout(args + 2));
  set_value(*tensor.unsafeGetTensorImpl(), args[0]);
  return THPVariable_Wrap(tensor);
}

// A view shares its base's version counter, which only tensors made for inference lack.
static PyObject *wrap_view(PyObject *const *args) {
  c10::TensorImpl *base = impl_of<c10::TensorImpl>(args[1]);
  c10::InferenceMode mode(base->is_inference());
  c10::Storage storage = args[2] == Py_None ? base->storage() : c10::Storage(shared<c10::StorageImpl>(args[2]));
  at::Tensor tensor = new_tensor(std::move(storage), to_layout(args + 3));
  set_value(*tensor.unsafeGetTensorImpl(), args[0]);
  return THPVariable_Wrap(tensor);
}

static PyObject *assign(PyObject *const *args) {
  impl_of<c10::TensorImpl>(args[0])->shallow_copy_from(shared<c10::TensorImpl>(args[1]));
  return none();
}

static PyObject *value(PyObject *const *args) {
  c10::TensorImpl *tensor = impl_of<c10::TensorImpl>(args[0]);
  const Reference *found = tensor->is_privateuseone() ? value_of(*tensor) : nullptr;
  return found ? found->new_reference() : none();
}

static PyObject *attach(PyObject *const *args) {
  set_value(*impl_of<c10::TensorImpl>(args[0]), args[1]);
  return none();
}

static PyObject *contents(PyObject *const *args) {
  auto [held, bytes] = contents_of(c10::Storage(shared<c10::StorageImpl>(args[0])));
  return Py_BuildValue("Nn", held->new_reference(), static_cast<Py_ssize_t>(bytes));
}

static PyObject *fill(PyObject *const *args) {
  contents_of(c10::Storage(shared<c10::StorageImpl>(args[0]))).first->set(args[1]);
  return none();
}

// ---- The module

template <PyObject *(*function)(PyObject *const *), Py_ssize_t count>
static PyObject *guarded(PyObject *, PyObject *const *args, Py_ssize_t given) {
  try {
    TORCH_CHECK(given == count, "expected ", count, " arguments");
    return function(args);
  } catch (const PythonError &) {
  } catch (const c10::Error &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what_without_backtrace());
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

#define FUNCTION(name, count) \
  {#name, reinterpret_cast<PyCFunction>(reinterpret_cast<void *>(guarded<name, count>)), METH_FASTCALL}

static PyMethodDef functions[] = {FUNCTION(register_backend, 0),
                                  FUNCTION(use_generator, 1),
                                  FUNCTION(let_autograd_decompose, 1),
                                  FUNCTION(shut_down, 0),
                                  FUNCTION(queue, 0),
                                  FUNCTION(wrap, 8),
                                  FUNCTION(wrap_view, 9),
                                  FUNCTION(assign, 2),
                                  FUNCTION(value, 1),
                                  FUNCTION(attach, 2),
                                  FUNCTION(contents, 1),
                                  FUNCTION(fill, 2),
                                  {}};

}  // namespace hlow

PyMODINIT_FUNC PyInit_hlow_backend() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "hlow_backend", nullptr, -1, hlow::functions};
  return PyModule_Create(&module);
}
