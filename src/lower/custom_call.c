// A custom operator as a stablehlo.custom_call, in the convention of XLA's foreign functions.
#include <string.h>

#include "ir/handler.h"
#include "lower/composite.h"
#include "lower/custom.h"

typedef struct {
  Values operands;
  VEC(Tensor *) targets;  // By operand: the tensor, if the operator writes to it.
  VEC(const Type *) types;
  Text attributes, aliases;
  bool reports;  // See HANDLER_REPORTS.
} Signature;

// Tensors are operands, and so are numbers that the program computes.
static void add_operands(Call *c, Signature *s, const Arg *arg, bool written) {
  for (int i = 0; arg->kind == ARG_LIST && i < arg->list.count; i++)
    add_operands(c, s, &arg->list.at[i], written);
  if (arg->kind == ARG_LIST || arg->kind == ARG_NONE) return;
  VEC_PUSH(c->b->arena, s->operands, arg->kind == ARG_NUMBER ? arg->number : to_tensor(c, arg));
  VEC_PUSH(c->b->arena, s->targets, written ? to_alias(c, arg) : NULL);
}

// XLA has no lists of bools.
static Arg for_xla(Call *c, Arg arg) {
  if (arg.kind != ARG_LIST) return arg;
  arg = as_list(c, arg.list.at, arg.list.count);
  for (Arg *item = arg.list.at; item < arg.list.at + arg.list.count; item++)
    if (item->kind == ARG_NUMBER && ir_dtype(item->number) == HLOW_BOOL)
      *item = as_int(c, to_int(c, item));
  return arg;
}

static void add_arguments(Call *c, Signature *s) {
  for (int i = 0; i < c->args.count; i++) {
    const Parameter *parameter = &c->parameters.at[i];
    Arg arg = for_xla(c, c->args.at[i]);
    if (parameter->is_tensor || !arg_is_constant(&arg))
      add_operands(c, s, &arg, parameter->is_written);
    else
      attribute_add(c, &s->attributes, parameter->name, &arg, HLOW_FLOAT64);
  }
}

static bool is_effectful(const Lowering *l) {
  return !strcmp(l->node->origin.op, "higher_order.with_effects");
}

// Only the graph knows the types of the results. A wrapper has results of its own around them.
static const hlow_value *recorded_results(const Lowering *l, int *count) {
  int token = is_effectful(l) && l->node->result_count;
  *count = l->node->result_count - token - l->wrapper_results;
  return l->node->results + token;
}

static const Type *recorded_type(Call *c, const GraphValue *recorded) {
  Shape shape = {0};
  if (recorded->kind == HLOW_KIND_NONE)
    invalid(c, "the graph must give the types of a custom call's results");
  if (recorded->kind != HLOW_KIND_TENSOR)
    return ir_intern_type(c->b, dtype_of_kind(recorded->kind), shape);
  if (!symbols_evaluate_all(c->lowering, recorded->shape, recorded->rank, &shape)) {
    unsupported(c, "the sizes of a custom call's results must follow from those of the inputs");
    shape = (Shape){0};
  }
  return ir_intern_type(c->b, recorded->dtype, shape);
}

// What the operator writes comes back as further results, in the memory of their operands.
static void add_written(Call *c, Signature *s) {
  int total = s->types.count + s->reports;
  for (int i = 0; i < s->targets.count; i++) total += s->targets.at[i] != NULL;
  for (int i = 0; i < s->targets.count; i++) {
    if (!s->targets.at[i]) continue;
    int index = VEC_PUSH(c->b->arena, s->types, ir_type(s->operands.at[i]));
    text_printf(&s->aliases,
                "%s#stablehlo.output_operand_alias<output_tuple_indices = [%s], "
                "operand_index = %d, operand_tuple_indices = []>",
                s->aliases.size ? ", " : "",
                total > 1 ? arena_printf(c->b->arena, "%d", index) : "", i);
  }
}

