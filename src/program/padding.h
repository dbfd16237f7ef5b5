// The host's side of bounded shapes.
#pragma once

#include "lower/lower.h"

// The upper bounds that a call's sizes are padded to. It refuses inputs that do not fit the graph.
Status *padding_limits(Arena *arena, const Graph *graph, const hlow_program_options *options,
                       const hlow_datum *inputs, SymbolSizes *out);
// `tensor` in the leading corner of one that has the shape of `padded`.
hlow_tensor padding_add(Arena *arena, const hlow_tensor *tensor, const hlow_tensor *padded);
// A view of the leading corner of a dense tensor.
hlow_tensor padding_remove(Arena *arena, const hlow_tensor *padded, const int64_t *shape);
