// A custom operator as the graph that its owner gives for each call, which is lowered in line.
#include "lower/composite.h"
#include "lower/custom.h"

enum { DEEPEST = 16 };

// ---- Describing the call

typedef struct {
  VEC(Tensor *) tensors;
  VEC(hlow_type) types;
} Operands;

static hlow_size describe_size(Arena *arena, Size size) {
  return size_is_constant(size) ? (hlow_size){size.value} : (hlow_size){0, size_text(arena, size)};
}

static hlow_arg describe_operand(Call *c, const Arg *arg, Operands *operands) {
  Arena *arena = c->b->arena;
  Tensor *t = arg->kind == ARG_TENSOR ? arg->tensor : tensor_dense(arg->number);
  hlow_size *shape = NEW_ARRAY(arena, hlow_size, tensor_rank(t));
  for (int d = 0; d < tensor_rank(t); d++) shape[d] = describe_size(arena, tensor_dim(t, d));
  hlow_type type = {HLOW_KIND_TENSOR, tensor_dtype(t), tensor_rank(t), shape};
  if (arg->kind == ARG_NUMBER)
    type.kind = type.dtype == HLOW_BOOL    ? HLOW_KIND_BOOL
                : type.dtype == HLOW_INT64 ? HLOW_KIND_INT
                                           : HLOW_KIND_FLOAT;
  if (arg->kind == ARG_NUMBER && ir_is(arg->number, IR_SIZE))
    type.number = describe_size(arena, ir_attribute(arg->number, 0).dims[0]);
  VEC_PUSH(arena, operands->types, type);
  return (hlow_arg){HLOW_ARG_VALUE, .value = VEC_PUSH(arena, operands->tensors, t)};
}

static hlow_arg describe_number(Call *c, const Arg *arg) {
  Value x = arg->number;
  if (ir_dtype_in(x, FLOATS)) return (hlow_arg){HLOW_ARG_FLOAT, .real = to_float(c, arg)};
  if (ir_dtype_in(x, EXACT))
    return (hlow_arg){ir_dtype_in(x, BOOLS) ? HLOW_ARG_BOOL : HLOW_ARG_INT,
                      .integer = to_int(c, arg)};
  const double *parts = ir_node(x)->detail;
  return (hlow_arg){HLOW_ARG_COMPLEX, .parts = {parts[0], parts[1]}};
}

static hlow_arg describe(Call *c, const Arg *arg, Operands *operands) {
  if (arg->kind == ARG_BLOCK) unsupported(c, "a subgraph as an argument of a custom operator");
  if (arg->kind == ARG_NONE || arg->kind == ARG_BLOCK) return (hlow_arg){HLOW_ARG_NONE};
  if (arg->kind == ARG_STRING) return (hlow_arg){HLOW_ARG_STRING, .string = arg->string};
  if (arg->kind == ARG_DTYPE) return (hlow_arg){HLOW_ARG_DTYPE, .dtype = arg->dtype};
  if (arg->kind != ARG_LIST)
    return arg_is_constant(arg) ? describe_number(c, arg) : describe_operand(c, arg, operands);
  hlow_arg *items = NEW_ARRAY(c->b->arena, hlow_arg, arg->list.count);
  for (int i = 0; i < arg->list.count; i++) items[i] = describe(c, &arg->list.at[i], operands);
  return (hlow_arg){HLOW_ARG_LIST, .list = {items, arg->list.count}};
}

static const Graph *ask_for_body(Call *c, const CustomOp *op, Operands *operands) {
  hlow_arg *args = NEW_ARRAY(c->b->arena, hlow_arg, c->args.count);
  for (int i = 0; i < c->args.count; i++) {
    args[i] = describe(c, &c->args.at[i], operands);
    args[i].name = c->parameters.at[i].name;
  }
  if (failed(c)) return NULL;
  hlow_graph *body = NULL;
  const char *error = op->how.decompose(op->how.context, args, c->args.count, operands->types.at,
                                        operands->types.count, &body);
  if (body) arena_defer(c->b->arena, graph_release, body);
  if (error) unsupported(c, "the decomposition of %s failed: %s", op->name, error);
  if (!body || !body->finished) invalid(c, "the decomposition of %s is not finished", op->name);
  const Graph *whole = body;
  if (!failed(c)) c->b->status = graph_require_nodes(c->b->arena, &whole);
  return failed(c) ? NULL : whole;
}

// ---- Lowering the body, while it is the lowering's graph

