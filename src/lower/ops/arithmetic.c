// Sums, products, quotients and powers of elements, and bitwise logic.
#include <math.h>

#include "lower/rule.h"

// x * alpha
static Value scaled(Call *c, Value x) {
  Value alpha = arg_number(c, "alpha");
  if (!can_cast(ir_dtype(alpha), c->dtype == HLOW_BOOL ? HLOW_INT64 : c->dtype))
    return invalid(c, "alpha cannot be %s for a result of dtype %s",
                   ir_dtype_in(alpha, FLOATS) ? "a float" : "complex", hlow_dtype_name(c->dtype));
  return ir_is_splat_of(alpha, 1) ? x : ir_mul(x, cast(alpha, ir_dtype(x)));
}

static Value add(Call *c) {
  return ir_add(arg_tensor(c, "self"), scaled(c, arg_tensor(c, "other")));
}

static Value difference(Call *c, const char *from, const char *taken) {
  if (result_type(c, arg_named(c, from), 1) == HLOW_BOOL ||
      result_type(c, arg_named(c, taken), 1) == HLOW_BOOL)
    return invalid(c, "a bool cannot be subtracted or subtracted from; use ^ or ~");
  return ir_sub(arg_tensor(c, from), scaled(c, arg_tensor(c, taken)));
}

static Value sub(Call *c) { return difference(c, "self", "other"); }
static Value rsub(Call *c) { return difference(c, "other", "self"); }

// ---- Division

static Value checked_divisor(Call *c, Value y) {
  if (ir_dtype_in(y, EXACT)) check(c, ir_ne(y, ir_like(y, 0)), "integer division by zero");
  return y;
}

// Whether a truncated division's remainder shows that it rounded up.
static Value rounded_up(Value remainder, Value y) {
  Value zero = ir_like(y, 0);
  return ir_and(ir_ne(remainder, zero), ir_ne(ir_lt(remainder, zero), ir_lt(y, zero)));
}

// Floats go through the exact remainder, as Python's do: floor(x / y) is wrong where the quotient
// rounds up to a whole number.
static Value floor_quotient(Value x, Value y) {
  Value rest = ir_rem(x, y), correction = ir_convert(rounded_up(rest, y), ir_dtype(x));
  if (ir_dtype_in(x, EXACT)) return ir_sub(ir_div(x, y), correction);
  Value zero = ir_like(x, 0), plain = ir_div(x, y);
  Value whole = ir_round(ir_sub(ir_div(ir_sub(x, rest), y), correction));
  return ir_select(ir_eq(y, zero), plain,
                   ir_select(ir_eq(whole, zero), ir_mul(zero, ir_sign(plain)), whole));
}

static Value floor_divide(Call *c) {
  return floor_quotient(arg_tensor(c, "self"), checked_divisor(c, arg_tensor(c, "other")));
}

static Value divide_with_mode(Call *c) {
  if (!arg_given(c, "rounding_mode"))
    return aten(c, "aten.div.Tensor", ARGS(*arg_named(c, "self"), *arg_named(c, "other")));
  if (!dtype_in(c->dtype, REALS))
    return invalid(c, "rounded division is not defined for %s", hlow_dtype_name(c->dtype));
  if (arg_choice(c, "rounding_mode", "trunc floor")) return floor_divide(c);
  Value x = arg_tensor(c, "self"), y = checked_divisor(c, arg_tensor(c, "other"));
  Value quotient = ir_div(x, y);
  if (ir_dtype_in(x, EXACT)) return quotient;
  // Between two narrow tensors, PyTorch rounds the quotient before it truncates.
  if (ir_rank(y)) quotient = widen(cast(quotient, c->dtype));
  return ir_select(ir_lt(quotient, ir_like(x, 0)), ir_ceil(quotient), ir_floor(quotient));
}

static Value fmod_rule(Call *c) {
  return ir_rem(arg_tensor(c, "self"), checked_divisor(c, arg_tensor(c, "other")));
}

static Value remainder_rule(Call *c) {
  Value y = arg_tensor(c, "other"), rest = fmod_rule(c);
  return ir_select(rounded_up(rest, y), ir_add(rest, y), rest);
}

// ---- Powers

static Value repeated_product(Value x, int64_t count) {
  if (count < 2) return count ? x : ir_full_like(x, 1);
  Value even = ir_square(repeated_product(x, count / 2));
  return count % 2 ? ir_mul(even, x) : even;
}

// Square and multiply, which wraps as PyTorch does. A negative exponent leaves only 1 and -1
// nonzero.
static Value integer_power(Value x, Value n) {
  Value zero = ir_like(x, 0), one = ir_like(x, 1), ones = ir_full_like(ir_add(x, n), 1);
  Shape shape = ir_shape(ones);
  Loop loop = ir_for(size_of(dtype_bits(ir_dtype(x))),
                     VALUES(ones, ir_broadcast(x, shape), ir_broadcast(n, shape)));
  Value total = loop.state[0], square = loop.state[1], bits = loop.state[2];
  total = ir_select(ir_eq(ir_and(bits, one), one), ir_mul(total, square), total);
  ir_end_for(&loop, (Value[]){total, ir_square(square), ir_shift_right(bits, one)});
  return ir_select(ir_and(ir_lt(n, zero), ir_ne(ir_abs(x), one)), zero, loop.state[0]);
}

