// Elementary functions of real numbers, in forms that neither cancel nor overflow early.
#include "lower/math/elementary.h"

// ---- Signs and exponents

static Value bits_of(Value x) {
  return ir_bitcast(x, dtype_integer(dtype_bits(ir_dtype(x)), true));
}

static int fraction_bits(Value x) { return -ilogb(dtype_epsilon(ir_dtype(x))); }
static int exponent_bias(Value x) { return ilogb(dtype_max(ir_dtype(x))); }

Value real_signbit(Value x) { return below(bits_of(x), 0); }

Value real_copysign(Value magnitude, Value sign) {
  return negated_if(real_signbit(sign), ir_abs(magnitude));
}

Value real_trunc(Value x) { return ir_select(below(x, 0), ir_ceil(x), ir_floor(x)); }

// Arithmetic may flush a denormal, so its bits are converted as an integer, which scales it up.
Value real_frexp(Value x, Value *exponent) {
  Value size = ir_and(bits_of(x), ir_highest(x.b, ir_dtype(bits_of(x))));
  Value shift = ir_like(size, fraction_bits(x)),
        is_denormal = equals(ir_shift_right(size, shift), 0);
  Value is_plain = ir_and(above(size, 0), ir_is_finite(x));
  size = ir_select(is_denormal, bits_of(ir_convert(size, ir_dtype(x))), size);
  Value power = ir_offset(ir_shift_right(size, shift), 1 - exponent_bias(x));
  Value mantissa = ir_bitcast(ir_sub(size, ir_shift_left(power, shift)), ir_dtype(x));
  power = ir_select(is_denormal, ir_offset(power, 1 - exponent_bias(x) - fraction_bits(x)), power);
  *exponent = ir_convert(constant_if(ir_not(is_plain), 0, power), HLOW_INT32);
  return ir_select(is_plain, real_copysign(mantissa, x), x);
}

// In three steps, as 2^exponent may be out of range where the result is not.
Value real_ldexp(Value x, Value exponent) {
  int bias = exponent_bias(x);
  DType integer = ir_dtype(bits_of(x));
  Value rest = ir_dtype(exponent) == HLOW_INT32 ? exponent : ir_convert(exponent, HLOW_INT64);
  for (int i = 0; i < 3; i++) {
    Value step = ir_clamp(rest, ir_like(rest, 1 - bias), ir_like(rest, bias));
    Value field = ir_convert(ir_offset(step, bias), integer);
    x = ir_mul(x, ir_bitcast(ir_shift_left(field, ir_like(field, fraction_bits(x))), ir_dtype(x)));
    rest = ir_sub(rest, step);
  }
  return x;
}

Value real_hypot(Value x, Value y) {
  return constant_if(ir_or(is_infinite(x), is_infinite(y)), INFINITY, ir_abs(ir_complex(x, y)));
}

// ---- Logarithms. Taking the exponent out makes them exact at powers of the base, which
// floor(log2(x)) relies on.

// log(m) and e, where x = m * 2^e and m is near 1.
static Value log_of_mantissa(Value x, Value *e) {
  Value m = real_frexp(x, e), is_low = below(m, M_SQRT1_2);
  *e = ir_convert(ir_select(is_low, ir_offset(*e, -1), *e), ir_dtype(x));
  return ir_log(ir_select(is_low, ir_add(m, m), m));
}

Value real_log2(Value x) {
  Value e, rest = log_of_mantissa(x, &e);
  return ir_add(e, ir_scale(rest, M_LOG2E));
}

Value real_log10(Value x) {
  const double high = 1233.0 / 4096, low = 4.6050389811952137e-6;  // log10(2); e * high is exact.
  Value e, rest = log_of_mantissa(x, &e);
  return ir_add(ir_scale(e, high), ir_add(ir_scale(e, low), ir_scale(rest, M_LOG10E)));
}

// ---- Inverse trigonometry

// sqrt(1 - x^2)
static Value other_leg(Value x) { return ir_sqrt(ir_mul(one_minus(x), ir_offset(x, 1))); }

Value real_asin(Value x) { return ir_atan2(x, other_leg(x)); }
Value real_acos(Value x) { return ir_atan2(other_leg(x), x); }
Value real_atan(Value x) { return ir_atan2(x, ir_like(x, 1)); }

// ---- Hyperbolic functions

// exp(a) / 2, which is finite a little further than exp(a) is.
static Value half_exp(Value a) {
  Value root = ir_exp(ir_scale(a, 0.5));
  return ir_mul(ir_scale(root, 0.5), root);
}

// (e + e / (e + 1)) / 2, with e = exp(|x|) - 1
Value real_sinh(Value x) {
  Value a = ir_abs(x), e = ir_expm1(a);
  Value near = ir_scale(ir_add(e, ir_div(e, ir_offset(e, 1))), 0.5);
  return real_copysign(ir_select(above(a, 80), half_exp(a), near), x);
}

Value real_cosh(Value x) {
  Value a = ir_abs(x), e = ir_exp(a);
  return ir_select(above(a, 80), half_exp(a), ir_scale(ir_add(e, ir_reciprocal(e)), 0.5));
}

// Where a^2 + 1 rounds to a^2, asinh(a) and acosh(a) are both log(2a).
static Value log_of_twice_if_large(Value a, Value otherwise) {
  return ir_select(above(a, 1e9), ir_offset(ir_log(a), M_LN2), otherwise);
}

// log(a + sqrt(a^2 + 1)) = log1p(a + a^2 / (1 + sqrt(a^2 + 1)))
Value real_asinh(Value x) {
  Value a = ir_abs(x), square = ir_square(a);
  Value excess = ir_div(square, ir_offset(ir_sqrt(ir_offset(square, 1)), 1));
  return real_copysign(log_of_twice_if_large(a, ir_log1p(ir_add(a, excess))), x);
}

// log(x + sqrt(x^2 - 1)) = log1p(t + sqrt(t (x + 1))), with t = x - 1
Value real_acosh(Value x) {
  Value t = ir_offset(x, -1), near = ir_log1p(ir_add(t, ir_sqrt(ir_mul(t, ir_offset(x, 1)))));
  return constant_if(below(x, 1), NAN, log_of_twice_if_large(x, near));
}

Value real_atanh(Value x) { return ir_scale(ir_sub(ir_log1p(x), ir_log1p(ir_neg(x))), 0.5); }
