// Elementary functions of z = x + iy, from its parts. XLA's own ignore the sign of a zero part, and
// lose a part that is tiny. The inverse functions use the identities in Kahan's "Branch cuts for
// complex elementary functions".
#include "lower/math/elementary.h"

static Value times_i(Value z) { return ir_complex(ir_neg(ir_imag(z)), ir_real(z)); }
static Value over_i(Value z) { return ir_complex(ir_imag(z), ir_neg(ir_real(z))); }

// z + k, which leaves y as it is.
static Value shifted(Value z, double k) { return ir_complex(ir_offset(ir_real(z), k), ir_imag(z)); }

// A product in which zero beats infinity.
static Value zero_or_product(Value a, Value b) { return ir_select(equals(a, 0), a, ir_mul(a, b)); }

Value complex_scale(Value z, Value factor) {
  return ir_complex(ir_mul(ir_real(z), factor), ir_mul(ir_imag(z), factor));
}

// The larger part is sqrt((|x| + |z|) / 2), and the product of the two is y / 2.
Value complex_sqrt(Value z) {
  Value x = ir_real(z), y = ir_imag(z);
  Value shrink = constant_if(above(ir_add(ir_abs(x), ir_abs(y)), 1e30), 0.25, ir_like(x, 2));
  Value a = ir_mul(ir_abs(x), shrink), sum = ir_add(a, real_hypot(a, ir_mul(y, shrink)));
  Value large = ir_sqrt(sum);
  large = ir_mul(large, constant_if(equals(shrink, 2), 0.5, ir_like(x, M_SQRT2)));
  Value small = constant_if(equals(large, 0), 0, ir_div(ir_abs(y), ir_add(large, large)));
  small = constant_if(is_infinite(y), INFINITY, small);
  Value is_left = below(x, 0);
  return ir_complex(ir_select(is_left, small, large),
                    real_copysign(ir_select(is_left, large, small), y));
}

// ---- Hyperbolic and circular functions

Value complex_sinh(Value z) {
  Value x = ir_real(z), y = ir_imag(z);
  return ir_complex(zero_or_product(real_sinh(x), ir_cos(y)),
                    zero_or_product(ir_sin(y), real_cosh(x)));
}

Value complex_cosh(Value z) {
  Value x = ir_real(z), y = ir_imag(z);
  Value imag = constant_if(ir_or(equals(x, 0), equals(y, 0)), 0, ir_mul(real_sinh(x), ir_sin(y)));
  return ir_complex(ir_mul(real_cosh(x), ir_cos(y)), imag);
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

Value complex_logistic(Value z) { return ir_reciprocal(shifted(ir_exp(ir_neg(z)), 1)); }

// ---- Their inverses

// With m = sqrt(1 - z) and p = sqrt(1 + z), asin z = atan(x / Re(m p)) + i asinh(Im(conj(m) p)).
// An infinite z has the angle of its direction.
Value complex_asin(Value z) {
  Value m = complex_sqrt(shifted(ir_neg(z), 1)), p = complex_sqrt(shifted(z, 1));
  Value x = ir_real(z), y = ir_imag(z), is_far = ir_or(is_infinite(x), is_infinite(y));
  Value leg = ir_sub(ir_mul(ir_real(m), ir_real(p)), ir_mul(ir_imag(m), ir_imag(p)));
  Value height = ir_sub(ir_mul(ir_real(m), ir_imag(p)), ir_mul(ir_imag(m), ir_real(p)));
  return ir_complex(ir_atan2(x, ir_select(is_far, ir_abs(y), leg)),
                    real_copysign(constant_if(is_far, INFINITY, real_asinh(height)), y));
}

// acos z = 2 atan(Re m / Re p) - i Im(asin z)
Value complex_acos(Value z) {
  Value m = complex_sqrt(shifted(ir_neg(z), 1)), p = complex_sqrt(shifted(z, 1));
  Value x = ir_real(z), y = ir_imag(z), half = ir_atan2(ir_real(m), ir_real(p));
  Value angle = ir_select(is_infinite(y), ir_atan2(ir_abs(y), x), ir_add(half, half));
  return ir_complex(angle, ir_neg(ir_imag(complex_asin(z))));
}

Value complex_acosh(Value z) {
  Value w = complex_acos(z);
  return ir_complex(ir_abs(ir_imag(w)), real_copysign(ir_real(w), ir_imag(z)));
}

// log1p(4x / ((1 - x)^2 + y^2)) / 4 + i atan2(2y, 1 - x^2 - y^2) / 2, for x >= 0
Value complex_atanh(Value z) {
  Value x = ir_abs(ir_real(z)), y = ir_imag(z), gap = one_minus(x);
  Value ratio = ir_div(x, ir_scale(ir_add(ir_square(gap), ir_square(y)), 0.25));
  Value angle = ir_atan2(ir_add(y, y), ir_sub(ir_mul(gap, ir_offset(x, 1)), ir_square(y)));
  Value real = constant_if(ir_or(is_infinite(x), is_infinite(y)), 0, ir_log1p(ratio));
  angle = ir_select(is_infinite(y), real_copysign(ir_like(y, M_PI), y), angle);
  return ir_complex(real_copysign(ir_scale(real, 0.25), ir_real(z)), ir_scale(angle, 0.5));
}

Value complex_asinh(Value z) { return over_i(complex_asin(times_i(z))); }
Value complex_atan(Value z) { return over_i(complex_atanh(times_i(z))); }
