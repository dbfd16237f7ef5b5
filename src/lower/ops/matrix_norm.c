// Norms of matrices, and condition numbers.
#include <math.h>

#include "lower/ops/linalg.h"
#include "lower/ops/reduction.h"

typedef struct {
  enum { FROBENIUS, NUCLEAR, SPECTRAL, COLUMN_SUMS, ROW_SUMS } kind;
  bool smallest;  // A negative order takes the smallest sum or singular value.
} Order;

static Order arg_order(Call *c, const char *name) {
  if (arg_named(c, name)->kind == ARG_STRING)
    return (Order){arg_choice(c, name, "fro nuc") ? NUCLEAR : FROBENIUS};
  double order = arg_given(c, name) ? arg_float(c, name) : 2, size = fabs(order);
  if (size != 1 && size != 2 && !isinf(size)) invalid(c, "a matrix has no norm of order %g", order);
  return (Order){size == 2 ? SPECTRAL : size == 1 ? COLUMN_SUMS : ROW_SUMS, order < 0};
}

static Value vector_norms(Call *c, Value x, double order, Axes dims) {
  return aten(c, "aten.linalg_vector_norm.default",
              ARGS(as_tensor(x), as_float(c, order), as_axes(c, dims)));
}

static Value singular_values(Call *c, Value a) {
  return as_vector(checked_singular_spectrum(c, a, false, false).values);
}

// Over the last dimension. The largest of no sizes is 0.
static Value extreme(Call *c, Value sizes, bool smallest) {
  if (smallest) REQUIRE_LE(c, 1, ir_dim(sizes, -1), "an empty matrix has no norm of this order");
  Value found = ir_reduce(sizes, AXES(ir_rank(sizes) - 1), smallest ? &MINIMUM : &MAXIMUM);
  return ir_max(found, ir_like(found, 0));
}

// Over the last two dimensions.
static Value norm_of(Call *c, Value a, Order order) {
  int rows = ir_rank(a) - 2, columns = rows + 1;
  if (order.kind == FROBENIUS) return vector_norms(c, a, 2, AXES(rows, columns));
  if (order.kind == NUCLEAR) return ir_reduce(singular_values(c, a), AXES(rows), &SUM);
  if (order.kind == SPECTRAL) return extreme(c, singular_values(c, a), order.smallest);
  Value sums = vector_norms(c, a, 1, AXES(order.kind == COLUMN_SUMS ? rows : columns));
  return extreme(c, sums, order.smallest);
}

// With no `dim`, the tensor must be one matrix.
static Value norm_over_dims(Call *c, Order order) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_given(c, "dim") ? arg_dims(c, "dim", ir_rank(x)) : axes_range(0, ir_rank(x));
  DType dtype = arg_dtype(c, "dtype", c->dtype);
  if (dims.count != 2) return invalid(c, "a matrix norm needs two dimensions");
  if (promote_types(dtype, c->dtype) != dtype || dtype_in(dtype, FLOATS) != ir_dtype_in(x, FLOATS))
    return invalid(c, "%s is not a wider form of %s", hlow_dtype_name(dtype), ir_type_text(x));
  Value a = ir_transpose(cast(x, dtype), axes_join(axes_others(dims, ir_rank(x)), dims));
  return maybe_keep(c, norm_of(c, a, order), dims);
}

static Value matrix_norm(Call *c) { return norm_over_dims(c, arg_order(c, "ord")); }
static Value nuclear_norm(Call *c) { return norm_over_dims(c, (Order){NUCLEAR}); }

// An order and two dimensions make a matrix norm. Otherwise the elements count as one vector.
static Value linalg_norm(Call *c) {
  bool has_order = arg_given(c, "ord"), has_dims = arg_given(c, "dim");
  int count = has_dims ? arg_list(c, "dim").count : ir_rank(arg_tensor(c, "self"));
  if ((has_order || has_dims) && count != 1 && count != 2)
    return invalid(c, "a norm is taken over one or two dimensions, not %d", count);
  if (has_order && count == 2) return matrix_norm(c);
  if (!has_order) c->args.at[1] = as_int(c, 2);
  return aten(c, "aten.linalg_vector_norm.default", c->args.at, c->args.count);
}

static Value frobenius_norm(Call *c) {
  Value x = arg_tensor(c, "self");
  if (arg_list(c, "dim").count > 2) return invalid(c, "this norm takes at most two dimensions");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  return maybe_keep(c, vector_norms(c, x, 2, dims), dims);
}

// norm(a) * norm(a^-1). Singular values give both norms at once.
static Value cond(Call *c) {
  Value a = arg_matrix(c, "self");
  Order order = arg_order(c, "p");
  if (ir_is_empty(a)) return ir_full(c->b, dtype_real(c->dtype), matrix_batch(a), 0);
  if (order.kind == SPECTRAL) {
    Value s = singular_values(c, a);
    return ir_div(extreme(c, s, order.smallest), extreme(c, s, !order.smallest));
  }
  checked_square(c, a);
  if (order.kind == NUCLEAR) {
    Value s = singular_values(c, a);
    Axes last = AXES(ir_rank(s) - 1);
    return ir_mul(ir_reduce(s, last, &SUM), ir_reduce(ir_reciprocal(s), last, &SUM));
  }
  Lu lu = lu_factor(a);
  Value inverse = lu_substitute(lu, matrix_identity(a, ir_dim(a, -1), ir_dim(a, -1)), false);
  Value product = ir_mul(norm_of(c, a, order), norm_of(c, inverse, order));
  Value info = per_matrix(zero_diagonal_info(lu.packed));
  Value singular = ir_or(ir_ne(info, ir_like(info, 0)), ir_is_nan(product));
  return ir_select(singular, ir_like(product, INFINITY), product);
}

const Op matrix_norm_ops[] = {
    {"aten.linalg_matrix_norm.default aten.linalg_matrix_norm.str_ord aten.linalg_norm.ord_str",
     matrix_norm, PROMOTE_NONE, INEXACT},
    {"aten.nuclear_norm.default aten.nuclear_norm.dim", nuclear_norm, PROMOTE_NONE, INEXACT},
    {"aten.linalg_norm.default", linalg_norm, PROMOTE_NONE, INEXACT},
    {"aten.frobenius_norm.dim", frobenius_norm, PROMOTE_NONE, INEXACT},
    {"aten.linalg_cond.default aten.linalg_cond.p_str", cond},
    {0},
};
