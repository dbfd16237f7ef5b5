// The one bounds check that every tensor read from a file passes.
#include "files/storage.h"

#include <stdlib.h>

Status *storage_view(Bytes storage, int64_t offset, hlow_tensor *tensor) {
  TRY(host_validate(tensor));
  for (int d = 0; tensor->strides && d < tensor->rank; d++)
    if (tensor->strides[d] < 0) return status_new(HLOW_INVALID, "a tensor has a negative stride");
  tensor->data = storage.data;
  size_t span = host_span(tensor).size, element = hlow_dtype_size(tensor->dtype);
  if (!span) return NULL;
  if (span > storage.size || (uint64_t)offset > (storage.size - span) / element)
    return status_new(HLOW_INVALID,
                      "a tensor reaches past its %zu bytes of data, so the file is "
                      "truncated or damaged",
                      storage.size);
  tensor->data = storage.data + offset * element;
  return NULL;
}

Status *storage_write(FILE *file, const hlow_tensor *tensor) {
  size_t size = host_dense_bytes(tensor);
  if (!size) return NULL;
  void *copy = host_is_dense(tensor) ? NULL : malloc(size);
  if (!copy && !host_is_dense(tensor)) return status_out_of_memory();
  if (copy)
    host_copy(&(hlow_tensor){tensor->dtype, tensor->rank, tensor->shape, NULL, copy}, tensor);
  fwrite(copy ? copy : tensor->data, 1, size, file);
  free(copy);
  return NULL;
}
