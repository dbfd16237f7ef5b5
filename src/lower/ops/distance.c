// Norms of vectors, and the distances and angles between vectors.
#include <math.h>

#include "lower/math/elementary.h"
#include "lower/ops/reduction.h"
#include "lower/ops/stepwise.h"

// sum(|x|^p)
static Value power_sum(Value x, double p, Axes dims) {
  Value size = ir_abs(x);
  Value terms = p == 2 ? squared_magnitude(x) : p == 1 ? size : ir_pow(size, ir_like(size, p));
  return ir_reduce(terms, dims, &SUM);
}

// sum(|x|^p)^(1/p), or its limit, for an x that has been widened. Order 0 counts what is not zero.
static Value p_norm(Value x, double p, Axes dims) {
  Value size = ir_abs(x);
  if (p == 0) return ir_convert(count_true(ir_ne(x, ir_like(x, 0)), dims), ir_dtype(size));
  if (p == -INFINITY) return ir_reduce(size, dims, &MINIMUM);
  // A lone element is its own norm, even if its power would overflow.
  if (p == INFINITY || size_is(shape_numel(shape_pick(ir_shape(x), dims)), 1))
    return ir_max(ir_reduce(size, dims, &MAXIMUM), ir_like(size, 0));
  Value sum = power_sum(x, p, dims);
  return p == 1 ? sum : p == 2 ? ir_sqrt(sum) : ir_pow(sum, ir_like(sum, 1 / p));
}

enum { NORM, POWER_SUM };

static Value vector_norm(Call *c) {
  Value x = arg_tensor(c, "self");
  const char *order = arg_given(c, "ord") ? "ord" : "p";
  double p = arg_given(c, order) ? arg_float(c, order) : 2;
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  DType dtype = arg_dtype(c, "dtype", ir_dtype(x));
  if (promote_types(ir_dtype(x), dtype) != dtype ||
      dtype_in(dtype, COMPLEXES) != ir_dtype_in(x, COMPLEXES))
    return invalid(c, "the norm of %s cannot be computed in %s", ir_type_text(x),
                   hlow_dtype_name(dtype));
  if (c->op->variant == NORM && (p < 0 || p == INFINITY)) require_elements(c, x, dims);
  x = widen(cast(x, dtype));
  Value norm = c->op->variant == NORM ? p_norm(x, p, dims) : power_sum(x, p, dims);
  return cast(maybe_keep(c, norm, dims), dtype_real(dtype));
}

static Value norm_of_each(Call *c) {
  Args tensors = arg_list(c, "self");
  for (int i = 0; i < tensors.count; i++)
    result(c, aten(c, c->op->data,
                   ARGS(tensors.at[i], *arg_named(c, "ord"), AS_NONE, as_bool(c, false),
                        *arg_named(c, "dtype"))));
  return no_result(c);
}

// Scales down each slice along `dim` whose norm is above maxnorm.
static Value renorm(Call *c) {
  Value x = arg_tensor(c, "self");
  double p = arg_float(c, "p");
  if (ir_rank(x) < 2) return invalid(c, "%s has fewer than two dimensions", ir_type_text(x));
  if (!(p > 0)) return invalid(c, "the order of the norm must be positive");
  Axes dims = axes_others(AXES(arg_dim(c, "dim", ir_rank(x))), ir_rank(x));
  Value norm = ir_keep_dims(p_norm(x, p, dims), dims), limit = arg_scalar(c, "maxnorm", norm);
  check(c, at_least(limit, 0), "maxnorm must not be negative");
  Value factor =
      ir_select(ir_gt(norm, limit), ir_div(limit, ir_offset(norm, 1e-7)), ir_like(norm, 1));
  return ir_mul(x, widen(cast(factor, c->dtype)));
}

// ---- Between two tensors

static Value dist(Call *c) {
  Value difference = step_sub(c, arg_tensor(c, "self"), arg_tensor(c, "other"));
  return aten(c, "aten.linalg_vector_norm.default",
              ARGS(as_tensor(difference), *arg_named(c, "p")));
}

// norm(x1 - x2 + eps) along the last dimension
static Value pairwise_distance(Call *c) {
  Value difference = step_sub(c, arg_tensor(c, "x1"), arg_tensor(c, "x2"));
  Value shifted = aten(c, "aten.add.Tensor", ARGS(as_tensor(difference), *arg_named(c, "eps")));
  return aten(
      c, "aten.linalg_vector_norm.default",
      ARGS(as_tensor(shifted), *arg_named(c, "p"), as_int(c, -1), *arg_named(c, "keepdim")));
}

