// Makes the device's tensors, and keeps with each the value that stands for its elements.
#include <c10/core/InferenceMode.h>
#include <c10/util/hash.h>

#include "backend.h"

namespace hlow {

static size_t fingerprint(const c10::TensorImpl &tensor) {
  size_t hash = c10::get_hash(tensor.storage().data(), tensor.is_conj(), tensor.is_neg());
  if (tensor.has_symbolic_sizes_strides()) return hash;
  for (int64_t size : tensor.sizes()) hash = c10::hash_combine(hash, size) * 0x9E3779B97F4A7C15;
  for (int64_t step : tensor.strides()) hash = c10::hash_combine(hash, step) * 0x9E3779B97F4A7C15;
  return c10::hash_combine(hash, tensor.storage_offset());
}

at::Tensor new_tensor(c10::Storage storage, const Layout &layout) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
      c10::scalarTypeToTypeMeta(layout.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides, layout.offset);
  if (layout.is_conj) tensor._set_conj(true);
  if (layout.is_neg) tensor._set_neg(true);
  return tensor;
}

void set_value(c10::TensorImpl &tensor, PyObject *value) {
  auto meta = c10::make_intrusive<Meta>();
  meta->value.set(value);
  meta->fingerprint = fingerprint(tensor);
  tensor.set_backend_meta(std::move(meta));
}

Meta *meta_of(c10::TensorImpl &tensor) {
  auto meta = static_cast<Meta *>(tensor.get_backend_meta());
  return meta && meta->fingerprint == fingerprint(tensor) ? meta : nullptr;
}

static c10::DimVector to_ints(PyObject *tuple) {
  c10::DimVector numbers;
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++)
    numbers.push_back(to_int(PyTuple_GetItem(tuple, i)));
  return numbers;
}

static Layout layout_of(PyObject *value) {
  static PyObject *const type = PyUnicode_InternFromString("type");
  static PyObject *const layout = PyUnicode_InternFromString("layout");
  Object fields = attribute(attribute(value, type).get(), layout);
  auto at = [&](int i) { return PyTuple_GetItem(fields.get(), i); };
  return {to_ints(at(0)),
          to_ints(at(1)),
          to_int(at(2)),
          static_cast<c10::ScalarType>(to_int(at(3))),
          at(4) == Py_True,
          at(5) == Py_True,
          static_cast<size_t>(to_int(at(6)))};
}

at::Tensor wrap_root(PyObject *value) {
  Layout layout = layout_of(value);
  at::Tensor tensor = new_tensor(new_storage(layout.nbytes), layout);
  contents_of(tensor.storage()).first->set(value);
  set_value(*tensor.unsafeGetTensorImpl(), value);
  return tensor;
}

// A view shares its base's version counter, which only tensors made for inference lack.
at::Tensor wrap_view(PyObject *value, c10::TensorImpl &base, c10::Storage storage) {
  std::optional<c10::InferenceMode> mode;
  if (base.is_inference() != c10::InferenceMode::is_enabled()) mode.emplace(base.is_inference());
  at::Tensor tensor = new_tensor(std::move(storage), layout_of(value));
  set_value(*tensor.unsafeGetTensorImpl(), value);
  return tensor;
}

}  // namespace hlow
