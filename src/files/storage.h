// Tensors as views of untrusted bytes, and as bytes to write.
#pragma once

#include "base/private_copy.h"
#include "base/tensor.h"

// Points `tensor`, whose other fields are set, at element `offset` of `storage`. Refuses a tensor
// that is malformed or would reach outside.
Status *storage_view(Bytes storage, int64_t offset, hlow_tensor *tensor);
// The same for a storage that may lie in a file. Its elements are then left for `copy` to load, or
// if that is NULL, read into the arena. `checksum` may be NULL, or covers the storage.
Status *storage_fetch(Arena *arena, PrivateCopy *copy, ByteRange storage, Checksum *checksum,
                      int64_t offset, hlow_tensor *tensor);

// Writes the elements in row-major order, whatever the strides.
Status *storage_write(FILE *file, const hlow_tensor *tensor);
// The CRC-32 of what that writes.
Status *storage_crc32(const hlow_tensor *tensor, uint32_t *out);
