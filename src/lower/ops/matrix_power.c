// Powers of matrices, their exponential, and Vandermonde matrices.
#include <math.h>

#include "lower/ops/linalg.h"

static Value square_operand(Call *c) {
  Value a = arg_tensor(c, "self");
  if (ir_rank(a) < 2 || size_eq(ir_dim(a, -2), ir_dim(a, -1)) == NO)
    return invalid(c, "square matrices are needed, not %s", ir_type_text(a));
  return a;
}

static Value times(Call *c, Value a, Value b) {
  return aten(c, "aten.matmul.default", ARGS(as_tensor(a), as_tensor(b)));
}

// By repeated squaring, in PyTorch's order.
static Value matrix_power(Call *c) {
  Value a = square_operand(c), power = ir_absent(c->b);
  int64_t n = arg_int(c, "n");
  if (n == 0) return matrix_identity(a, ir_dim(a, -1), ir_dim(a, -1));
  if (n < 0) a = aten(c, "aten.linalg_inv.default", ARGS(as_tensor(a)));
  if (n == 3 || n == -3) return times(c, times(c, a, a), a);
  for (uint64_t bits = n < 0 ? -(uint64_t)n : (uint64_t)n; bits; bits /= 2) {
    if (bits % 2) power = ir_present(power) ? times(c, power, a) : a;
    if (bits > 1) a = times(c, a, a);
  }
  return power;
}

// exp(a) to the term a^18 / 18!, by Horner's rule. The next term is below the rounding error for
// norms up to 3 in float32 (3^19 / 19! = 1e-8), and up to 1 in float64 (1 / 19! = 8e-18).
static Value taylor_exponential(Value a) {
  enum { DEGREE = 18 };
  Value identity = matrix_identity(a, ir_dim(a, -1), ir_dim(a, -1));
  Loop loop = ir_for(size_of(DEGREE), VALUES(identity));
  Value k = ir_convert(ir_sub(ir_like(loop.index, DEGREE), loop.index), dtype_real(ir_dtype(a)));
  ir_end_for(&loop, (Value[]){ir_add(identity, over_real(ir_matmul(a, loop.state[0]), k))});
  return loop.state[0];
}

// exp(a) = exp(a / p)^p, for the least power of two p that brings the norm within the series'
// reach.
static Value matrix_exp(Call *c) {
  Value a = square_operand(c);
  if (ir_is_empty(a) || size_is(ir_dim(a, -1), 1)) return ir_exp(a);
  if (c->dtype != c->compute)
    return unsupported(c, "PyTorch's matrix exponential of %s is meaningless; convert to float32",
                       hlow_dtype_name(c->dtype));
  double reach = dtype_real(c->compute) == HLOW_FLOAT64 ? 1 : 3;
  Value norm = reduce_each_row(reduce_each_column(ir_abs(a), &SUM), &MAXIMUM);
  Value finite = ir_is_finite(norm), one = ir_like(norm, 1);
  Value excess = ir_select(finite, ir_max(ir_scale(norm, 2 / reach), one), one);
  Value p = power_of_two_below(ir_min(excess, ir_like(norm, dtype_max(c->compute))));

  Loop loop = ir_while(VALUES(taylor_exponential(over_real(a, p)), p));
  ir_do(&loop, ir_reduce(ir_gt(loop.state[1], one), axes_range(0, ir_rank(p)), &MAXIMUM));
  Value x = loop.state[0], squared = ir_select(ir_gt(loop.state[1], one), ir_matmul(x, x), x);
  ir_end_while(&loop, (Value[]){squared, ir_scale(loop.state[1], 0.5)});
  return ir_select(finite, loop.state[0], ir_like(a, NAN));
}

// 1, x, x^2, ... along a new last dimension. Integers widen to int64.
static Value rising_powers(Call *c, Value x) {
  Size count = arg_given(c, "N") ? arg_size(c, "N") : ir_dim(x, -1);
  REQUIRE_LE(c, c->op->variant, count, "N must be at least %d", c->op->variant);
  x = ir_dtype_in(x, EXACT) ? ir_convert(x, HLOW_INT64) : x;
  Value is_first = ir_eq(ir_range(c->b, HLOW_INT64, count), ir_int(c->b, HLOW_INT64, 0));
  Value factors = ir_select(is_first, ir_like(x, 1), ir_unsqueeze(x, -1));
  return aten(c, "aten.cumprod.default", ARGS(as_tensor(factors), as_int(c, -1)));
}

static Value linalg_vander(Call *c) {
  Value x = arg_tensor(c, "x");
  return rising_powers(c, ir_rank(x) ? x : ir_flatten(x));
}

static Value vander(Call *c) {
  Value x = arg_tensor(c, "x");
  if (ir_rank(x) != 1) return invalid(c, "a vector is needed, not %s", ir_type_text(x));
  Value powers = rising_powers(c, x);
  return arg_bool(c, "increasing") ? powers : ir_reverse(powers, AXES(1));
}

const Op matrix_power_ops[] = {
    {"aten.linalg_matrix_power.default aten.matrix_power.default", matrix_power},
    {"aten.linalg_matrix_exp.default aten.matrix_exp.default", matrix_exp, PROMOTE_SAME, INEXACT},
    // The variant is the fewest columns allowed.
    {"aten.linalg_vander.default", linalg_vander, PROMOTE_SAME, NUMBERS, .variant = 2},
    {"aten.vander.default", vander, PROMOTE_SAME, .variant = 0},
    {0},
};
