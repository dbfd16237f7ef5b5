// Adds and removes padding.
#include "program/padding.h"

#include <string.h>

hlow_tensor padding_remove(Arena *arena, const hlow_tensor *padded, const int64_t *shape) {
  int64_t *strides = NEW_ARRAY(arena, int64_t, HLOW_MAX_RANK);
  host_strides(padded, strides);
  return (hlow_tensor){padded->dtype, padded->rank, shape, strides, padded->data};
}

// Floats are padded with NaN, so that if padding ever reached a result it would not go unseen.
hlow_tensor padding_add(Arena *arena, const hlow_tensor *tensor, const hlow_tensor *padded) {
  if (host_numel(tensor) == host_numel(padded)) return *tensor;
  hlow_tensor whole = *padded;
  whole.data = arena_alloc_aligned(arena, host_dense_bytes(&whole));
  if (whole.dtype != HLOW_BOOL) memset(whole.data, 0xFF, host_dense_bytes(&whole));
  hlow_tensor corner = padding_remove(arena, &whole, tensor->shape);
  host_copy(&corner, tensor);
  return whole;
}
