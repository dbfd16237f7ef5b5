// Operators that wrap a subgraph or another operator, and the tokens that order effects.
#include <string.h>

#include "lower/lowering.h"

static Value run(Call *c, const Arg *subgraph, const Arg *args, int count) {
  if (subgraph->kind != ARG_BLOCK) return invalid(c, "the subgraph is missing");
  c->results = apply_block(c, subgraph->block, args, count);
  return no_result(c);
}

// Runs the subgraph on the arguments from position `first` on.
static Value run_on_rest(Call *c, const char *subgraph, int first) {
  if (c->args.count < first) return invalid(c, "an argument is missing");
  return run(c, arg_named(c, subgraph), c->args.at + first, c->args.count - first);
}

// (enabled, subgraph, operands...). Gradients are not recorded anyway.
static Value with_grad_mode(Call *c) { return run_on_rest(c, "1", 2); }

// (device, dtype, enabled, cache_enabled, subgraph, operands...)
static Value with_autocast(Call *c) {
  const char *device = arg_string(c, "0");
  DType usual = strcmp(device, "cpu") ? HLOW_FLOAT16 : HLOW_BFLOAT16;
  autocast_enter(c, device, arg_dtype(c, "1", usual), arg_bool(c, "2"));
  return run_on_rest(c, "4", 5);
}

// (subgraph, identifier, operands...). In PyTorch 2.7 the operands are one list.
static Value invoke_subgraph(Call *c) {
  if (arg_named(c, "2")->kind != ARG_LIST) return run_on_rest(c, "0", 2);
  Args operands = arg_list(c, "2");
  return run(c, arg_named(c, "0"), operands.at, operands.count);
}

// (subgraph, operands, keyword operands, hints). The hints are for other compilers.
static Value hints_wrapper(Call *c) {
  if (arg_list(c, "2").count) return unsupported(c, "keyword operands of hints_wrapper");
  Args operands = arg_list(c, "1");
  return run(c, arg_named(c, "0"), operands.at, operands.count);
}

// (token, operator, its arguments...). Nodes are lowered in order, so the token is left out.
static Value with_effects(Call *c) {
  const GraphNode *node = c->lowering->node;
  const char *name = arg_string(c, "1");
  if (!*name || !strcmp(name, c->name)) return invalid(c, "the operator is missing");
  int count = c->args.count - 2;
  const char **names = NEW_ARRAY(c->b->arena, const char *, count);
  for (int i = 0; i < count; i++) names[i] = node->args[i + 2].name;
  Args all = apply_named(c->lowering, name, c->args.at + 2, names, count);
  result(c, ir_absent(c->b));
  for (int i = 0; i < all.count; i++) VEC_PUSH(c->b->arena, c->results, all.at[i]);
  return no_result(c);
}

// (operator, dtype, its arguments...). The operator computes in a dtype that holds them all.
static Value out_dtype(Call *c) {
  const char *name = arg_string(c, "0");
  DType dtype = arg_dtype(c, "1", HLOW_NO_DTYPE);
  if (!dtype || strncmp(name, "aten.", strlen("aten.")) != 0)
    return invalid(c, "the operator or the dtype is missing");
  Args args = as_list(c, c->args.at + 2, c->args.count - 2).list;
  DType wide = dtype;
  for (Arg *arg = args.at; arg < args.at + args.count; arg++)
    if (arg->kind == ARG_TENSOR) wide = promote_types(wide, tensor_dtype(arg->tensor));
  for (Arg *arg = args.at; arg < args.at + args.count; arg++)
    if (arg->kind == ARG_TENSOR) *arg = as_tensor(cast(to_tensor(c, arg), dtype_widened(wide)));
  return result_as(c, aten(c, name, args.at, args.count), dtype);
}

static Value token(Call *c) { return ir_full(c->b, HLOW_FLOAT32, SHAPE(size_of(0)), 0); }
static Value dependency_token(Call *c) { return ir_scalar(c->b, default_dtype(c), 0); }

// The row's assertion, which hands on the token that is its last argument.
static Value ordered_assertion(Call *c) {
  apply(c, c->op->data, c->args.at, c->args.count - 1);
  return arg_tensor(c, "dep_token");
}

const Op higher_order_ops[] = {
    {"higher_order.wrap_with_set_grad_enabled", with_grad_mode},
    {"higher_order.wrap_with_autocast", with_autocast},
    {"higher_order.invoke_subgraph", invoke_subgraph},
    {"higher_order.hints_wrapper", hints_wrapper},
    {"higher_order.with_effects", with_effects},
    {"higher_order.out_dtype", out_dtype},
    {"prims._make_token.default", token},
    {"aten._make_dep_token.default", dependency_token},
    {"aten._functional_assert_async.msg", ordered_assertion, .data = "aten._assert_async.msg"},
    {"aten._functional_assert_scalar.default", ordered_assertion,
     .data = "aten._assert_scalar.default"},
    {"aten._functional_sym_constrain_range.default", ordered_assertion,
     .data = "aten.sym_constrain_range.default"},
    {"aten._functional_sym_constrain_range_for_size.default", ordered_assertion,
     .data = "aten.sym_constrain_range_for_size.default"},
    // A compiled program neither prints nor reports to PyTorch's profiler.
    {"aten._print.default higher_order.print prims._sink_tokens.default", no_result},
    {0},
};
