// Makes the device's tensors, and keeps with each the value that stands for its elements.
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

// PyTorch passes it on to shallow copies, as for `x.data` and `x.data = y`.
struct Meta final : c10::BackendMeta {
  Reference value;
  size_t fingerprint;
};

at::Tensor new_tensor(c10::Storage storage, const Layout &layout) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), layout.dtype);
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

const Reference *value_of(c10::TensorImpl &tensor) {
  auto meta = static_cast<const Meta *>(tensor.get_backend_meta());
  return meta && meta->fingerprint == fingerprint(tensor) ? &meta->value : nullptr;
}

}  // namespace hlow