static void bind_input(Call *c, const GraphInput *input, Tensor *t) {
  Lowering *l = c->lowering;
  const GraphValue *recorded = &l->graph->values.at[input->value];
  bool fits = recorded->kind == HLOW_KIND_TENSOR && recorded->dtype == tensor_dtype(t) &&
              recorded->rank == tensor_rank(t);
  for (int d = 0; fits && d < recorded->rank; d++) {
    Size size;
    symbols_solve(l, recorded->shape[d], tensor_dim(t, d));
    fits = symbols_evaluate(l, recorded->shape[d], &size) && size_is(size, tensor_dim(t, d));
  }
  if (!fits)
    invalid(c, "input %s of the decomposition does not take %s", input->port.name,
            ir_type_text(tensor_read(t)));
  l->values[input->value] = as_alias(t);
}

static void bind_arguments(Call *c, const Operands *operands) {
  Lowering *l = c->lowering;
  const Graph *body = l->graph;
  if (body->inputs.count != operands->tensors.count)
    invalid(c, "the decomposition has %d input(s), but the call has %d operand(s)",
            body->inputs.count, operands->tensors.count);
  for (int i = 0; i < body->inputs.count && !failed(c); i++) {
    if (body->inputs.at[i].port.fixed) invalid(c, "a decomposition's inputs must be tensors");
    if (!failed(c)) bind_input(c, &body->inputs.at[i], operands->tensors.at[i]);
  }
  if (!failed(c)) c->b->status = graph_load_data(body);
  for (const Weight *w = body->weights.at; w < body->weights.at + body->weights.count; w++) {
    const hlow_tensor *data = &w->port.sample->tensor;
    if (!data->data && host_numel(data)) invalid(c, "%s has no values", w->port.name);
    if (failed(c)) return;
    l->values[w->value] = as_tensor(ir_constant(
        c->b, data->dtype, shape_of(data->shape, data->rank), host_clone(c->b->arena, data).data));
  }
}

// Errors and locations point to the line that calls the operator.
static Block attributed(Arena *arena, Block block, const Origin *caller) {
  block.nodes.at = COPY_ARRAY(arena, GraphNode, block.nodes.at, block.nodes.count);
  for (GraphNode *node = block.nodes.at; node < block.nodes.at + block.nodes.count; node++) {
    const char *op = node->origin.op;
    node->origin = *caller;
    node->origin.op = op;
  }
  return block;
}

// A result is new memory, as PyTorch demands of the operator, even if the body returns an operand.
static void lower_body(Call *c, const Operands *operands, const Origin *caller) {
  Lowering *l = c->lowering;
  const Graph *body = l->graph;
  Block block = attributed(c->b->arena, body->blocks.at[0], caller);
  bind_arguments(c, operands);
  lower_block(l, &block);
  c->b->origin = caller;
  if (!failed(c)) lower_write_backs(l);
  for (int i = 0; i < body->weights.count && !failed(c); i++)
    if (lowering_written(l, body->weights.at[i].value))
      unsupported(c, "a decomposition cannot write to a tensor that is not an argument");
  for (int i = 0; i < block.results.count && !failed(c); i++) {
    Arg output = lower_arg(l, &block.results.at[i]);
    if (output.kind == ARG_TENSOR) output = as_tensor(tensor_read(output.tensor));
    VEC_PUSH(c->b->arena, c->results, output);
  }
}

void custom_decompose(Call *c, const CustomOp *op) {
  Lowering *l = c->lowering;
  Arena *arena = c->b->arena;
  Operands operands = {0};
  if (l->decomposing == DEEPEST) invalid(c, "the decomposition of %s calls itself", op->name);
  const Graph *body = ask_for_body(c, op, &operands);
  if (!body) return;

  // Once for each node, and only at the top: otherwise nesting would pay for itself.
  void **allowed = map_slot(&l->allowed, &l->node, sizeof(GraphNode *));
  if (!*allowed && !l->decomposing) lowering_allow(l, body);
  *allowed = l;

  const Lowering outer = *l;
  int first_check = l->out->checks.count;
  l->graph = body;
  l->values = NEW_ARRAY(arena, Arg, body->values.count);
  l->symbols = (Map){arena};
  l->wrapper_results = 0;
  l->decomposing++;
  lower_body(c, &operands, &outer.node->origin);
  l->graph = outer.graph;
  l->values = outer.values;
  l->symbols = outer.symbols;
  l->wrapper_results = outer.wrapper_results;
  l->decomposing--;
  l->node = outer.node;
  // Checks outlive the lowering, and the body does not.
  for (int i = first_check; i < l->out->checks.count; i++)
    l->out->checks.at[i].origin = &outer.node->origin;
}
