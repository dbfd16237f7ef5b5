// The host's side of bounded shapes.
#pragma once

#include "base/tensor.h"

// `tensor` in the leading corner of one that has the shape of `padded`.
hlow_tensor padding_add(Arena *arena, const hlow_tensor *tensor, const hlow_tensor *padded);
// A view of the leading corner of a dense tensor.
hlow_tensor padding_remove(Arena *arena, const hlow_tensor *padded, const int64_t *shape);
