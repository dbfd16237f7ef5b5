// The backend as a Python module. native.py describes its functions.
#include "backend.h"

// Its header would tie the module to one version of Python.
__attribute__((visibility("default"))) PyObject *THPVariable_Wrap(const at::TensorBase &tensor);

namespace hlow {

// ---- Arguments

// Tensors, storages and generators give the address of their C++ object.
template <typename Impl>
static Impl *impl_of(PyObject *object) {
  static PyObject *const name = PyUnicode_InternFromString("_cdata");
  return reinterpret_cast<Impl *>(to_int(attribute(object, name).get()));
}

template <typename Impl>
static c10::intrusive_ptr<Impl> shared(PyObject *object) {
  return c10::intrusive_ptr<Impl>::reclaim_copy(impl_of<Impl>(object));
}

static const char *to_text(PyObject *object) {
  const char *text = PyUnicode_AsUTF8AndSize(object, nullptr);
  if (!text) throw PythonError();
  return text;
}

static PyObject *none() { return Py_NewRef(Py_None); }

// ---- Functions

namespace python {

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

static PyObject *keep_decomposing(PyObject *const *args) {
  hlow::keep_decomposing(to_text(args[0]));
  return none();
}

static PyObject *stop_releasing(PyObject *const *) {
  hlow::stop_releasing();
  return none();
}

static PyObject *queue(PyObject *const *) { return PyLong_FromLongLong(current_queue()); }

static PyObject *use_recorder(PyObject *const *args) {
  set_recorder(args);
  return none();
}

static PyObject *claim(PyObject *const *args) {
  claim_operator(to_text(args[0]));
  return none();
}

static PyObject *scalar_type(PyObject *const *args) {
  return PyLong_FromLong(
      static_cast<long>(impl_of<c10::TensorImpl>(args[0])->dtype().toScalarType()));
}

static PyObject *wrap(PyObject *const *args) { return THPVariable_Wrap(wrap_root(args[0])); }

static PyObject *wrap_view(PyObject *const *args) {
  c10::TensorImpl &base = *impl_of<c10::TensorImpl>(args[1]);
  c10::Storage storage =
      args[2] == Py_None ? base.storage() : c10::Storage(shared<c10::StorageImpl>(args[2]));
  return THPVariable_Wrap(hlow::wrap_view(args[0], base, std::move(storage)));
}

static PyObject *assign(PyObject *const *args) {
  impl_of<c10::TensorImpl>(args[0])->shallow_copy_from(shared<c10::TensorImpl>(args[1]));
  return none();
}

static PyObject *value(PyObject *const *args) {
  c10::TensorImpl *tensor = impl_of<c10::TensorImpl>(args[0]);
  const Meta *found = tensor->is_privateuseone() ? meta_of(*tensor) : nullptr;
  return found ? found->value.new_reference() : none();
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

static PyObject *declare_size(PyObject *const *args) {
  hlow::declare_size(c10::Storage(shared<c10::StorageImpl>(args[0])), to_int(args[1]));
  return none();
}

static PyObject *has_symbols(PyObject *const *args) {
  return PyBool_FromLong(impl_of<c10::TensorImpl>(args[0])->has_symbolic_sizes_strides());
}

}  // namespace python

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

template <PyObject *(*function)(PyObject *const *), Py_ssize_t count>
static PyMethodDef method(const char *name) {
  void *entry = reinterpret_cast<void *>(guarded<function, count>);
  return {name, reinterpret_cast<PyCFunction>(entry), METH_FASTCALL};
}
#define FUNCTION(name, count) method<python::name, count>(#name)

static PyMethodDef functions[] = {FUNCTION(register_backend, 0),
                                  FUNCTION(use_generator, 1),
                                  FUNCTION(keep_decomposing, 1),
                                  FUNCTION(stop_releasing, 0),
                                  FUNCTION(queue, 0),
                                  FUNCTION(use_recorder, 3),
                                  FUNCTION(claim, 1),
                                  FUNCTION(scalar_type, 1),
                                  FUNCTION(wrap, 1),
                                  FUNCTION(wrap_view, 3),
                                  FUNCTION(assign, 2),
                                  FUNCTION(value, 1),
                                  FUNCTION(attach, 2),
                                  FUNCTION(contents, 1),
                                  FUNCTION(declare_size, 2),
                                  FUNCTION(has_symbols, 1),
                                  FUNCTION(fill, 2),
                                  {}};

}  // namespace hlow

PyMODINIT_FUNC PyInit_hlow_backend() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "hlow_backend", nullptr, -1, hlow::functions};
  return PyModule_Create(&module);
}
