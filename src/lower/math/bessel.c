// Bessel functions of orders 0 and 1, and Airy's function. Each is a series near 0, and far from it
// is its asymptotic form times a fitted correction.
#include "lower/math/fit.h"
#include "lower/math/special.h"

static Value times_power(Value y, Value x, int n) { return n ? ir_mul(y, x) : y; }

// P cos(phase) - Q sin(phase) / x, with P and Q fitted in 1 / x^2
static Value wave(const Fit *p, const Fit *q, Value x, Value cosine, Value sine) {
  Value u = ir_reciprocal(ir_square(x));
  return ir_sub(ir_mul(fitted(p, u), cosine), ir_mul(ir_div(fitted(q, u), x), sine));
}

// ---- J and Y

// Beyond 5, J is a wave of height sqrt(2 / (pi x)), and Y is the same a quarter turn behind.
static Value far_wave(Value x, int n, bool behind) {
  Value phase = ir_offset(x, -(2 * n + 1) * M_PI_4), cosine = ir_cos(phase), sine = ir_sin(phase);
  Value y = wave(n ? &FIT_P1_FAR : &FIT_P0_FAR, n ? &FIT_Q1_FAR : &FIT_Q0_FAR, x,
                 behind ? sine : cosine, behind ? ir_neg(cosine) : sine);
  return ir_mul(y, ir_sqrt(ir_div(ir_like(x, M_2_PI), x)));
}

static Value near_j(Value x, int n) {
  return times_power(fitted(n ? &FIT_J1_NEAR : &FIT_J0_NEAR, ir_square(x)), x, n);
}

Value bessel_j(Value x, int n) {
  Value a = ir_abs(x), y = ir_select(above(a, 5), far_wave(a, n, false), near_j(a, n));
  return n ? negated_if(below(x, 0), y) : y;
}

// Near 0, Y = 2/pi (log(x) J - n / x) + x^n fit(x^2).
Value bessel_y(Value x, int n) {
  Value singular = ir_mul(ir_log(x), near_j(x, n));
  if (n) singular = ir_sub(singular, ir_reciprocal(x));
  Value rest = times_power(fitted(n ? &FIT_Y1_NEAR : &FIT_Y0_NEAR, ir_square(x)), x, n);
  Value y = ir_select(above(x, 5), far_wave(x, n, true), ir_add(ir_scale(singular, M_2_PI), rest));
  return constant_if(equals(x, 0), -INFINITY, y);
}

// ---- I and K

// (x/2)^n times the sum of (x/2)^2k / (k! (k + n)!), for |x| <= 8
static Value near_i(Value x, int n) {
  enum { MOST = 23 };
  int count = ir_dtype(x) == HLOW_FLOAT64 ? MOST : 16;
  double coefficients[MOST], term = 1;
  for (int k = 0; k < count; k++, term /= k * (k + n)) coefficients[count - 1 - k] = term;
  Value half = ir_scale(x, 0.5);
  return times_power(ir_polynomial(ir_square(half), coefficients, count), half, n);
}

// exp(-|x|) I(x) = fit(1 / |x|) / sqrt(|x|)
static Value far_i_scaled(Value x, int n) {
  Value a = ir_abs(x);
  Value y = ir_div(fitted(n ? &FIT_I1_FAR : &FIT_I0_FAR, ir_reciprocal(a)), ir_sqrt(a));
  return n ? real_copysign(y, x) : y;
}

Value bessel_i(Value x, int n) {
  Value a = ir_abs(x);
  return ir_select(above(a, 8), ir_mul(ir_exp(a), far_i_scaled(x, n)), near_i(x, n));
}

Value bessel_i_scaled(Value x, int n) {
  Value a = ir_abs(x);
  return ir_select(above(a, 8), far_i_scaled(x, n), ir_mul(ir_exp(ir_neg(a)), near_i(x, n)));
}

// fit(x^2) / x^n - (-1)^n log(x / 2) I(x), for x <= 2
static Value near_k(Value x, int n) {
  Value rest = fitted(n ? &FIT_K1_NEAR : &FIT_K0_NEAR, ir_square(x));
  Value singular = ir_mul(ir_log(ir_scale(x, 0.5)), near_i(x, n));
  return constant_if(equals(x, 0), INFINITY,
                     n ? ir_add(ir_div(rest, x), singular) : ir_sub(rest, singular));
}

// exp(x) K(x) = fit(1 / x) / sqrt(x)
static Value far_k_scaled(Value x, int n) {
  return ir_div(fitted(n ? &FIT_K1_FAR : &FIT_K0_FAR, ir_reciprocal(x)), ir_sqrt(x));
}

Value bessel_k(Value x, int n) {
  return ir_select(above(x, 2), ir_mul(ir_exp(ir_neg(x)), far_k_scaled(x, n)), near_k(x, n));
}

Value bessel_k_scaled(Value x, int n) {
  return ir_select(above(x, 2), far_k_scaled(x, n), ir_mul(ir_exp(x), near_k(x, n)));
}

// ---- Airy

// With zeta = 2/3 |x|^(3/2), Ai |x|^(1/4) decays as exp(-zeta) on the right, and on the left is a
// wave of height 1 / sqrt(pi) and phase zeta - pi/4, which is taken as PyTorch rounds it.
Value special_airy_ai(Value x) {
  Value a = ir_abs(x), root = ir_sqrt(a);
  Value zeta = ir_div(ir_mul(ir_add(a, a), root), ir_like(x, 3)), ahead = ir_offset(zeta, M_PI_4);
  Value right = ir_mul(ir_exp(ir_neg(zeta)), fitted(&FIT_AIRY_DECAY, ir_reciprocal(zeta)));
  Value left = wave(&FIT_AIRY_P, &FIT_AIRY_Q, zeta, ir_sin(ahead), ir_neg(ir_cos(ahead)));
  Value far = ir_div(ir_select(above(x, 0), right, ir_scale(left, M_2_SQRTPI / 2)), ir_sqrt(root));
  Value y = ir_select(ir_or(below(x, -4), above(x, 2)), far, fitted(&FIT_AIRY_NEAR, x));
  return constant_if(is_infinite(x), NAN, y);
}
