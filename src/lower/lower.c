// Lowers a whole graph: its weights and inputs, its nodes, and then its outputs and writes.
#include "base/limits.h"
#include "ir/quantized.h"
#include "lower/composite.h"
#include "lower/custom.h"
#include "size/layout.h"

DType dtype_of_kind(hlow_kind kind) {
  if (kind == HLOW_KIND_UINT) return HLOW_UINT64;
  return kind == HLOW_KIND_FLOAT ? HLOW_FLOAT64 : kind == HLOW_KIND_BOOL ? HLOW_BOOL : HLOW_INT64;
}

hlow_kind kind_of_number(Value number) {
  if (ir_dtype(number) == HLOW_UINT64) return HLOW_KIND_UINT;
  if (ir_dtype_in(number, FLOATS)) return HLOW_KIND_FLOAT;
  return ir_dtype_in(number, BOOLS) ? HLOW_KIND_BOOL : HLOW_KIND_INT;
}

// ---- Arguments

static Value add_argument(Lowering *l, Port port, DType dtype, Shape shape, bool frozen) {
  port.value = ir_argument(l->b, dtype, shape, frozen);
  VEC_PUSH(l->b->arena, l->out->module.arguments, port);
  return port.value;
}

static Tensor *outside_tensor(Lowering *l, Value value, Shape strides, const GraphValue *recorded) {
  Tensor *t = tensor_new(value, strides);
  t->storage->named = true;
  t->storage->outside = !l->inferring;
  if (!symbols_evaluate(l, recorded->offset, &t->offset)) t->offset = size_of(0);
  return t;
}

static void add_weight(Lowering *l, int index) {
  const Weight *weight = &l->graph->weights.at[index];
  if (weight->tied_to != index) {
    l->values[weight->value] = l->values[l->graph->weights.at[weight->tied_to].value];
    return;
  }
  const hlow_tensor *data = &weight->port.sample->tensor;
  const GraphValue *recorded = &l->graph->values.at[weight->value];
  bool written = l->request->written_weights && l->request->written_weights[index];
  Value value = add_argument(
      l,
      (Port){.kind = PORT_WEIGHT, index, weight->port.name, .data = data, .serial = weight->serial},
      data->dtype, shape_of(data->shape, data->rank), !written);
  Shape strides;
  if (!recorded->strides || !symbols_evaluate_all(l, recorded->strides, recorded->rank, &strides))
    strides = data->strides ? shape_of(data->strides, data->rank) : (Shape){0};
  l->values[weight->value] = as_alias(outside_tensor(l, value, strides, recorded));
}

static Arg input_tensor(Lowering *l, Port port, const GraphValue *recorded,
                        const hlow_datum *given) {
  Shape shape = {0}, strides;
  for (int d = 0; d < recorded->rank; d++) {
    Size size = given ? size_of(given->tensor.shape[d]) : symbols_assume(l, recorded->shape[d]);
    size_bound(size, (Range){0, INT64_MAX});
    shape_push(&shape, size);
  }
  if (!recorded->strides || !symbols_evaluate_all(l, recorded->strides, shape.rank, &strides))
    strides = shape_dense_strides(shape);
  l->odd_strides |=
      !shape_is_constant(strides) && !layout_matches(shape, strides, axes_range(0, shape.rank));
  l->out->input_strides[port.index] = ir_sizes(l->b, strides).at;
  Value value = add_argument(l, port, recorded->dtype, shape, false);
  for (int d = 0; d < shape.rank; d++) {
    if (size_is_constant(shape.dims[d])) continue;
    Node extent = {IR_EXTENT, OPERANDS(value), ATTRIBUTES(ir_one_int(l->b, d))};
    symbols_define_from(l, recorded->shape[d], ir_emit_typed(l->b, extent, HLOW_INT32, (Shape){0}));
  }
  Tensor *t = outside_tensor(l, value, strides, recorded);
  t->storage->follows_input = true;
  return as_alias(t);
}

static void add_input(Lowering *l, int index) {
  const GraphInput *input = &l->graph->inputs.at[index];
  if (input->port.fixed) return;
  const GraphValue *recorded = &l->graph->values.at[input->value];
  const hlow_datum *given = l->request->inputs ? &l->request->inputs[index] : NULL;
  Port port = {.kind = PORT_INPUT, index, input->port.name};
  DType dtype = dtype_of_kind(recorded->kind);
  Arg *value = &l->values[input->value];
  if (recorded->kind == HLOW_KIND_TENSOR)
    *value = input_tensor(l, port, recorded, given);
  else if (given && recorded->kind != HLOW_KIND_FLOAT)
    *value = as_number(ir_int(l->b, dtype, given->integer));
  else
    *value = as_number(add_argument(l, port, dtype, (Shape){0}, false));
  if (given || recorded->kind != HLOW_KIND_INT) return;
  symbols_define_from(l, recorded->number, value->number);
  *value = as_number(ir_size(l->b, dtype, symbols_assume(l, recorded->number)));
}

