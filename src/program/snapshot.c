// Makes a graph that shares all but the written weights with the program's.
#include "program/program.h"

static void release_result(void *result) { hlow_result_free(result); }

Status *program_snapshot(Arena *arena, Program *program, Graph **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  const Graph *original = program->graph;
  Graph *graph = graph_share(arena, original);
  Weight *weights = COPY_ARRAY(arena, Weight, original->weights.at, original->weights.count);
  graph->weights.at = weights;
  for (int i = 0; i < graph->weights.count; i++) {
    weights[i].port.sample = weights[weights[i].tied_to].port.sample;
    if (weights[i].tied_to != i || !program->effects.written_weights[i]) continue;
    hlow_result *now;
    TRY(program_copy_weight(program, i, 0, &now));
    arena_defer(arena, release_result, now);
    weights[i].port.sample = hlow_result_datum(now);
  }
  *out = graph;
  return NULL;
}
