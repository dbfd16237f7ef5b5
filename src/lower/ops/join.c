// Joining and repeating tensors.
#include "lower/rule.h"

static Value cat(Call *c) {
  Values all = arg_tensors(c, "tensors"), parts = {0};
  if (!all.count) return invalid(c, "there is nothing to concatenate");
  // A tensor of shape [0] joins anything.
  for (int i = 0; i < all.count; i++)
    if (ir_rank(all.at[i]) != 1 || !ir_is_empty(all.at[i])) VEC_PUSH(c->b->arena, parts, all.at[i]);
  if (!parts.count) return all.at[0];
  return ir_concat(parts.at, parts.count, arg_dim(c, "dim", ir_rank(parts.at[0])));
}

static Value stack(Call *c) {
  Values parts = arg_tensors(c, "tensors");
  if (!parts.count) return invalid(c, "there is nothing to stack");
  return ir_stack(parts.at, parts.count, arg_dim(c, "dim", ir_rank(parts.at[0]) + 1));
}

// Puts each count before its dimension, and merges the two.
static Value repeated(Value x, Shape counts) {
  Shape sizes = shape_join(shape_filled(counts.rank - ir_rank(x), 1), ir_shape(x));
  Shape spread = {0}, merged = {0};
  Axes own = {0};
  for (int d = 0; d < counts.rank; d++) {
    if (!size_is(counts.dims[d], 1)) shape_push(&spread, counts.dims[d]);
    axes_push(&own, spread.rank);
    shape_push(&spread, sizes.dims[d]);
    shape_push(&merged, size_mul(counts.dims[d], sizes.dims[d]));
  }
  return ir_reshape(ir_broadcast_in(ir_reshape(x, sizes), spread, own), merged);
}

static Value repeat(Call *c) {
  Value x = arg_tensor(c, "self");
  Shape counts = arg_shape(c, "repeats");
  if (counts.rank < ir_rank(x)) return invalid(c, "repeat needs a count for every dimension");
  return result_strided(c, repeated(x, counts), (Shape){0});
}

static Value tile(Call *c) {
  Value x = arg_tensor(c, "self");
  Shape counts = arg_shape(c, "dims");
  counts = shape_join(shape_filled(ir_rank(x) - counts.rank, 1), counts);
  return result_strided(c, repeated(x, counts), (Shape){0});
}

const Op join_ops[] = {
    {"aten.cat.default aten.concat.default aten.concatenate.default", cat, PROMOTE_NO_OPMATH},
    {"aten.stack.default", stack, PROMOTE_NO_OPMATH},
    {"aten.repeat.default", repeat},
    {"aten.tile.default", tile},
    {0},
};