// x / max(norm(x), eps)
static Value direction(Call *c, Value x, Axes dims) {
  Value norm = ir_keep_dims(cast(p_norm(widen(x), 2, dims), ir_dtype(x)), dims);
  return ir_div(x, ir_max(norm, arg_scalar(c, "eps", x)));
}

static Value cosine_similarity(Call *c) {
  Value x = arg_tensor(c, "x1"), y = arg_tensor(c, "x2"), eps = arg_scalar(c, "eps", widen(x));
  check(c, at_least(eps, 0), "eps must not be negative");
  Shape shape = ir_shape(ir_mul(x, y));
  Axes dims = arg_dims(c, "dim", shape.rank);
  return sum_over(ir_mul(direction(c, ir_broadcast(x, shape), dims),
                         direction(c, ir_broadcast(y, shape), dims)),
                  dims);
}

// ---- Between all pairs of rows

// [..., m, k] and [..., n, k] give [..., m, n, k].
static Value row_differences(Value x, Value y) {
  return ir_sub(ir_unsqueeze(x, -2), ir_unsqueeze(y, -3));
}

static Value row_lengths(Call *c, Value rows, double p) {
  if (!(p >= 0)) return invalid(c, "the order of a distance must not be negative");
  Axes last = AXES(ir_rank(rows) - 1);
  // Unlike a norm of order 0, this count passes NaN on.
  if (p == 0) return sum_over(ir_sign(ir_abs(rows)), last);
  return p_norm(rows, p, last);
}

// |x - y|^2 = (-2x, |x|^2, 1) . (y, 1, |y|^2), which is fast but cancels for near points.
static Value distances_by_product(Call *c, Value x, Value y) {
  int x_last = ir_rank(x) - 1, y_last = ir_rank(y) - 1;
  Value xx = ir_unsqueeze(sum_over(ir_square(x), AXES(x_last)), -1);
  Value yy = ir_unsqueeze(sum_over(ir_square(y), AXES(y_last)), -1);
  Value left = ir_concat(VALUES(ir_scale(x, -2), xx, ir_full_like(xx, 1)), x_last);
  Value right = ir_concat(VALUES(y, ir_full_like(yy, 1), yy), y_last);
  Value squares =
      aten(c, "aten.matmul.default", ARGS(as_tensor(left), as_tensor(ir_swap_dims(right, -1, -2))));
  return ir_sqrt(ir_max(squares, ir_like(squares, 0)));
}

enum { PRODUCT_IF_LARGE, PRODUCT_ALWAYS, PRODUCT_NEVER };

static Value cdist(Call *c) {
  Value x = arg_narrow(c, "x1"), y = arg_narrow(c, "x2");
  double p = arg_given(c, "p") ? arg_float(c, "p") : 2;
  int64_t mode = arg_given(c, "compute_mode") ? arg_int(c, "compute_mode") : c->op->variant;
  if (mode < PRODUCT_IF_LARGE || mode > PRODUCT_NEVER)
    return invalid(c, "compute_mode must be 0, 1 or 2");
  if (ir_rank(x) < 2 || ir_rank(y) < 2) return invalid(c, "the points must be rows of matrices");
  REQUIRE_EQ(c, ir_dim(x, -1), ir_dim(y, -1), "%s and %s differ in their number of columns",
             ir_type_text(x), ir_type_text(y));
  bool large = size_le(size_max(ir_dim(x, -2), ir_dim(y, -2)), 25) != YES;
  if (p == 2 && (mode == PRODUCT_ALWAYS || (mode == PRODUCT_IF_LARGE && large)))
    return distances_by_product(c, x, y);
  Value rows = row_differences(widen(x), widen(y));
  // PyTorch's kernel for this order skips NaN.
  if (p == INFINITY) rows = ir_select(ir_is_nan(rows), ir_like(rows, 0), rows);
  return row_lengths(c, rows, p);
}

// Where the pair of rows i < j comes among all such pairs, in row-major order. Any other pair goes
// past the end.
static Value pair_slots(Builder *b, Size n, Size count) {
  Value i = ir_iota(b, HLOW_INT64, SHAPE(n, n), 0), j = ir_iota(b, HLOW_INT64, SHAPE(n, n), 1);
  // Rows 0 to i have (i + 1)(i + 2) / 2 entries on or below the diagonal.
  Value skipped = ir_div(ir_mul(ir_offset(i, 1), ir_offset(i, 2)), ir_like(i, 2));
  Value slot = ir_sub(ir_add(ir_mul(i, ir_size(b, HLOW_INT64, n)), j), skipped);
  return ir_select(ir_lt(i, j), slot, ir_size(b, HLOW_INT64, count));
}

