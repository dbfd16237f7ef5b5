// Lowers a graph only for the types of its last node's results.
#include "lower/lowering.h"

static int input_with(const Lowering *l, const Storage *storage) {
  for (int i = 0; i < l->graph->inputs.count; i++) {
    hlow_value id = l->graph->inputs.at[i].value;
    if (id != HLOW_NO_VALUE && l->values[id].kind == ARG_TENSOR &&
        l->values[id].tensor->storage == storage)
      return i;
  }
  return -1;
}

static InferredResult inferred_result(const Lowering *l, const Arg *arg) {
  if (arg->kind == ARG_NUMBER) return (InferredResult){kind_of_number(arg->number)};
  if (arg->kind != ARG_TENSOR) return (InferredResult){HLOW_KIND_NONE};
  const Tensor *t = arg->tensor;
  return (InferredResult){HLOW_KIND_TENSOR,
                          tensor_dtype(t),
                          tensor_shape(t),
                          tensor_strides(t),
                          t->offset,
                          .is_conjugate = tensor_is_flipped(t, false),
                          .is_negative = tensor_is_flipped(t, true),
                          .nominal_strides = t->storage->restrided,
                          .alias_of = input_with(l, t->storage)};
}

Status *lower_infer(Arena *arena, const Graph *graph, Inferred *out) {
  *out = (Inferred){0};
  TRY(graph_require_nodes(arena, &graph));
  Request request = {.to_run = true, .data_symbols = true};
  Lowered lowered;
  Lowering *l = lowering_start(arena, graph, &request, &lowered);
  l->inferring = true;
  TRY(lowering_run(l));
  if ((out->needs_values = lowered.wants_size)) return NULL;
  out->random = ir_present(l->seed);
  for (int i = 0; i < l->latest.count; i++) {
    InferredResult result = inferred_result(l, &l->latest.at[i]);
    Value number = l->latest.at[i].number;
    if (result.kind == HLOW_KIND_INT && (ir_is(number, IR_SIZE) || ir_is(number, IR_CONSTANT)))
      result.number = size_from(&(Call){l->b, l}, number);
    else if (result.kind == HLOW_KIND_INT)
      out->needs_values = true;
    VEC_PUSH(arena, out->results, result);
  }
  for (int i = 0; i < graph->inputs.count; i++)
    if (lowering_written(l, graph->inputs.at[i].value)) VEC_PUSH(arena, out->written_inputs, i);
  for (int i = 0; i < lowered.module.results.count; i++) {
    const Port *port = &lowered.module.results.at[i];
    if (port->kind != PORT_DEFINITION) continue;
    Size symbol = ir_attribute(port->value, 0).dims[0];
    if (!map_get_string(&l->defined, size_symbol_name(symbol)))
      VEC_PUSH(arena, out->symbols, symbol);
  }
  return NULL;
}
