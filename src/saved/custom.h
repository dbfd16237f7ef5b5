// Custom operators in a saved graph. A decomposition is the user's code, so what is saved is the
// graphs that it gave: one for each kind of call at the samples' sizes, and one where sizes vary.
#pragma once

#include "files/json.h"
#include "graph/custom.h"

typedef struct {
  const json_t *args;  // As args_to_json writes them.
  const Graph *graph;
} Body;

typedef struct {
  const CustomOp *original;  // While recording.
  Arena *arena;
  VEC(Body) all;
} Bodies;

// The same graph, except that its decompositions keep what they give whenever it is lowered. The
// context of each is its Bodies.
const Graph *custom_recording(Arena *arena, const Graph *graph);
// The hlow_decomposition that gives them back.
const char *custom_replay(void *bodies, const hlow_arg *args, size_t arg_count,
                          const hlow_type *operands, size_t operand_count, hlow_graph **body);
