// Elementary functions of z = x + iy, from its parts. XLA's own ignore the sign of a zero part, and
// lose a part that is tiny. The inverse functions use the identities in Kahan's "Branch cuts for
// complex elementary functions".
#include "lower/math/elementary.h"

static Value times_i(Value z) { return ir_complex(ir_neg(ir_imag(z)), ir_real(z)); }
static Value over_i(Value z) { return ir_complex(ir_imag(z), ir_neg(ir_real(z))); }

// z + k, which leaves y as it is.
static Value shifted(Value z, double k) { return ir_complex(ir_offset(ir_real(z), k), ir_imag(z)); }

static Value has_infinity(Value z) {
  return ir_or(is_infinite(ir_real(z)), is_infinite(ir_imag(z)));
}

// Whether z is so large that 1 + z^2 rounds to z^2, even in float64.
static Value is_far(Value z) {
  return ir_or(above(ir_abs(ir_real(z)), 1e9), above(ir_abs(ir_imag(z)), 1e9));
}

// Smith's algorithm, as in eager: the divisor's smaller part is taken relative to its larger.
Value complex_div(Value z, Value w) {
  Value a = ir_real(z), b = ir_imag(z), c = ir_real(w), d = ir_imag(w);
  Value is_flat = ir_ge(ir_abs(c), ir_abs(d)), is_zero = ir_and(equals(c, 0), equals(d, 0));
  Value large = ir_select(is_flat, c, d), small = ir_select(is_flat, d, c);
  Value ratio = ir_div(small, large), ar = ir_mul(a, ratio), br = ir_mul(b, ratio);
  Value divisor = constant_if(is_zero, 0, ir_add(large, ir_mul(small, ratio)));
  Value real = ir_select(is_flat, ir_add(a, br), ir_add(ar, b));
  Value imag = ir_select(is_flat, ir_sub(b, ar), ir_sub(br, a));
  return ir_complex(ir_div(ir_select(is_zero, a, real), divisor),
                    ir_div(ir_select(is_zero, b, imag), divisor));
}

Value complex_reciprocal(Value z) { return complex_div(ir_like(z, 1), z); }

// The larger part is sqrt((|x| + |z|) / 2), and the product of the two is y / 2.
Value complex_sqrt(Value z) {
  Value x = ir_real(z), y = ir_imag(z);
  Value shrink = constant_if(is_far(z), 0.25, ir_like(x, 2));
  Value a = ir_mul(ir_abs(x), shrink), sum = ir_add(a, real_hypot(a, ir_mul(y, shrink)));
  Value large = constant_if(is_infinite(y), INFINITY, ir_sqrt(sum));
  large = ir_mul(large, constant_if(equals(shrink, 2), 0.5, ir_like(x, M_SQRT2)));
  Value small = constant_if(equals(large, 0), 0, ir_div(ir_abs(y), ir_add(large, large)));
  small = constant_if(is_infinite(y), INFINITY, small);
  Value is_left = below(x, 0);
  return ir_complex(ir_select(is_left, small, large),
                    real_copysign(ir_select(is_left, large, small), y));
}

// ---- Exponentials and logarithms

// An infinite x gives 0 or infinity even where y has no sine.
Value complex_exp(Value z) {
  Value x = ir_real(z), y = ir_imag(z), grows = above(x, 0);
  Value limit = ir_complex(zero_unless(grows, x), constant_if(grows, NAN, ir_like(x, 0)));
  return ir_select(ir_and(is_infinite(x), ir_not(ir_is_finite(y))), limit, ir_exp(z));
}

Value complex_log(Value z) {
  Value w = ir_log(z);
  return ir_complex(constant_if(has_infinity(z), INFINITY, ir_real(w)), ir_imag(w));
}

// Near the pole 1 + z is exact, and XLA's formula would underflow in squaring it.
Value complex_log1p(Value z) {
  Value is_small = ir_and(above(ir_real(z), -0.5), ir_not(is_far(z)));
  return ir_select(is_small, ir_log1p(z), complex_log(shifted(z, 1)));
}

// The direction of an infinite z, or else z without its NaNs.
static Value without_nan(Value z) {
  Value parts[] = {ir_real(z), ir_imag(z)};
  for (int i = 0; i < 2; i++) {
    Value is_kept = ir_select(has_infinity(z), is_infinite(parts[i]), ir_is_finite(parts[i]));
    parts[i] = zero_unless(is_kept, ir_select(has_infinity(z), ir_sign(parts[i]), parts[i]));
  }
  return ir_complex(parts[0], parts[1]);
}

// C's product (Annex G), in which an infinite factor wins over NaN.
static Value c_product(Value z, Value w) {
  Value plain = ir_mul(z, w), direction = ir_mul(without_nan(z), without_nan(w));
  Value is_lost = ir_and(ir_is_nan(ir_real(plain)), ir_is_nan(ir_imag(plain)));
  return ir_select(ir_and(is_lost, ir_or(has_infinity(z), has_infinity(w))),
                   ir_scale_parts(direction, ir_like(ir_real(z), INFINITY)), plain);
}

// As in C, so that 0 to the power of 0 is NaN.
Value complex_pow(Value z, Value n) { return complex_exp(c_product(n, complex_log(z))); }

// ---- Hyperbolic and circular functions

// k times `value`, which is sinh x or cosh x. The product can be finite where the value is not.
static Value times_hyperbolic(Value k, Value value, Value x) {
  Value root = ir_exp(ir_scale(ir_abs(x), 0.5));
  Value in_halves = ir_mul(ir_mul(k, real_copysign(root, value)), ir_scale(root, 0.5));
  return ir_select(is_infinite(value), in_halves, ir_mul(k, value));
}