// ---- Results

static void add_result(Lowering *l, Value value, PortKind kind, int index) {
  Port port = {value, kind, index, .checks_before = l->out->checks.count};
  while (port.checks_before && l->out->checks.at[port.checks_before - 1].first_node > value.id)
    port.checks_before--;
  VEC_PUSH(l->b->arena, l->out->module.results, port);
}

static void add_number_output(Lowering *l, int index, Value number) {
  hlow_datum *datum = &l->out->outputs[index];
  if (ir_dtype_in(number, COMPLEXES))
    ir_fail(l->b, HLOW_UNSUPPORTED, "a complex number as an output; return it as a tensor");
  datum->kind = kind_of_number(number);
  bool is_float = datum->kind == HLOW_KIND_FLOAT;
  if (is_float ? !ir_as_splat(number, &datum->real) : !ir_as_int_splat(number, &datum->integer))
    add_result(l, number, PORT_OUTPUT, index);
}

static void add_outputs(Lowering *l) {
  const Block *program = &l->graph->blocks.at[0];
  hlow_arg all = {HLOW_ARG_LIST, .list = {program->results.at, program->results.count}};
  Args outputs = lower_arg(l, &all).list;
  l->out->outputs = NEW_ARRAY(l->b->arena, hlow_datum, outputs.count);
  for (int i = 0; i < outputs.count; i++) {
    if (outputs.at[i].kind != ARG_TENSOR) continue;
    l->out->outputs[i].kind = HLOW_KIND_TENSOR;
    add_result(l, tensor_read(outputs.at[i].tensor), PORT_OUTPUT, i);
  }
  for (int i = 0; i < outputs.count; i++) {
    if (outputs.at[i].kind == ARG_NUMBER) add_number_output(l, i, outputs.at[i].number);
    if (outputs.at[i].kind == ARG_STRING)
      l->out->outputs[i] = (hlow_datum){HLOW_KIND_STRING, .string = outputs.at[i].string};
  }
}

// A functional graph has computed every new value from the old ones, so all are read before any is
// written.
void lower_write_backs(Lowering *l) {
  const Graph *graph = l->graph;
  Call c = {l->b, l};
  Value *values = NEW_ARRAY(l->b->arena, Value, graph->write_backs.count);
  for (int i = 0; i < graph->write_backs.count; i++) {
    const Arg *source = &l->values[graph->write_backs.at[i].source];
    values[i] = source->kind == ARG_TENSOR ? tensor_read(source->tensor)
                                           : invalid(&c, "a write-back needs a tensor");
  }
  for (int i = 0; i < graph->write_backs.count; i++) {
    const Arg *target = &l->values[graph->write_backs.at[i].target];
    if (target->kind != ARG_TENSOR || !target->tensor->storage->outside)
      invalid(&c, "a write-back needs an input or a weight");
    else
      write_tensor(&c, target->tensor, values[i]);
  }
}

const Storage *lowering_written(const Lowering *l, hlow_value id) {
  if (id == HLOW_NO_VALUE || l->values[id].kind != ARG_TENSOR) return NULL;
  const Storage *storage = l->values[id].tensor->storage;
  return storage->version ? storage : NULL;
}

static void refuse_overlap(Lowering *l, int index) {
  const Weight *weights = l->graph->weights.at;
  for (int k = 0; k < l->graph->weights.count; k++)
    if (weights[k].tied_to != index && bytes_overlap(weights[k].source, weights[index].source))
      ir_fail(l->b, HLOW_UNSUPPORTED, "the program writes to %s, which shares memory with %s",
              weights[index].port.name, weights[k].port.name);
}

static void add_writes(Lowering *l) {
  const Graph *graph = l->graph;
  for (int i = 0; i < graph->inputs.count; i++) {
    const Storage *storage = lowering_written(l, graph->inputs.at[i].value);
    if (storage) add_result(l, storage->value, PORT_INPUT, i);
  }
  for (int i = 0; i < graph->weights.count; i++) {
    const Storage *storage = lowering_written(l, graph->weights.at[i].value);
    if (!storage || graph->weights.at[i].tied_to != i) continue;
    refuse_overlap(l, i);
    add_result(l, storage->value, PORT_WEIGHT, i);
  }
}

static Value argument_for(const Lowering *l, const Port *result) {
  const Port *argument = l->out->module.arguments.at;
  while (argument->kind != result->kind || argument->index != result->index) argument++;
  return argument->value;
}

