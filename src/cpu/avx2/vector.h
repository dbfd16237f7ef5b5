// Vectors of eight floats, and the functions that the kernels need of them. Only functions marked
// AVX2 or INLINE may use these, so that the rest of the library runs on any x86-64.
#pragma once

#include <immintrin.h>

#include "cpu/avx2/avx2.h"

#define AVX2 __attribute__((target("avx2,fma")))
#define INLINE AVX2 __attribute__((always_inline)) static inline
// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(32)));
enum { LANES = 8 };

INLINE Vector splat(float x) { return _mm256_set1_ps(x); }
INLINE Vector load(const float *from) { return _mm256_loadu_ps(from); }
INLINE void store(float *to, Vector x) { _mm256_storeu_ps(to, x); }
INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vector magnitude(Vector x) { return _mm256_andnot_ps(splat(-0.0f), x); }
// The instructions give their second operand when either is NaN, so these keep a NaN in x.
INLINE Vector at_least(Vector x, Vector low) { return _mm256_max_ps(low, x); }
INLINE Vector at_most(Vector x, Vector high) { return _mm256_min_ps(high, x); }
INLINE Vector is_nan(Vector x) { return _mm256_cmp_ps(x, x, _CMP_UNORD_Q); }
INLINE Vector by_sign(Vector x, Vector if_positive, Vector if_negative) {
  return _mm256_blendv_ps(if_positive, if_negative, x);
}

// In the next four, `count` is how many lanes are wanted, and may be outside 0 to LANES.
INLINE __m256i first_lanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE Vector keep_some(Vector x, int64_t count, float fill) {
  if (count >= LANES) return x;
  return _mm256_blendv_ps(splat(fill), x, _mm256_castsi256_ps(first_lanes(count)));
}

INLINE Vector load_some(const float *from, int64_t count) {
  if (count >= LANES) return load(from);
  return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_some(float *to, Vector x, int64_t count) {
  if (count >= LANES) {
    store(to, x);
  } else if (count > 0) {
    _mm256_maskstore_ps(to, first_lanes(count), x);
  }
}

INLINE float sum_of_lanes(Vector x) {
  return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}

// Horner's rule, with the highest power's coefficient first.
INLINE Vector polynomial(Vector x, const float *coefficients, int count) {
  Vector y = splat(coefficients[0]);
  UNROLLED for (int i = 1; i < count; i++) y = multiply_add(y, x, splat(coefficients[i]));
  return y;
}

// exp(x) for x <= 0, as 2^n exp(r). Results below the normal range are 0.
INLINE Vector exp_of_negative(Vector x) {
  // A minimax fit on |r| <= log(2) / 2, with a relative error of 1e-7.
  static const float fit[] = {0.00829031286f, 0.0418979319f, 0.166676362f,
                              0.499991495f,   0.999999707f,  1};
  // Adding this rounds to an integer, and leaves the biased exponent of 2^n in the lowest bits.
  const Vector rounder = splat(0x1.8p23f + 127);
  x = at_least(x, splat(-88));
  Vector biased = multiply_add(x, splat(1.44269504f), rounder);
  Vector n = biased - rounder;
  Vector r = multiply_add(n, splat(-0.693359375f), x);  // log(2) in two parts.
  r = multiply_add(n, splat(2.12194440e-4f), r);
  Vector power = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(biased), 23));
  return polynomial(r, fit, 6) * power;
}

INLINE Vector sigmoid(Vector x) {
  Vector e = exp_of_negative(-magnitude(x));
  return by_sign(x, splat(1), e) / (splat(1) + e);
}

// x P(X <= x), for a standard normal X.
INLINE Vector gelu(Vector x) {
  // A minimax fit of log P(X > t) on [0, 6], with an error of 2.5e-7. It falls steadily after that.
  static const float fit[] = {-8.53722143e-09f, 2.87416485e-07f,  -4.1160914e-06f, 3.13802304e-05f,
                              -0.000113843924f, -0.000180721574f, 0.00505997549f,  -0.0365369607f,
                              -0.318235807f,    -0.797895149f,    -0.693146931f};
  Vector tail = exp_of_negative(polynomial(magnitude(x), fit, 11));
  return x * by_sign(x, splat(1) - tail, tail);
}

// x (1 + tanh(u)) / 2 = x sigmoid(2u), for u = sqrt(2 / pi) (x + 0.044715 x^3).
INLINE Vector gelu_tanh(Vector x) {
  return x * sigmoid(x * multiply_add(x * x, splat(0.0713548163f), splat(1.59576912f)));
}
