// Reading at positions that tensors give. A position out of range fails the call, as in PyTorch.
#include "lower/ops/gather.h"

Value at_least_1d(Value x) { return ir_rank(x) ? x : ir_flatten(x); }

static Value index_arg(Call *c, const char *name, Size size) {
  Value index = arg_tensor(c, name);
  if (ir_dtype(index) != HLOW_INT64 && ir_dtype(index) != HLOW_INT32)
    return invalid(c, "'%s' must be int64 or int32, not %s", name, ir_type_text(index));
  return checked_index(c, index, size, false);
}

static Value embedding(Call *c) {
  Value weight = arg_tensor(c, "weight");
  if (ir_rank(weight) != 2)
    return invalid(c, "the weight must be a matrix, not %s", ir_type_text(weight));
  return ir_take(weight, 0, index_arg(c, "indices", ir_dim(weight, 0)));
}

static Value index_select(Call *c) {
  Value self = arg_tensor(c, "self"), x = at_least_1d(self);
  int dim = arg_dim(c, "dim", ir_rank(x));
  Value index = at_least_1d(index_arg(c, "index", ir_dim(x, dim)));
  if (ir_rank(index) != 1)
    return invalid(c, "the index must be a vector, not %s", ir_type_text(index));
  Value taken = ir_take(x, dim, index);
  return ir_rank(self) ? taken : ir_reshape(taken, (Shape){0});
}

static Value gather(Call *c) {
  Value x = at_least_1d(arg_tensor(c, "self"));
  Shape shape = tensor_shape(arg_alias(c, "index"));
  int dim = arg_dim(c, "dim", ir_rank(x));
  if (shape_is_empty(shape)) return ir_full(c->b, ir_dtype(x), shape, 0);
  Value index = at_least_1d(index_arg(c, "index", ir_dim(x, dim)));
  for (int d = 0; d < ir_rank(x); d++)
    if (d != dim)
      REQUIRE_LE(c, ir_dim(index, d), ir_dim(x, d),
                 "the index is larger than the input in dimension %d", d);
  return ir_reshape(ir_take_along(x, dim, index), shape);
}

// ---- Advanced indexing

Values mask_positions(Call *c, Value mask) {
  Value flat = ir_flatten(ir_convert(mask, HLOW_BOOL)), ones = ir_convert(flat, HLOW_INT64);
  Size count = size_from(c, ir_reduce(ones, AXES(0), &SUM));
  // Each true element goes to its rank among them, and the others past the end, where they drop.
  Value slot =
      ir_select(flat, ir_offset(ir_scan(ones, 0, &SUM), -1), ir_size(c->b, HLOW_INT64, count));
  Value found = ir_scatter(ir_full(c->b, HLOW_INT64, SHAPE(count), 0), AXES(0), &slot,
                           ir_range(c->b, HLOW_INT64, ir_numel(mask)), NULL);
  Shape strides = shape_dense_strides(ir_shape(mask));
  Values positions = {0};
  for (int d = 0; d < ir_rank(mask); d++) {
    Value above = ir_div(found, ir_size(c->b, HLOW_INT64, strides.dims[d]));
    VEC_PUSH(c->b->arena, positions, ir_rem(above, ir_size(c->b, HLOW_INT64, ir_dim(mask, d))));
  }
  return positions;
}

static void add_index(Selection *s, int dim, Value index) {
  s->indices[s->dims.count] = index;
  axes_push(&s->dims, dim);
}

// The indices' shape replaces the indexed dimensions if those are adjacent, and otherwise leads.
static Axes result_order(const Selection *s, int rank) {
  int spread = 0, count = s->dims.count, first = s->dims.at[0];
  for (int i = 0; i < count; i++)
    if (ir_rank(s->indices[i]) > spread) spread = ir_rank(s->indices[i]);
  int before = s->dims.at[count - 1] - first == count - 1 ? first : 0;
  Axes front = axes_join(axes_range(spread, spread + before), axes_range(0, spread));
  return axes_join(front, axes_range(spread + before, spread + rank - count));
}

Selection select_by(Call *c, Value x, Args indices) {
  Selection s = {0};
  for (int i = 0, dim = 0; i < indices.count && !failed(c); i++) {
    Value index = to_tensor(c, &indices.at[i]);
    bool is_mask = ir_dtype(index) == HLOW_BOOL || ir_dtype(index) == HLOW_UINT8;
    int covered = is_mask ? ir_rank(index) : 1;
    if (dim + covered > ir_rank(x)) {
      invalid(c, "too many indices for %s", ir_type_text(x));
    } else if (is_mask) {
      if (!covered || shape_eq(ir_shape(index), shape_range(ir_shape(x), dim, dim + covered)) == NO)
        invalid(c, "the mask %s does not match %s at dimension %d", ir_type_text(index),
                ir_type_text(x), dim);
      Values positions = mask_positions(c, index);
      for (int d = 0; d < positions.count; d++) add_index(&s, dim + d, positions.at[d]);
    } else if (ir_present(index)) {
      add_index(&s, dim, checked_index(c, index, ir_dim(x, dim), true));
    }
    dim += covered;
  }
  if (!s.dims.count) add_index(&s, 0, invalid(c, "at least one index must be a tensor"));
  s.order = result_order(&s, ir_rank(x));
  return s;
}

static Value index_rule(Call *c) {
  Value x = arg_tensor(c, "self");
  Selection s = select_by(c, x, arg_list(c, "indices"));
  return ir_transpose(ir_gather(x, s.dims, s.indices), s.order);
}

const Op gather_ops[] = {
    {"aten.embedding.default", embedding},
    {"aten.index_select.default", index_select},
    {"aten.gather.default", gather},
    {"aten.index.Tensor aten._unsafe_index.Tensor", index_rule},
    {0},
};