static Value pdist(Call *c) {
  Value x = arg_tensor(c, "self");
  if (ir_rank(x) != 2) return invalid(c, "the points must be the rows of a matrix");
  Value all = row_lengths(c, row_differences(x, x), arg_float(c, "p"));
  Size n = ir_dim(x, 0), count = size_div(size_mul(n, size_sub(n, 1)), 2);
  Value slots = pair_slots(c->b, n, count);
  return ir_scatter(ir_full(c->b, c->compute, SHAPE(count), 0), AXES(0), &slots, all, NULL);
}

// The derivative of a row's length by an element d is sign(d) (|d| / length)^(p - 1).
static Value length_slopes(Value rows, Value lengths, double p) {
  lengths = ir_unsqueeze(lengths, -1);
  if (p == 0) return ir_full_like(rows, 0);
  if (p == 1) return ir_sign(rows);
  if (p == INFINITY) return constant_if(ir_ne(ir_abs(rows), lengths), 0, ir_sign(rows));
  Value ratio = ir_div(rows, lengths);
  if (p != 2) ratio = ir_mul(ir_sign(rows), ir_pow(ir_abs(ratio), ir_like(ratio, p - 1)));
  return constant_if(ir_or(equals(rows, 0), equals(lengths, 0)), 0, ratio);
}

// The gradient of x, given that of the distances from its rows to those of y.
static Value distances_backward(Value grad, Value x, Value y, Value lengths, double p) {
  Value terms = ir_mul(length_slopes(row_differences(x, y), lengths, p), ir_unsqueeze(grad, -1));
  return sum_over(terms, AXES(ir_rank(terms) - 2));
}

static Value cdist_backward(Call *c) {
  // With no pairs, PyTorch does not broadcast the batch.
  if (ir_is_empty(arg_tensor(c, "cdist")) || ir_is_empty(arg_tensor(c, "x1")))
    return ir_full_like(arg_tensor(c, "x1"), 0);
  return distances_backward(arg_tensor(c, "0"), arg_tensor(c, "x1"), arg_tensor(c, "x2"),
                            arg_tensor(c, "cdist"), arg_float(c, "p"));
}

// The symmetric matrix that has a value for each pair of n rows, and zeros on its diagonal.
static Value square_form(Value pairs, Size n) {
  Value padded = ir_pad_dim(pairs, ir_like(pairs, 0), 0, size_of(0), size_of(1));
  Value upper = ir_take(padded, 0, pair_slots(pairs.b, n, ir_numel(pairs)));
  return ir_add(upper, ir_swap_dims(upper, 0, 1));
}

static Value pdist_backward(Call *c) {
  Value x = arg_tensor(c, "self");
  return distances_backward(square_form(arg_tensor(c, "0"), ir_dim(x, 0)), x, x,
                            square_form(arg_tensor(c, "pdist"), ir_dim(x, 0)), arg_float(c, "p"));
}

const Op distance_ops[] = {
    {"aten.linalg_vector_norm.default aten.norm.Scalar aten.norm.ScalarOpt_dim "
     "aten.norm.ScalarOpt_dtype aten.norm.ScalarOpt_dim_dtype",
     vector_norm, PROMOTE_NONE, INEXACT, .variant = NORM},
    {"aten.linalg__powsum.default", vector_norm, PROMOTE_NONE, INEXACT, .variant = POWER_SUM},
    {"aten._foreach_norm.Scalar", norm_of_each, .data = "aten.linalg_vector_norm.default"},
    {"aten._foreach_powsum.Scalar", norm_of_each, .data = "aten.linalg__powsum.default"},
    {"aten.renorm.default", renorm, PROMOTE_SAME, INEXACT},
    {"aten.dist.default", dist},
    {"aten.pairwise_distance.default", pairwise_distance},
    {"aten.cosine_similarity.default", cosine_similarity, PROMOTE_NO_OPMATH, FLOATS},
    {"aten.cdist.default aten._cdist_forward.default", cdist, PROMOTE_SAME, FLOATS,
     .variant = PRODUCT_IF_LARGE},
    {"aten._euclidean_dist.default", cdist, PROMOTE_SAME, FLOATS, .variant = PRODUCT_ALWAYS},
    {"aten.pdist.default aten._pdist_forward.default", pdist, PROMOTE_SAME, FLOATS},
    {"aten._cdist_backward.default", cdist_backward, PROMOTE_SAME, FLOATS},
    {"aten._pdist_backward.default", pdist_backward, PROMOTE_SAME, FLOATS},
    {0},
};
