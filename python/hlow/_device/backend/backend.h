// What PyTorch's C++ interfaces ask of a backend. Operators are recorded elsewhere: here a tensor
// only holds on to the Python object that stands for its elements.
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/boxing/KernelFunction.h>
#include <Python.h>

#include <memory>
#include <optional>

namespace hlow {

constexpr c10::DeviceType DEVICE_TYPE = c10::DeviceType::PrivateUse1;
inline const c10::Device DEVICE(DEVICE_TYPE, 0);

constexpr c10::DispatchKey PYTHON_KERNEL = c10::DispatchKey::PrivateUse3;

// ---- reference.cpp

struct PythonError {};  // Python has the exception already.

struct Drop {
  void operator()(PyObject *object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, Drop>;  // For a thread that has the GIL.

int64_t to_int(PyObject *object);
Object attribute(PyObject *object, PyObject *name);

// It is set with the GIL, and may be destroyed on any thread without it.
class Reference {
 public:
  Reference() = default;
  Reference(const Reference &) = delete;
  ~Reference();
  void set(PyObject *object);
  PyObject *new_reference() const;  // To None, if it was never set.

 private:
  PyObject *object_ = nullptr;
};

// Call it, with the GIL, before Python shuts down. From then on objects are left as they are.
void stop_releasing();

// ---- memory.cpp

void register_allocator();
c10::Allocator *pinned_allocator();
bool is_pinned(const void *address);
c10::Storage new_storage(size_t bytes);
// The value that fills the storage, and its size.
std::pair<Reference *, size_t> contents_of(const c10::Storage &storage);
void declare_size(const c10::Storage &storage, size_t bytes);

// ---- streams.cpp

void register_guard();
// Each thread has a queue of its own, and a stream belongs to that of the thread that made it.
int64_t current_queue();

// ---- hooks.cpp

void register_hooks();
void set_default_generator(at::Generator generator);

// ---- tensors.cpp

struct Layout {
  c10::DimVector sizes, strides;
  int64_t offset;
  c10::ScalarType dtype;
  bool is_conj, is_neg;
  size_t nbytes;
};

// PyTorch passes it on to shallow copies, as for `x.data` and `x.data = y`.
struct Meta final : c10::BackendMeta {
  Reference value;
  size_t fingerprint;
};

at::Tensor new_tensor(c10::Storage storage, const Layout &layout);
// These three need the GIL. The first makes a storage, which the value fills.
at::Tensor wrap_root(PyObject *value);
at::Tensor wrap_view(PyObject *value, c10::TensorImpl &base, c10::Storage storage);
void set_value(c10::TensorImpl &tensor, PyObject *value);
// NULL if it has none, or if PyTorch has changed its layout or its storage since then.
Meta *meta_of(c10::TensorImpl &tensor);

// ---- kernel.cpp

void set_recorder(PyObject *const *functions);
void kernel(const c10::OperatorHandle &op, torch::jit::Stack *stack);

// ---- dispatcher.cpp

void register_operators();
// Calls one of the operators that kernels.py defines for the backend.
void call_python(const char *name, torch::jit::Stack args);
void claim_operator(const char *name);
// Lets autograd see through a composite operator, though the device has a kernel for the whole.
void keep_decomposing(const char *name);

}  // namespace hlow