static Value power(Call *c) {
  Value x = arg_tensor(c, "self"), n = arg_tensor(c, "exponent");
  if (ir_dtype(x) == HLOW_BOOL) return ir_or(x, ir_not(n));
  return ir_dtype_in(x, INTEGERS) ? integer_power(x, n) : ir_pow(x, n);
}

// PyTorch gives these exponents their own formulas, which differ from pow at -0 and -inf.
static Value power_of_scalar(Call *c) {
  Value x = arg_tensor(c, "self"), exponent = arg_number(c, "exponent");
  double n;
  if (ir_dtype_in(x, EXACT))
    check(c, ir_ge(exponent, ir_like(exponent, 0)), "integers to negative powers are not allowed");
  if (!ir_as_splat(exponent, &n)) return power(c);
  if (n == floor(n) && n >= 0 && n <= (ir_dtype_in(x, EXACT) ? 64 : 3))
    return repeated_product(x, (int64_t)n);
  if (ir_dtype_in(x, EXACT)) return power(c);
  if (n == -1 || n == -2) return ir_reciprocal(repeated_product(x, (int64_t)-n));
  return n == 0.5 ? ir_sqrt(x) : n == -0.5 ? ir_rsqrt(x) : power(c);
}

// ---- Signs and logic

static Value logical_not(Call *c) { return ir_not(ir_convert(arg_tensor(c, "self"), HLOW_BOOL)); }

static Value logical(Call *c) {
  return c->op->binary(ir_convert(arg_tensor(c, "self"), HLOW_BOOL),
                       ir_convert(arg_tensor(c, "other"), HLOW_BOOL));
}

const Op arithmetic_ops[] = {
    {"aten.add.Tensor aten.add.Scalar", add, PROMOTE_DEFAULT},
    {"aten.sub.Tensor aten.sub.Scalar aten.subtract.Tensor aten.subtract.Scalar", sub,
     PROMOTE_DEFAULT},
    {"aten.rsub.Tensor aten.rsub.Scalar", rsub, PROMOTE_DEFAULT},
    {"aten.mul.Tensor aten.mul.Scalar aten.multiply.Tensor aten.multiply.Scalar", binary_rule,
     PROMOTE_DEFAULT, .precise_scalars = true, .binary = ir_mul},
    {"aten.div.Tensor aten.div.Scalar aten.divide.Tensor aten.divide.Scalar "
     "aten.true_divide.Tensor aten.true_divide.Scalar",
     binary_rule, PROMOTE_INT_TO_FLOAT, .precise_scalars = true, .binary = ir_div},
    {"aten.div.Tensor_mode aten.div.Scalar_mode aten.divide.Tensor_mode aten.divide.Scalar_mode",
     divide_with_mode, PROMOTE_DEFAULT, .precise_scalars = true},
    {"aten.floor_divide.default aten.floor_divide.Scalar", floor_divide, PROMOTE_DEFAULT, REALS,
     .precise_scalars = true},
    {"aten.fmod.Tensor aten.fmod.Scalar", fmod_rule, PROMOTE_DEFAULT, REALS},
    {"aten.remainder.Tensor aten.remainder.Scalar aten.remainder.Scalar_Tensor", remainder_rule,
     PROMOTE_DEFAULT, REALS},
    {"aten.pow.Tensor_Tensor aten.pow.Scalar", power, PROMOTE_DEFAULT, NUMBERS, "self exponent"},
    {"aten.pow.Tensor_Scalar", power_of_scalar, PROMOTE_DEFAULT, ANY_DTYPE, "self exponent"},
    {"aten.neg.default aten.negative.default", unary_rule, PROMOTE_NO_OPMATH, NUMBERS,
     .unary = ir_neg},
    {"aten.abs.default aten.absolute.default", unary_rule, PROMOTE_NO_OPMATH, NUMBERS,
     .unary = ir_abs},
    {"aten.bitwise_not.default", unary_rule, PROMOTE_NO_OPMATH, EXACT, .unary = ir_not},
    {"aten.bitwise_and.Tensor aten.bitwise_and.Scalar aten.bitwise_and.Scalar_Tensor "
     "aten.__and__.Tensor aten.__and__.Scalar",
     binary_rule, PROMOTE_NO_OPMATH, EXACT, .binary = ir_and},
    {"aten.bitwise_or.Tensor aten.bitwise_or.Scalar aten.bitwise_or.Scalar_Tensor "
     "aten.__or__.Tensor aten.__or__.Scalar",
     binary_rule, PROMOTE_NO_OPMATH, EXACT, .binary = ir_or},
    {"aten.bitwise_xor.Tensor aten.bitwise_xor.Scalar aten.bitwise_xor.Scalar_Tensor "
     "aten.__xor__.Tensor aten.__xor__.Scalar",
     binary_rule, PROMOTE_NO_OPMATH, EXACT, .binary = ir_xor},
    {"aten.logical_not.default", logical_not, PROMOTE_NO_OPMATH},
    {"aten.logical_and.default", logical, PROMOTE_NO_OPMATH, .binary = ir_and},
    {"aten.logical_or.default", logical, PROMOTE_NO_OPMATH, .binary = ir_or},
    {"aten.logical_xor.default", logical, PROMOTE_NO_OPMATH, .binary = ir_xor},
    {0},
};
