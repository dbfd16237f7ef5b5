// The exponential and the activations. Each is a long chain of dependent steps, so it works in
// place on `n` vectors at once, step by step, which keeps the processor's pipelines full.
#pragma once

#include "cpu/loops/vector.h"

enum { MAX_CHAINS = TILE_HEIGHT };  // The most that `n` may be. It is a constant.

// Horner's rule, with the highest power's coefficient first.
INLINE void polynomial(Vector *x, int n, const float *coefficients, int count) {
  Vector y[MAX_CHAINS];
  EACH(n) y[i] = splat(coefficients[0]);
  UNROLLED for (int c = 1; c < count; c++) {
    EACH(n) y[i] = multiply_add(y[i], x[i], splat(coefficients[c]));
  }
  EACH(n) x[i] = y[i];
}

// exp(x) for x <= 0, as 2^k exp(r). Results below the normal range are 0.
INLINE void exp_of_negative(Vector *x, int n) {
  // A minimax fit on |r| <= log(2) / 2, with a relative error of 1e-7.
  static const float fit[] = {0.00829031286f, 0.0418979319f, 0.166676362f,
                              0.499991495f,   0.999999707f,  1};
  // Adding this rounds to an integer, and leaves the biased exponent of 2^k in the lowest bits.
  const Vector rounder = splat(0x1.8p23f + 127);
  Vector biased[MAX_CHAINS];
  EACH(n) x[i] = at_least(x[i], splat(-88));
  EACH(n) biased[i] = multiply_add(x[i], splat(1.44269504f), rounder);
  EACH(n) x[i] = multiply_add(biased[i] - rounder, splat(-0.693359375f), x[i]);
  EACH(n)
  x[i] = multiply_add(biased[i] - rounder, splat(2.12194440e-4f), x[i]);  // The rest of log 2.
  polynomial(x, n, fit, 6);
  EACH(n) x[i] *= (Vector)((Bits)biased[i] << 23);
}

// x sigmoid(z), where z has the sign of x.
INLINE void times_sigmoid(Vector *x, const Vector *z, int n) {
  Vector e[MAX_CHAINS];
  EACH(n) e[i] = -magnitude(z[i]);
  exp_of_negative(e, n);
  EACH(n) x[i] *= by_sign(x[i], splat(1), e[i]) / (splat(1) + e[i]);
}

// x P(X <= x), for a standard normal X.
INLINE void gelu(Vector *x, int n) {
  // A minimax fit of log P(X > t) on [0, 6], with an error of 2.5e-7. It falls steadily after that.
  static const float fit[] = {-8.53722143e-09f, 2.87416485e-07f,  -4.1160914e-06f, 3.13802304e-05f,
                              -0.000113843924f, -0.000180721574f, 0.00505997549f,  -0.0365369607f,
                              -0.318235807f,    -0.797895149f,    -0.693146931f};
  Vector tail[MAX_CHAINS];
  EACH(n) tail[i] = magnitude(x[i]);
  polynomial(tail, n, fit, 11);
  exp_of_negative(tail, n);
  EACH(n) x[i] *= by_sign(x[i], splat(1) - tail[i], tail[i]);
}

// x (1 + tanh(u)) / 2 = x sigmoid(2u), for u = sqrt(2 / pi) (x + 0.044715 x^3).
INLINE void gelu_tanh(Vector *x, int n) {
  Vector z[MAX_CHAINS];
  EACH(n) z[i] = x[i] * multiply_add(x[i] * x[i], splat(0.0713548163f), splat(1.59576912f));
  times_sigmoid(x, z, n);
}
