// hlow_graph_infer_types: what the last node of a graph gives.
#include "lower/lower.h"

typedef struct {
  hlow_inferred inferred;
  Arena *arena;
} Owned;

static hlow_ranged_size ranged(Arena *arena, Size size) {
  Range range = size_range(size);
  return (hlow_ranged_size){size_is_constant(size) ? NULL : size_text(arena, size), range.min,
                            range.max};
}

static const hlow_ranged_size *all_ranged(Arena *arena, const Size *sizes, int count) {
  hlow_ranged_size *all = NEW_ARRAY(arena, hlow_ranged_size, count);
  for (int i = 0; i < count; i++) all[i] = ranged(arena, sizes[i]);
  return all;
}

static hlow_inferred_result described(Arena *arena, const InferredResult *r) {
  return (hlow_inferred_result){r->kind,
                                r->dtype,
                                r->shape.rank,
                                all_ranged(arena, r->shape.dims, r->shape.rank),
                                all_ranged(arena, r->strides.dims, r->strides.rank),
                                ranged(arena, r->offset),
                                ranged(arena, r->number),
                                r->is_conjugate,
                                r->is_negative,
                                r->nominal_strides,
                                r->kind == HLOW_KIND_TENSOR ? r->alias_of : -1};
}

static Status *infer(Arena *arena, const Graph *graph, hlow_inferred **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Inferred found;
  TRY(graph_load_data(graph));  // Rules may look at weights.
  TRY(lower_infer(arena, graph, &found));
  hlow_inferred_result *results = NEW_ARRAY(arena, hlow_inferred_result, found.results.count);
  for (int i = 0; i < found.results.count; i++) results[i] = described(arena, &found.results.at[i]);
  Owned *owned = NEW(arena, Owned);
  *owned = (Owned){{found.needs_values, found.random, results, found.results.count,
                    found.written_inputs.at, found.written_inputs.count,
                    all_ranged(arena, found.symbols.at, found.symbols.count), found.symbols.count},
                   arena};
  *out = &owned->inferred;
  return NULL;
}

hlow_status *hlow_graph_infer_types(const hlow_graph *graph, hlow_inferred **out) {
  *out = NULL;
  Arena *arena = arena_new();
  Status *status = arena ? infer(arena, graph, out) : status_out_of_memory();
  if (status) arena_free(arena);
  return status;
}

void hlow_inferred_free(hlow_inferred *inferred) {
  if (inferred) arena_free(((Owned *)inferred)->arena);
}
