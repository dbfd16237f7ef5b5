// Tensors as views of untrusted bytes, and as bytes to write.
#pragma once

#include "base/tensor.h"

// Points `tensor`, whose other fields are set, at element `offset` of `storage`. Refuses a tensor
// that is malformed or would reach outside.
Status *storage_view(Bytes storage, int64_t offset, hlow_tensor *tensor);

// Writes the elements in row-major order, whatever the strides.
Status *storage_write(FILE *file, const hlow_tensor *tensor);