// An infinite x gives an infinite real part even where y has no cosine.
static Value hyperbolic_real_part(Value value, Value x, Value y) {
  return constant_if(ir_and(is_infinite(x), ir_not(ir_is_finite(y))), INFINITY,
                     times_hyperbolic(ir_cos(y), value, x));
}

Value complex_sinh(Value z) {
  Value x = ir_real(z), y = ir_imag(z);
  return ir_complex(ir_select(equals(x, 0), x, hyperbolic_real_part(real_sinh(x), x, y)),
                    ir_select(equals(y, 0), y, times_hyperbolic(ir_sin(y), real_cosh(x), x)));
}

Value complex_cosh(Value z) {
  Value x = ir_real(z), y = ir_imag(z), imag = times_hyperbolic(ir_sin(y), real_sinh(x), x);
  return ir_complex(hyperbolic_real_part(real_cosh(x), x, y),
                    constant_if(ir_or(equals(x, 0), equals(y, 0)), 0, imag));
}

// (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y)
Value complex_tanh(Value z) {
  Value x = ir_real(z), y = ir_imag(z), sinh_x = real_sinh(x), cos_y = ir_cos(y);
  Value divisor = ir_add(ir_square(sinh_x), ir_square(cos_y));
  Value real = ir_div(ir_mul(sinh_x, real_cosh(x)), divisor);
  Value imag = ir_div(ir_mul(ir_sin(y), cos_y), divisor);
  Value saturates = ir_or(is_infinite(x), ir_and(above(ir_abs(x), 40), ir_is_finite(y)));
  return ir_complex(ir_select(ir_or(saturates, equals(x, 0)), ir_sign(x), real),
                    constant_if(ir_or(is_infinite(x), equals(y, 0)), 0, imag));
}

Value complex_sin(Value z) { return over_i(complex_sinh(times_i(z))); }
Value complex_cos(Value z) { return complex_cosh(times_i(z)); }
Value complex_tan(Value z) { return over_i(complex_tanh(times_i(z))); }

Value complex_logistic(Value z) { return complex_reciprocal(shifted(complex_exp(ir_neg(z)), 1)); }

// ---- Their inverses

// With m = sqrt(1 - z) and p = sqrt(1 + z), asin z = atan(x / Re(m p)) + i asinh(Im(conj(m) p)).
// Far out it is the angle of z's direction, and i log |2z|.
Value complex_asin(Value z) {
  Value m = complex_sqrt(shifted(ir_neg(z), 1)), p = complex_sqrt(shifted(z, 1));
  Value x = ir_real(z), y = ir_imag(z);
  Value leg = ir_sub(ir_mul(ir_real(m), ir_real(p)), ir_mul(ir_imag(m), ir_imag(p)));
  Value height = ir_sub(ir_mul(ir_real(m), ir_imag(p)), ir_mul(ir_imag(m), ir_real(p)));
  Value angle = ir_atan2(x, ir_select(is_far(z), ir_abs(y), leg));
  Value far = ir_offset(ir_real(complex_log(z)), M_LN2);
  return ir_complex(ir_select(equals(x, 0), x, angle),
                    real_copysign(ir_select(is_far(z), far, real_asinh(height)), y));
}

// acos z = 2 atan(Re m / Re p) - i Im(asin z)
Value complex_acos(Value z) {
  Value m = complex_sqrt(shifted(ir_neg(z), 1)), p = complex_sqrt(shifted(z, 1));
  Value x = ir_real(z), y = ir_imag(z), half = ir_atan2(ir_real(m), ir_real(p));
  Value angle = ir_select(is_far(z), ir_atan2(ir_abs(y), x), ir_add(half, half));
  return ir_complex(constant_if(equals(x, 0), M_PI_2, angle), ir_neg(ir_imag(complex_asin(z))));
}

Value complex_acosh(Value z) {
  Value w = complex_acos(z);
  return ir_complex(ir_abs(ir_imag(w)), real_copysign(ir_real(w), ir_imag(z)));
}

// log1p(4x / |1 - z|^2) / 4 + i atan2(2y, 1 - x^2 - y^2) / 2, for x >= 0. Where the squares would
// leave their range, the real part is log(2 / |1 - z|) / 2 at the pole, and Re(1 / z) far out.
Value complex_atanh(Value z) {
  Value x = ir_abs(ir_real(z)), y = ir_imag(z), gap = one_minus(x), distance = real_hypot(gap, y);
  Value ratio = ir_div(ir_scale(x, 4), ir_add(ir_square(gap), ir_square(y)));
  Value at_pole = ir_scale(ir_offset(ir_log(distance), -M_LN2), -0.5);
  Value real = ir_select(below(distance, 1e-17), at_pole, ir_scale(ir_log1p(ratio), 0.25));
  real = ir_select(is_far(z), ir_abs(ir_real(complex_reciprocal(z))), real);
  real = constant_if(ir_or(has_infinity(z), equals(x, 0)), 0, real);
  Value angle = ir_atan2(y, ir_scale(ir_sub(ir_mul(gap, ir_offset(x, 1)), ir_square(y)), 0.5));
  angle = ir_select(is_infinite(y), real_copysign(ir_like(y, M_PI), y), angle);
  return ir_complex(real_copysign(real, ir_real(z)), ir_scale(angle, 0.5));
}

Value complex_asinh(Value z) { return over_i(complex_asin(times_i(z))); }
Value complex_atan(Value z) { return over_i(complex_atanh(times_i(z))); }
