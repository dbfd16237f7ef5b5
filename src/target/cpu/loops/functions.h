// The exponential and the activations. Each is a long chain of dependent steps, so it works in
// place on `n` vectors at once, step by step, which keeps the processor's pipelines full.
#pragma once

#include "target/cpu/loops/vector.h"

enum { MAX_CHAINS = 6 };  // The most that `n` may be. It is a constant.

// Horner's rule, with the highest power's coefficient first.
INLINE void polynomial(Vector *x, int n, const float *coefficients, int count) {
  Vector y[MAX_CHAINS];
  EACH(n) y[i] = splat(coefficients[0]);
  UNROLLED for (int c = 1; c < count; c++) {
    EACH(n) y[i] = multiply_add(y[i], x[i], splat(coefficients[c]));
  }
  EACH(n) x[i] = y[i];
}

#define LOG_2 0.6931471805599453
#define LOG2_E 1.4426950408889634

// A minimax fit of exp(r unit) on |r unit| <= log(2) / 2, with a relative error of 1e-7.
#define EXP_FIT(unit)                                                                            \
  {                                                                                              \
    (float)(0.00829031286 * (unit) * (unit) * (unit) * (unit) * (unit)),                         \
        (float)(0.0418979319 * (unit) * (unit) * (unit) * (unit)),                               \
        (float)(0.166676362 * (unit) * (unit) * (unit)), (float)(0.499991495 * (unit) * (unit)), \
        (float)(0.999999707 * (unit)), 1                                                         \
  }

// Adding this rounds to an integer k, and leaves the biased exponent of 2^k in the lowest bits.
#define ROUNDER splat(0x1.8p23f + 127)
INLINE Vector power_of_two(Vector rounded) { return (Vector)((Bits)rounded << 23); }

// exp(x) 2^lift for x <= 0, as 2^k exp(r). Results below the normal range are 0.
INLINE void exp_of_negative(Vector *x, int n, float lift) {
  static const float fit[] = EXP_FIT(1);
  const Vector rounder = ROUNDER + splat(lift);
  Vector k[MAX_CHAINS];
  EACH(n) x[i] = at_least(x[i], splat(-88 - lift * (float)LOG_2));
  EACH(n) k[i] = multiply_add(x[i], splat((float)LOG2_E), rounder);
  EACH(n) x[i] = multiply_add(k[i] - rounder, splat(-0.693359375f), x[i]);
  EACH(n) x[i] = multiply_add(k[i] - rounder, splat(2.12194440e-4f), x[i]);  // The rest of log 2.
  polynomial(x, n, fit, 6);
  EACH(n) x[i] *= power_of_two(k[i]);
}

// 2^x + `plus`, for x <= 128. It takes fewer steps than exp does. Rounding a large x loses digits,
// but only where an activation is nearly 0 or nearly its argument.
INLINE void exp2_plus(Vector *x, int n, float plus) {
  static const float fit[] = EXP_FIT(LOG_2);
  Vector k[MAX_CHAINS];
  EACH(n) x[i] = at_least(x[i], splat(-127));
  EACH(n) k[i] = x[i] + ROUNDER;
  EACH(n) x[i] -= k[i] - ROUNDER;
  polynomial(x, n, fit, 6);
  EACH(n) x[i] = multiply_add(x[i], power_of_two(k[i]), splat(plus));
}

// x / (1 + 2^z)
INLINE void over_one_plus_exp2(Vector *x, Vector *z, int n) {
  EACH(n) z[i] = at_most(z[i], splat(128));
  exp2_plus(z, n, 1);
  EACH(n) x[i] /= z[i];
}

INLINE void silu(Vector *x, int n) {
  Vector z[MAX_CHAINS];
  EACH(n) z[i] = x[i] * splat((float)-LOG2_E);
  over_one_plus_exp2(x, z, n);
}

INLINE void logistic(Vector *x, int n) {
  Vector z[MAX_CHAINS];
  EACH(n) z[i] = x[i] * splat((float)-LOG2_E);
  EACH(n) x[i] = splat(1);
  over_one_plus_exp2(x, z, n);
}

// x P(X <= x), for a standard normal X.
INLINE void gelu(Vector *x, int n) {
  // A fit of log2 P(X > t), which is closest where the result is largest. It falls steadily.
  static const float fit[] = {-1.22619991e-06f, 1.88872406e-05f, -8.15650506e-05f,
                              -0.000412161519f, 0.00746241025f,  -0.0528117352f,
                              -0.459082237f,    -1.15112628f,    -0.999999073f};
  Vector tail[MAX_CHAINS];
  EACH(n) tail[i] = magnitude(x[i]);
  polynomial(tail, n, fit, sizeof fit / sizeof *fit);
  exp2_plus(tail, n, 0);
  EACH(n) x[i] *= by_sign(x[i], splat(1) - tail[i], tail[i]);
}

// x (1 + tanh(u)) / 2 = x sigmoid(2u), for u = sqrt(2 / pi) (x + 0.044715 x^3).
INLINE void gelu_tanh(Vector *x, int n) {
  const Vector linear = splat((float)(-1.5957691216057308 * LOG2_E)),
               cubic = splat((float)(-0.0713548162726009 * LOG2_E));
  Vector z[MAX_CHAINS];
  EACH(n) z[i] = x[i] * multiply_add(x[i] * x[i], cubic, linear);
  over_one_plus_exp2(x, z, n);
}
