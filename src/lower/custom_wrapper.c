// The wrappers in which a functional graph calls an operator that writes to its arguments. It
// writes to copies, which are returned after its own results.
#include <string.h>

#include "lower/custom.h"

// A wrapper's arguments after the operator all have names. NULL if there is none of this name.
static const Arg *keyword(Call *c, const char *prefix, const char *suffix) {
  const GraphNode *node = c->lowering->node;
  const char *name = arena_printf(c->b->arena, "%s%s", prefix, suffix);
  for (int i = 1; i < node->arg_count && i < c->args.count; i++)
    if (node->args[i].name && !strcmp(node->args[i].name, name)) return &c->args.at[i];
  return NULL;
}

static Arg needed(Call *c, const char *prefix, const char *suffix) {
  const Arg *arg = keyword(c, prefix, suffix);
  if (!arg) invalid(c, "'%s%s' is missing", prefix, suffix);
  return arg ? *arg : AS_NONE;
}

// Copies a tensor, None or a list of them, and adds each to `copies`.
static Arg copy_of(Call *c, Arg arg, Args *copies) {
  if (arg.kind == ARG_LIST) {
    arg = as_list(c, arg.list.at, arg.list.count);
    for (int i = 0; i < arg.list.count; i++) arg.list.at[i] = copy_of(c, arg.list.at[i], copies);
    return arg;
  }
  if (arg.kind == ARG_TENSOR) {
    Tensor *copy = tensor_new(tensor_read(arg.tensor), tensor_strides(arg.tensor));
    copy->offset = arg.tensor->offset;
    arg = as_alias(copy);
  }
  VEC_PUSH(c->b->arena, *copies, arg);
  return arg;
}

// ---- The second version, which describes each written argument as a view of one of _all_bases

static Arg view_by(Call *c, const char *op, Arg base, const char *prefix,
                   const char *const keys[3]) {
  Arg args[4] = {base};
  for (int i = 0; i < 3; i++) args[i + 1] = needed(c, prefix, keys[i]);
  Args view = apply(c, op, args, 4);
  return view.count ? view.at[0] : AS_NONE;
}

static Arg described_view(Call *c, const char *prefix, Args bases) {
  Arg index = needed(c, prefix, "_base_index");
  if (index.kind == ARG_NONE) return index;
  int64_t i = to_int(c, &index);
  if (i < 0 || i >= bases.count) invalid(c, "'%s_base_index' is out of range", prefix);
  if (failed(c)) return AS_NONE;
  if (keyword(c, prefix, "_storage_offset"))
    return view_by(c, "aten.as_strided.default", bases.at[i], prefix,
                   (const char *[]){"_size", "_stride", "_storage_offset"});
  if (keyword(c, prefix, "_slice_dim"))
    return view_by(c, "aten.slice.Tensor", bases.at[i], prefix,
                   (const char *[]){"_slice_dim", "_slice_start", "_slice_end"});
  return bases.at[i];
}

static Arg described_argument(Call *c, const char *name, Args bases) {
  const char *prefix = arena_printf(c->b->arena, "_%s", name);
  const Arg *length = keyword(c, prefix, "_length");
  if (!length) return described_view(c, prefix, bases);
  if (length->kind == ARG_NONE) return AS_NONE;
  Args items = {0};
  for (int i = 0; i < to_int(c, length) && !failed(c); i++) {
    Arg item = described_view(c, arena_printf(c->b->arena, "%s_%d", prefix, i), bases);
    VEC_PUSH(c->b->arena, items, item);
  }
  return (Arg){ARG_LIST, .list = items};
}

// ---- Both

void custom_functionalized(Call *c, const CustomOp *op) {
  Lowering *l = c->lowering;
  Args copies = {0}, args = {0};
  VEC(const char *) names = {0};
  const Arg *bases = keyword(c, "_all_bases", "");
  if (bases) copy_of(c, *bases, &copies);
  for (const Parameter *p = op->parameters.at; p < op->parameters.at + op->parameters.count; p++) {
    const Arg *given = keyword(c, p->name, "");
    if (!given && !p->is_written) continue;
    Arg arg = !p->is_written ? *given
              : bases        ? described_argument(c, p->name, copies)
                             : copy_of(c, given ? *given : AS_NONE, &copies);
    VEC_PUSH(c->b->arena, args, arg);
    VEC_PUSH(c->b->arena, names, p->name);
  }
  l->wrapper_results = copies.count;
  Args own = apply_named(l, arg_string(c, "0"), args.at, names.at, args.count);
  l->wrapper_results = 0;
  // An operator that returns nothing has None in its place, if the graph records that.
  int count = l->node->result_count - copies.count;
  for (int i = 0; i < count; i++)
    VEC_PUSH(c->b->arena, c->results, i < own.count ? own.at[i] : AS_NONE);
  for (int i = 0; i < copies.count; i++) VEC_PUSH(c->b->arena, c->results, copies.at[i]);
}