static const char *form_of(Call *c, const char *target, const Signature *s) {
  Text form = {.arena = c->b->arena};
  text_add(&form, "stablehlo.custom_call @");
  ir_form_name(&form, target);
  text_printf(&form, "($*) {api_version = 4 : i32, backend_config = {%s}",
              text_string(&s->attributes));
  if (is_effectful(c->lowering)) text_add(&form, ", has_side_effect = true");
  if (s->aliases.size)
    text_printf(&form, ", output_operand_aliases = [%s]", text_string(&s->aliases));
  text_add(&form, "} : $T");
  return text_string(&form);
}

static bool is_among_replicas(const Lowering *l) {
  const hlow_world *world = &l->graph->world;
  return world->size > 1 && !world->communicate;
}

static void custom_call(Call *c, const char *target) {
  Arena *arena = c->b->arena;
  const GraphValue *values = c->lowering->graph->values.at;
  Signature s = {.attributes = {arena}, .aliases = {arena}};
  const Request *request = c->lowering->request;
  bool is_handled =
      !request->plugin_communicates && request->is_handled && request->is_handled(target);
  s.reports = is_handled && is_among_replicas(c->lowering);
  int count, next = 0;
  const hlow_value *recorded = recorded_results(c->lowering, &count);
  add_arguments(c, &s);
  for (int i = 0; i < count; i++)
    if (recorded[i] != HLOW_NO_VALUE)
      VEC_PUSH(arena, s.types, recorded_type(c, &values[recorded[i]]));
  add_written(c, &s);
  if (!s.types.count)
    unsupported(c,
                "a custom call must return a value or write to a tensor, or it would be dropped");
  if (failed(c)) return;

  if (is_handled) {
    attribute_add(c, &s.attributes, HANDLER_NAME, &(Arg){ARG_STRING, .string = target},
                  HLOW_FLOAT64);
    target = handler_target();
  }
  if (s.reports) {
    Arg yes = as_bool(c, true);
    attribute_add(c, &s.attributes, HANDLER_REPORTS, &yes, HLOW_FLOAT64);
    VEC_PUSH(arena, s.types, ir_intern_type(c->b, HLOW_INT64, (Shape){0}));
  }
  Value call = ir_call(c->b, form_of(c, target, &s), s.operands, s.types.at, s.types.count);
  if (s.reports) {
    Value handler = ir_result(call, s.types.count - 1);
    check_values(c, ir_lt(handler, ir_like(handler, 0)), handler, HANDLER_FAILED);
  }
  for (int i = 0; i < count; i++) {
    if (recorded[i] == HLOW_NO_VALUE)
      VEC_PUSH(arena, c->results, AS_NONE);
    else if (values[recorded[i]].kind == HLOW_KIND_TENSOR)
      result_alias(c, tensor_dense(ir_result(call, next++)));
    else
      result_number(c, ir_result(call, next++));
  }
  for (int i = 0; i < s.targets.count; i++)
    if (s.targets.at[i]) write_tensor(c, s.targets.at[i], ir_result(call, next++));
}

static const char *string_at(const GraphNode *node, int index) {
  bool is_string = index < node->arg_count && node->args[index].kind == HLOW_ARG_STRING;
  return is_string ? node->args[index].string : "";
}

const CustomOp *custom_find(const Lowering *l, const char *name) {
  const GraphNode *node = l->node;
  if (!l->graph->custom_ops) return NULL;
  if (name == node->origin.op && strstr(name, "higher_order.auto_functionalized"))
    return graph_custom_op(l->graph, string_at(node, 0));
  bool is_own = name == node->origin.op || name == string_at(node, 0) || name == string_at(node, 1);
  return is_own ? graph_custom_op(l->graph, name) : NULL;
}

// Given both, a program runs the decomposition and text has the custom call.
void custom_apply(Call *c, const CustomOp *op) {
  const Lowering *l = c->lowering;
  bool writes_text = !l->request->to_run && !l->report && !l->inferring;
  // XLA and hlow have targets of their own, which trust their operands and attributes.
  if (op->from_file && !op->how.decompose && l->request->is_handled &&
      !l->request->is_handled(op->how.target))
    unsupported(c, "the saved program calls %s, which has no handler; register one first",
                op->how.target);
  else if (strcmp(c->name, op->name) != 0)
    custom_functionalized(c, op);
  else if (op->how.target && (writes_text || !op->how.decompose))
    custom_call(c, op->how.target);
  else
    custom_decompose(c, op);
}
