// Records the graphs that decompositions give, and finds the right one again.
#include "saved/custom.h"

#include "saved/graph_json.h"

// The number of sizes that `body` fixes, or -1 if it is not for this call.
static int closeness(const Body *body, const json_t *args, const hlow_type *operands,
                     size_t count) {
  if (!json_equal(body->args, args) || (size_t)body->graph->inputs.count != count) return -1;
  int fixed = 0;
  for (size_t i = 0; i < count; i++) {
    const hlow_port *port = &body->graph->inputs.at[i].port;
    if (port->dtype != operands[i].dtype || port->rank != operands[i].rank) return -1;
    for (int d = 0; d < port->rank; d++) {
      hlow_size size = operands[i].shape[d];
      if (port->shape[d] >= 0 && (size.formula || size.value != port->shape[d])) return -1;
      fixed += port->shape[d] >= 0;
    }
  }
  return fixed;
}

static const char *record(void *context, const hlow_arg *args, size_t arg_count,
                          const hlow_type *operands, size_t operand_count, hlow_graph **body) {
  Bodies *bodies = context;
  const hlow_custom_op *how = &bodies->original->how;
  const char *error = how->decompose(how->context, args, arg_count, operands, operand_count, body);
  if (error || !*body || !(*body)->finished) return error;
  arena_defer(bodies->arena, graph_release, *body);
  const Graph *whole = *body;
  Status *unreadable = graph_require_nodes(bodies->arena, &whole);
  status_ignore(bodies->arena, unreadable);
  if (unreadable) *body = NULL;
  if (unreadable) return "its graph is damaged";
  Body added = {json_keep(bodies->arena, args_to_json(args, arg_count)),
                custom_recording(bodies->arena, whole)};
  int fit = closeness(&added, added.args, operands, operand_count), i = 0;
  while (i < bodies->all.count &&
         closeness(&bodies->all.at[i], added.args, operands, operand_count) != fit)
    i++;
  if (i == bodies->all.count) VEC_PUSH(bodies->arena, bodies->all, added);
  *body = (Graph *)graph_retain(fit < 0 ? added.graph : bodies->all.at[i].graph);
  return NULL;
}

const Graph *custom_recording(Arena *arena, const Graph *graph) {
  Graph *recording = graph_share(arena, graph);
  for (const CustomOp **link = &recording->custom_ops; *link;) {
    CustomOp *copy = COPY_ARRAY(arena, CustomOp, *link, 1);
    copy->how.context = COPY_ARRAY(arena, Bodies, (&(Bodies){*link, arena}), 1);
    if (copy->how.decompose) copy->how.decompose = record;
    *link = copy;
    link = &copy->next;
  }
  return recording;
}

const char *custom_replay(void *context, const hlow_arg *args, size_t arg_count,
                          const hlow_type *operands, size_t operand_count, hlow_graph **body) {
  const Bodies *bodies = context;
  json_t *given = args_to_json(args, arg_count);
  const Graph *best = NULL;
  for (int i = 0, most = -1; i < bodies->all.count; i++) {
    int fit = closeness(&bodies->all.at[i], given, operands, operand_count);
    if (fit > most) best = bodies->all.at[i].graph;
    if (fit > most) most = fit;
  }
  json_decref(given);
  if (best) *body = (Graph *)graph_retain(best);
  return best ? NULL : "none was saved for these arguments; register it before loading the program";
}
