// What PyTorch's C++ interfaces ask of a backend. Operators are recorded elsewhere: here a tensor
// only holds on to the Python object that stands for its elements.
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <Python.h>

#include <optional>
#include <vector>

namespace hlow {

constexpr c10::DeviceType DEVICE_TYPE = c10::DeviceType::PrivateUse1;
inline const c10::Device DEVICE(DEVICE_TYPE, 0);

// ---- reference.cpp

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

// ---- streams.cpp

void register_guard();
// Each thread has a queue of its own, and a stream belongs to that of the thread that made it.
int64_t current_queue();

// ---- hooks.cpp

void register_hooks();
void set_default_generator(at::Generator generator);

// ---- tensors.cpp

struct Layout {
  std::vector<int64_t> sizes, strides;
  int64_t offset;
  caffe2::TypeMeta dtype;
  bool is_conj, is_neg;
};

at::Tensor new_tensor(c10::Storage storage, const Layout &layout);
void set_value(c10::TensorImpl &tensor, PyObject *value);
// NULL if it has none, or if PyTorch has changed its layout or its storage since then.
const Reference *value_of(c10::TensorImpl &tensor);

// ---- dispatcher.cpp

void register_operators();
// Lets autograd see through a composite operator, though the device has a kernel for the whole.
void keep_decomposing(const char *name);

}  // namespace hlow
