// Triangles and diagonals of matrices. Diagonal k holds the elements whose column - row is k.
#include "lower/ops/gather.h"

enum { LOWER, UPPER };

static Value diagonal_numbers(Builder *b, Size rows, Size columns) {
  Shape shape = SHAPE(rows, columns);
  return ir_sub(ir_iota(b, HLOW_INT64, shape, 1), ir_iota(b, HLOW_INT64, shape, 0));
}

static Value in_triangle(Call *c, Size rows, Size columns, Value k) {
  return (c->op->variant == UPPER ? ir_ge : ir_le)(diagonal_numbers(c->b, rows, columns), k);
}

static Value triangle(Call *c) {
  Value x = arg_tensor(c, "self");
  if (ir_rank(x) < 2) return invalid(c, "%s must have at least 2 dimensions", ir_type_text(x));
  Value kept = in_triangle(c, ir_dim(x, -2), ir_dim(x, -1), arg_number(c, "diagonal"));
  return ir_select(kept, x, ir_like(x, 0));
}

// 1 + 2 + ... + n, which is 0 unless n is positive.
static Size triangular(Size n) {
  n = size_max(n, 0);
  return size_div(size_mul(n, size_add(n, 1)), 2);
}

// How many elements lie on diagonal k or below: a triangle, less what overhangs the top and the
// right.
static Size count_below(Size rows, Size columns, Size k) {
  k = size_min(size_max(k, size_sub(0, rows)), columns);
  Size side = size_add(rows, k);
  return size_sub(triangular(side), size_add(triangular(k), triangular(size_sub(side, columns))));
}

static Value triangle_indices(Call *c) {
  Size rows = arg_size(c, "row"), columns = arg_size(c, "col"), k = arg_size(c, "offset");
  DType dtype = arg_dtype(c, "dtype", HLOW_INT64);
  REQUIRE_LE(c, 0, size_min(rows, columns), "the sizes must not be negative");
  if (dtype != HLOW_INT64 && dtype != HLOW_INT32) invalid(c, "indices must be int64 or int32");
  Size count = c->op->variant == UPPER ? count_below(columns, rows, size_sub(0, k))
                                       : count_below(rows, columns, k);
  Value mask = in_triangle(c, rows, columns, arg_number(c, "offset"));
  return cast(mask_coordinates(mask, count), dtype);
}

static Value eye(Call *c) {
  Size rows = arg_size(c, "n"), columns = arg_given(c, "m") ? arg_size(c, "m") : rows;
  REQUIRE_LE(c, 0, size_min(rows, columns), "the sizes must not be negative");
  Value numbers = diagonal_numbers(c->b, rows, columns);
  return cast(ir_eq(numbers, ir_like(numbers, 0)), arg_dtype(c, "dtype", default_dtype(c)));
}

// Square matrices in the last two dimensions, with the vectors `x` on diagonal k.
static Value on_diagonal(Value x, Size k) {
  Value zero = ir_like(x, 0);
  x = ir_pad_dim(x, zero, ir_rank(x) - 1, size_max(k, 0), size_max(size_sub(0, k), 0));
  Value numbers = diagonal_numbers(x.b, ir_dim(x, -1), ir_dim(x, -1));
  return ir_select(ir_eq(numbers, ir_size(x.b, HLOW_INT64, k)), ir_unsqueeze(x, -2), zero);
}

static Value diag_embed(Call *c) {
  Value x = arg_tensor(c, "self");
  int rank = ir_rank(x) + 1;
  Axes plane = AXES(arg_dim(c, "dim1", rank), arg_dim(c, "dim2", rank));
  if (!axes_valid(plane, rank)) return invalid(c, "a diagonal needs two different dimensions");
  return ir_transpose(on_diagonal(x, arg_size(c, "offset")),
                      axes_inverse(axes_join(axes_others(plane, rank), plane)));
}

static Value diagflat(Call *c) {
  return on_diagonal(ir_flatten(arg_tensor(c, "self")), arg_size(c, "offset"));
}

static Value diag(Call *c) {
  Value x = arg_tensor(c, "self");
  if (ir_rank(x) == 1) return on_diagonal(x, arg_size(c, "diagonal"));
  if (ir_rank(x) != 2) return invalid(c, "%s is no vector or matrix", ir_type_text(x));
  return aten(c, "aten.diagonal.default", c->args.at, c->args.count);
}

// With `wrap`, a tall matrix starts a new diagonal one row below where the last one ended.
static Value fill_diagonal(Call *c) {
  Tensor *t = arg_alias(c, "self");
  Value x = tensor_read(t);
  if (ir_rank(x) < 2) return invalid(c, "%s must have at least 2 dimensions", ir_type_text(x));
  Value row = ir_iota(c->b, HLOW_INT64, ir_shape(x), 0), on = ir_int(c->b, HLOW_BOOL, true);
  if (arg_bool(c, "wrap")) row = ir_rem(row, ir_size(c->b, HLOW_INT64, size_add(ir_dim(x, 1), 1)));
  for (int d = 1; d < ir_rank(x); d++) {
    if (ir_rank(x) > 2) REQUIRE_EQ(c, ir_dim(x, d), ir_dim(x, 0), "all sizes must be equal");
    on = ir_and(on, ir_eq(ir_iota(c->b, HLOW_INT64, ir_shape(x), d), row));
  }
  write_tensor(c, t, ir_select(on, arg_element(c, "fill_value", ir_dtype(x)), x));
  return result_alias(c, t);
}

const Op triangle_ops[] = {
    {"aten.tril.default", triangle, .variant = LOWER},
    {"aten.triu.default", triangle, .variant = UPPER},
    {"aten.tril_indices.default", triangle_indices, .variant = LOWER},
    {"aten.triu_indices.default", triangle_indices, .variant = UPPER},
    {"aten.eye.default aten.eye.m", eye},
    {"aten.diag_embed.default", diag_embed},
    {"aten.diagflat.default", diagflat},
    {"aten.diag.default", diag},
    {"aten.fill_diagonal_.default", fill_diagonal},
    {0},
};
