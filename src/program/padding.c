// Chooses the bounds, and adds and removes padding.
#include "program/padding.h"

#include <string.h>

static int64_t bucket_for(const hlow_program_options *options, int64_t size) {
  int64_t best = INT64_MAX;
  for (size_t i = 0; i < options->bucket_count; i++)
    if (options->buckets[i] >= size && options->buckets[i] < best) best = options->buckets[i];
  for (int bit = 62; options->power_of_two_buckets && bit >= 0; bit--)
    if (INT64_C(1) << bit >= size && INT64_C(1) << bit < best) best = INT64_C(1) << bit;
  return best;
}

Status *padding_limits(Arena *arena, const Graph *graph, const hlow_program_options *options,
                       const hlow_datum *inputs, SymbolSizes *out) {
  TRY(lower_measure(arena, graph, inputs, out));
  for (int i = 0; i < out->count; i++) out->at[i].size = bucket_for(options, out->at[i].size);
  return NULL;
}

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
