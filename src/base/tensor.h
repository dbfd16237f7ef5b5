// Tensors in host memory: their extent, and copies between layouts.
#pragma once

#include "base/dtype.h"
#include "base/file.h"

// Refuses a tensor with an unknown dtype, a bad rank or size, or more bytes than can be addressed.
// The other functions take only tensors that pass.
Status *host_validate(const hlow_tensor *tensor);

int64_t host_numel(const hlow_tensor *tensor);
size_t host_dense_bytes(const hlow_tensor *tensor);
// Writes the tensor's strides, working them out if it has none.
void host_strides(const hlow_tensor *tensor, int64_t strides[HLOW_MAX_RANK]);
bool host_is_dense(const hlow_tensor *tensor);  // Row-major, with no gaps.

bool host_same_shape(const hlow_tensor *a, const hlow_tensor *b);

// From the lowest byte that the tensor touches to the highest.
Bytes host_span(const hlow_tensor *tensor);
bool bytes_overlap(Bytes a, Bytes b);

// Copies between two tensors of one dtype and shape.
void host_copy(const hlow_tensor *to, const hlow_tensor *from);
// A dense, aligned copy that lives in the arena, shape and all.
hlow_tensor host_clone(Arena *arena, const hlow_tensor *tensor);
// "float32[2, 3]"
const char *host_describe(Arena *arena, const hlow_tensor *tensor);
