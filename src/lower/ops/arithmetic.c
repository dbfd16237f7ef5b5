// Sums, products, quotients and powers of elements.
#include "lower/math/elementary.h"
#include "lower/rule.h"

// x * alpha
static Value scaled(Call *c, Value x) {
  Value alpha = arg_number(c, "alpha");
  if (!can_cast(ir_dtype(alpha), c->dtype == HLOW_BOOL ? HLOW_INT64 : c->dtype))
    return invalid(c, "alpha cannot be %s for a result of dtype %s",
                   ir_dtype_in(alpha, FLOATS) ? "a float" : "complex", hlow_dtype_name(c->dtype));
  return ir_is_splat_of(alpha, 1) ? x : ir_mul(x, widen(arg_element(c, "alpha", c->dtype)));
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

static Value positive(Call *c) { return result_alias(c, arg_alias(c, "self")); }

static Value absolute(Value x) {
  return ir_dtype_in(x, COMPLEXES) ? real_hypot(ir_real(x), ir_imag(x)) : ir_abs(x);
}

// self + value * tensor1 * tensor2, or the same with a division
static Value add_combination(Call *c) {
  Value a = ir_mul(arg_tensor(c, "tensor1"), arg_element(c, "value", c->compute));
  return ir_add(arg_tensor(c, "self"), c->op->binary(a, arg_tensor(c, "tensor2")));
}

static Value addcdiv(Call *c) {
  if (dtype_in(tensor_dtype(arg_alias(c, "tensor1")), EXACT) &&
      dtype_in(tensor_dtype(arg_alias(c, "tensor2")), EXACT))
    return invalid(c, "addcdiv cannot divide one integer tensor by another");
  return add_combination(c);
}

// Measured from the nearer end, so that weights of 0 and 1 give the ends exactly.
static Value lerp(Call *c) {
  Value start = arg_tensor(c, "self"), end = arg_tensor(c, "end"), weight = arg_tensor(c, "weight");
  Value is_early = below(ir_abs(weight), 0.5);
  Value step = ir_mul(ir_select(is_early, weight, ir_offset(weight, -1)), ir_sub(end, start));
  return ir_add(ir_select(is_early, start, end), step);
}

// ---- Division

static Value checked_divisor(Call *c, Value y) {
  if (ir_dtype_in(y, EXACT)) check(c, ir_ne(y, ir_like(y, 0)), "integer division by zero");
  return y;
}

// It truncates for integers.
static Value quotient(Call *c) {
  return divided(arg_tensor(c, "self"), checked_divisor(c, arg_tensor(c, "other")));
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
  Value q = quotient(c);
  if (ir_dtype_in(q, EXACT)) return q;
  // Between two narrow tensors, PyTorch rounds the quotient before it truncates.
  return real_trunc(size_is(ir_numel(arg_tensor(c, "other")), 1) ? q : widen(cast(q, c->dtype)));
}

static Value fmod_rule(Call *c) {
  return ir_rem(arg_tensor(c, "self"), checked_divisor(c, arg_tensor(c, "other")));
}

static Value remainder_rule(Call *c) {
  Value y = arg_tensor(c, "other"), rest = fmod_rule(c);
  return ir_select(rounded_up(rest, y), ir_add(rest, y), rest);
}

// Euclid's algorithm, until every element is done.
static Value gcd(Value x, Value y) {
  Shape shape = ir_shape(ir_add(x, y));
  Loop loop = ir_while(VALUES(ir_broadcast(ir_abs(x), shape), ir_broadcast(ir_abs(y), shape)));
  ir_do(&loop, ir_reduce(ir_not(equals(loop.state[0], 0)), axes_range(0, shape.rank), &MAXIMUM));
  Value a = loop.state[0], b = loop.state[1], done = equals(a, 0);
  ir_end_while(&loop, (Value[]){ir_select(done, a, ir_rem(b, a)), ir_select(done, b, a)});
  return loop.state[1];
}

// PyTorch's product wraps only after C has widened it to an int.
static Value lcm(Value x, Value y) {
  DType wide = dtype_bits(ir_dtype(x)) < 32 ? HLOW_INT32 : ir_dtype(x);
  Value divisor = ir_convert(gcd(x, y), wide);
  Value multiple = ir_abs(ir_mul(ir_div(ir_convert(x, wide), divisor), ir_convert(y, wide)));
  return ir_convert(constant_if(equals(divisor, 0), 0, multiple), ir_dtype(x));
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

// The exponential magnifies the rounding of n log x by that number's size.
static Value complex_power(Call *c, Value x, Value n) {
  DType wide = has_fast_float64(c) ? HLOW_COMPLEX128 : ir_dtype(x);
  return ir_convert(complex_pow(ir_convert(x, wide), ir_convert(n, wide)), ir_dtype(x));
}

static Value power(Call *c) {
  Value x = arg_tensor(c, "0"), n = arg_tensor(c, "1");
  if (ir_dtype(x) == HLOW_BOOL) return ir_or(x, ir_not(n));
  if (ir_dtype_in(x, COMPLEXES)) return complex_power(c, x, n);
  return ir_dtype_in(x, INTEGERS) ? integer_power(x, n) : ir_pow(x, n);
}

// PyTorch does not look at the exponent if the base is the number 1.
static Value scalar_to_power(Call *c) {
  Value y = power(c);
  return ir_dtype_in(y, COMPLEXES) ? constant_if(equals(arg_number(c, "self"), 1), 1, y) : y;
}

// PyTorch gives these exponents their own formulas, which differ from pow at -0 and -inf. The two
// roots have none in float16.
static const double SPECIAL_EXPONENTS[] = {0, 1, 2, 3, -1, -2, 0.5, -0.5};

static Value special_power(Call *c, Value x, double n) {
  if (fabs(n) == 0.5)
    return aten(c, n > 0 ? "aten.sqrt.default" : "aten.rsqrt.default", ARGS(as_tensor(x)));
  Value product = repeated_product(x, (int64_t)fabs(n));
  return n < 0 ? divided(ir_like(x, 1), product) : product;
}

static Value exact_power_of_scalar(Call *c, Value x, Value exponent) {
  check(c, at_least(exponent, 0), "integers to negative powers are not allowed");
  arg_element(c, "exponent", c->dtype);  // Refuses one that does not fit.
  int64_t n;
  return ir_as_int_splat(exponent, &n) && n >= 0 && n <= 64 ? repeated_product(x, n) : power(c);
}

// If the exponent is a constant, the choice is made as the IR is built.
static Value power_of_scalar(Call *c) {
  Value x = arg_tensor(c, "self"), exponent = arg_number(c, "exponent");
  if (ir_dtype_in(x, EXACT)) return exact_power_of_scalar(c, x, exponent);
  if (ir_dtype(exponent) == HLOW_BOOL) exponent = ir_convert(exponent, HLOW_INT64);
  Value y = power(c), is_real = ir_eq(ir_imag(exponent), ir_like(ir_real(exponent), 0));
  for (int i = 0; i < COUNT_OF(SPECIAL_EXPONENTS); i++) {
    double n = SPECIAL_EXPONENTS[i];
    if (n != floor(n) && (c->dtype == HLOW_FLOAT16 || ir_dtype_in(exponent, EXACT))) continue;
    Value applies = ir_and(is_real, equals(ir_real(exponent), n));
    if (!ir_is_splat_of(applies, false)) y = ir_select(applies, special_power(c, x, n), y);
  }
  return y;
}

static Value square(Call *c) {
  return aten(c, "aten.pow.Tensor_Scalar", ARGS(*arg_named(c, "self"), as_int(c, 2)));
}

// The overload of pow that the row names, in double precision.
static Value float_power(Call *c) {
  DType dtype = dtype_in(c->dtype, COMPLEXES) ? HLOW_COMPLEX128 : HLOW_FLOAT64;
  Arg operands[] = {*arg_named(c, "self"), *arg_named(c, "exponent")};
  for (int i = 0; i < 2; i++)
    if (operands[i].kind == ARG_TENSOR)
      operands[i] = as_tensor(cast(to_tensor(c, &operands[i]), dtype));
  return result_as(c, aten(c, c->op->data, operands, 2), dtype);
}

const Op arithmetic_ops[] = {
    {"aten.add.Tensor aten.add.Scalar", add, PROMOTE_DEFAULT},
    {"aten.sub.Tensor aten.sub.Scalar aten.subtract.Tensor aten.subtract.Scalar", sub,
     PROMOTE_DEFAULT},
    {"aten.rsub.Tensor aten.rsub.Scalar", rsub, PROMOTE_DEFAULT},
    {"aten.mul.Tensor aten.mul.Scalar aten.multiply.Tensor aten.multiply.Scalar prims.mul.default",
     binary_rule, PROMOTE_DEFAULT, .precise_scalars = true, .binary = ir_mul},
    {"aten.div.Tensor aten.div.Scalar aten.divide.Tensor aten.divide.Scalar "
     "aten.true_divide.Tensor aten.true_divide.Scalar",
     binary_rule, PROMOTE_INT_TO_FLOAT, .precise_scalars = true, .binary = divided},
    {"aten.div.Tensor_mode aten.div.Scalar_mode aten.divide.Tensor_mode aten.divide.Scalar_mode",
     divide_with_mode, PROMOTE_DEFAULT, .precise_scalars = true},
    {"aten.floor_divide.default aten.floor_divide.Scalar", floor_divide, PROMOTE_DEFAULT, REALS,
     .precise_scalars = true},
    {"aten.fmod.Tensor aten.fmod.Scalar prims.fmod.default", fmod_rule, PROMOTE_DEFAULT, REALS},
    {"aten.remainder.Tensor aten.remainder.Scalar aten.remainder.Scalar_Tensor "
     "prims.remainder.default",
     remainder_rule, PROMOTE_DEFAULT, REALS},
    {"aten.pow.Tensor_Tensor", power, PROMOTE_DEFAULT, NUMBERS, "self exponent"},
    {"aten.pow.Scalar", scalar_to_power, PROMOTE_DEFAULT, NUMBERS, "self exponent"},
    {"aten.pow.Tensor_Scalar", power_of_scalar, PROMOTE_DEFAULT, ANY_DTYPE, "self exponent"},
    {"aten.square.default", square},
    {"aten.float_power.Tensor_Tensor", float_power, PROMOTE_NO_OPMATH,
     .data = "aten.pow.Tensor_Tensor"},
    {"aten.float_power.Tensor_Scalar", float_power, PROMOTE_NO_OPMATH, ANY_DTYPE, "self exponent",
     .data = "aten.pow.Tensor_Scalar"},
    {"aten.float_power.Scalar", float_power, PROMOTE_NO_OPMATH, .data = "aten.pow.Scalar"},
    {"aten.positive.default", positive, PROMOTE_NONE, NUMBERS},
    {"aten.neg.default aten.negative.default prims.neg.default", unary_rule, PROMOTE_NO_OPMATH,
     NUMBERS, .unary = ir_neg},
    {"aten.abs.default aten.absolute.default prims.abs.default", unary_rule, PROMOTE_NO_OPMATH,
     NUMBERS, .unary = absolute},
    {"aten.addcmul.default", add_combination, PROMOTE_DEFAULT, NUMBERS, .binary = ir_mul},
    {"aten.addcdiv.default", addcdiv, PROMOTE_DEFAULT, INEXACT, .binary = divided},
    {"aten.lerp.Tensor", lerp, PROMOTE_DEFAULT, INEXACT},
    {"aten.lerp.Scalar", lerp, PROMOTE_DEFAULT, INEXACT, "self end weight",
     .precise_scalars = true},
    {"aten.gcd.default prims.gcd.default", binary_rule, PROMOTE_NO_OPMATH, INTEGERS, .binary = gcd},
    {"aten.lcm.default", binary_rule, PROMOTE_NO_OPMATH, INTEGERS, .binary = lcm},
    {"prims.add.default", binary_rule, PROMOTE_DEFAULT, .binary = ir_add},
    {"prims.sub.default", binary_rule, PROMOTE_DEFAULT, NUMBERS, .binary = ir_sub},
    {"prims.div.default", quotient, PROMOTE_DEFAULT, NUMBERS, .precise_scalars = true},
    {"prims.pow.default", power, PROMOTE_DEFAULT, NUMBERS},
    {0},
};
