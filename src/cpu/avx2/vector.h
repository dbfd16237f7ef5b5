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
  x += _mm256_permute2f128_ps(x, x, 1);
  x += _mm256_permute_ps(x, 0x4E);
  return x[0] + x[1];
}

INLINE float largest_lane(Vector x) {
  x = at_least(x, _mm256_permute2f128_ps(x, x, 1));
  x = at_least(x, _mm256_permute_ps(x, 0x4E));
  return x[0] > x[1] ? x[0] : x[1];
}
