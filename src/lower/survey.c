// Lowers a graph only to learn about it: what is unsupported, and what it writes and draws.
#include "lower/lowering.h"

static Status *survey_in(Arena *arena, const Graph *graph, Report report, void *context,
                         Effects *effects) {
  TRY(graph_require_nodes(arena, &graph));
  // The samples choose sizes only if they fit: archives can hold ones that do not.
  Request request = {lower_samples(arena, graph)};
  Lowered lowered;
  Lowering *l = lowering_start(arena, graph, &request, &lowered);
  if (request.inputs) bind_inputs(l, request.inputs);
  if (l->b->status) request.inputs = NULL;

  l = lowering_start(arena, graph, &request, &lowered);
  l->report = report;
  l->report_context = context;
  Status *status = lowering_run(l);
  if (status && !l->guessed) {
    status_keep(arena, status);
    report(context, status);
  } else {
    hlow_status_free(status);
  }
  if (!effects) return NULL;
  for (int i = 0; i < graph->inputs.count; i++)
    effects->written_inputs[i] = lowering_written(l, graph->inputs.at[i].value);
  for (int i = 0; i < graph->weights.count; i++)
    effects->written_weights[i] = lowering_written(l, graph->weights.at[i].value);
  effects->random = ir_present(l->seed);
  return NULL;
}

static Status *survey(const Graph *graph, Report report, void *context, Effects *effects) {
  Arena *arena = arena_new();
  if (!arena) return status_out_of_memory();
  if (ARENA_EXHAUSTED(arena)) {
    arena_free(arena);
    return status_out_of_memory();
  }
  Status *status = survey_in(arena, graph, report, context, effects);
  arena_free(arena);
  return status;
}

Status *lower_survey(const Graph *graph, Report report, void *context) {
  return survey(graph, report, context, NULL);
}

static void keep_first(void *first, const Status *problem) {
  Status **kept = first;
  if (!*kept)
    *kept = status_at(hlow_status_origin(problem), hlow_status_code(problem), "%s",
                      status_reason(problem));
}

Status *lower_effects(const Graph *graph, Effects *effects) {
  Status *first = NULL, *status = survey(graph, keep_first, &first, effects);
  if (first) hlow_status_free(status);
  return first ? first : status;
}