// If all checks pass, the module that has the size starts afresh and must find nothing written.
// If one fails, the call ends here, and eager would have made the writes before it.
static void add_early_writes(Lowering *l) {
  if (!l->request->keeps_early_writes || ir_is_splat_of(l->failure, 0)) return;
  Ports *results = &l->out->module.results;
  int first = results->count;
  add_writes(l);
  Value passed = effects_all_passed(&(Call){l->b, l});
  for (Port *write = results->at + first; write < results->at + results->count; write++)
    write->value = ir_select(passed, argument_for(l, write), write->value);
}

// ---- The whole

Lowering *lowering_start(Arena *arena, const Graph *graph, const Request *request, Lowered *out) {
  Builder *b = ir_builder_new(arena);
  *out = (Lowered){.module = {b},
                   .input_strides = NEW_ARRAY(arena, const Size *, graph->inputs.count)};
  Lowering *l = NEW(arena, Lowering);
  *l = (Lowering){b,
                  graph,
                  request,
                  out,
                  NEW_ARRAY(arena, Arg, graph->values.count),
                  size_pool_new(arena),
                  .default_dtype = graph_default_dtype(graph)};
  b->assumes_freely = request->has_conditions;
  l->symbols = l->defined = l->operators = l->checked = l->sizes_read = l->reported = (Map){arena};
  l->marks = l->allowed = (Map){arena};
  l->failure = l->failure_detail = ir_int(b, HLOW_INT64, 0);
  l->seed = l->random_state = l->wanted_size = ir_absent(b);
  return l;
}

void lowering_allow(Lowering *l, const Graph *graph) {
  l->b->most_steps += STEPS_PER_PART * ((int64_t)graph->node_count + graph->values.count);
}

static Status *lower_parts(Lowering *l) {
  const Graph *graph = l->graph;
  Builder *b = l->b;
  composites_check(l);
  if (l->request->inputs) bind_inputs(l, l->request->inputs);
  if (b->status) return ir_take_status(b);
  symbols_pin(l);
  for (int i = 0; i < graph->weights.count; i++) add_weight(l, i);
  for (int i = 0; i < graph->inputs.count; i++) add_input(l, i);
  if (graph->foreign)
    lower_foreign(l);
  else
    lower_block(l, &graph->blocks.at[0]);
  b->origin = NULL;
  if ((l->out->wants_size = ir_present(l->wanted_size))) {
    hlow_status_free(ir_take_status(b));
    add_result(l, l->wanted_size, PORT_SIZE, 0);
    add_early_writes(l);
  } else if (!b->status) {
    lower_write_backs(l);
    add_outputs(l);
    add_writes(l);
  }
  if (l->odd_strides && l->out->depends_on_strides && !l->inferring)
    ir_fail(b, HLOW_UNSUPPORTED, "the program depends on an input's strides, which vary");
  if (!ir_is_splat_of(l->failure, 0))
    add_result(l, ir_stack(VALUES(l->failure, l->failure_detail), 0), PORT_FAILURE, 0);
  if (!b->status) marks_join(l);
  if (l->quantizes && !l->request->keeps_quantization) {
    ir_multiply_integers(&l->out->module, l->request->float_sums ? HLOW_FLOAT32 : HLOW_INT32);
    ir_expand_quantization(&l->out->module);
  }
  return ir_take_status(b);
}

Status *lowering_run(Lowering *l) {
  const Lowering start = *l;
  jmp_buf overrun;
  if (setjmp(overrun)) {
    *l = start;  // It may have been within a decomposition.
    l->b->overrun = NULL;
    return ir_take_status(l->b);
  }
  l->b->overrun = &overrun;
  l->b->most_steps = FREE_STEPS;
  lowering_allow(l, l->graph);
  Status *status = lower_parts(l);
  l->b->overrun = NULL;
  return status;
}

Status *lower(Arena *arena, const Graph *graph, const Request *request, Lowered *out) {
  Status *unreadable = graph_require_nodes(arena, &graph);
  Lowering *l = lowering_start(arena, graph, request, out);
  TRY(unreadable);
  Status *status = lowering_run(l);
  DType shown = l->first_default_seen;
  if (!l->default_assumed || !shown || shown == graph_default_dtype(graph)) return status;
  hlow_status_free(status);
  l = lowering_start(arena, graph, request, out);
  l->default_dtype = shown;
  return lowering_run(l);
}

Status *lower_measure(Arena *arena, const Graph *graph, const hlow_datum *inputs,
                      SymbolSizes *out) {
  Lowering l = {ir_builder_new(arena), graph, .symbols = {arena}};
  bind_inputs(&l, inputs);
  *out = l.measured;
  return ir_take_status(l.b);
}
