// The one bounds check that every tensor read from a file passes.
#include "files/storage.h"

#include <stdlib.h>

// Narrows `storage` to the bytes that the tensor spans.
static Status *find_span(ByteRange *storage, int64_t offset, hlow_tensor *tensor) {
  TRY(host_validate(tensor));
  int64_t strides[HLOW_MAX_RANK];
  host_strides(tensor, strides);
  size_t element = hlow_dtype_size(tensor->dtype), span = element;
  for (int d = 0; d < tensor->rank; d++) {
    if (strides[d] < 0) return status_new(HLOW_INVALID, "a tensor has a negative stride");
    span += (size_t)(tensor->shape[d] - 1) * strides[d] * element;
  }
  if (!host_numel(tensor)) span = offset = 0;
  if (span > storage->size || (uint64_t)offset > (storage->size - span) / element)
    return status_new(HLOW_INVALID,
                      "a tensor reaches past its %zu bytes of data, so the file is "
                      "truncated or damaged",
                      storage->size);
  *storage = range_part(*storage, offset * element, span);
  return NULL;
}

Status *storage_view(Bytes storage, int64_t offset, hlow_tensor *tensor) {
  return storage_fetch(NULL, NULL, range_of(storage), NULL, offset, tensor);
}

Status *storage_fetch(Arena *arena, PrivateCopy *copy, ByteRange storage, Checksum *checksum,
                      int64_t offset, hlow_tensor *tensor) {
  TRY(find_span(&storage, offset, tensor));
  if (copy && storage.file && storage.size)
    return private_copy_add(copy, storage, checksum, &tensor->data);
  if (storage.size) TRY(checksum_verify(checksum));
  Bytes elements;
  TRY(range_read(arena, storage, &elements));
  tensor->data = elements.data;
  return NULL;
}

// ---- Writing

static Status *visit_dense(const hlow_tensor *tensor, void (*visit)(void *, Bytes), void *context) {
  size_t size = host_dense_bytes(tensor);
  if (!size) return NULL;
  void *copy = host_is_dense(tensor) ? NULL : malloc(size);
  if (!copy && !host_is_dense(tensor)) return status_out_of_memory();
  if (copy)
    host_copy(&(hlow_tensor){tensor->dtype, tensor->rank, tensor->shape, NULL, copy}, tensor);
  visit(context, (Bytes){copy ? copy : tensor->data, size});
  free(copy);
  return NULL;
}

static void write_bytes(void *file, Bytes bytes) { fwrite(bytes.data, 1, bytes.size, file); }

Status *storage_write(FILE *file, const hlow_tensor *tensor) {
  return visit_dense(tensor, write_bytes, file);
}

static void sum_bytes(void *crc, Bytes bytes) { *(uint32_t *)crc = crc32_add(0, bytes); }

Status *storage_crc32(const hlow_tensor *tensor, uint32_t *out) {
  *out = 0;
  return visit_dense(tensor, sum_bytes, out);
}
