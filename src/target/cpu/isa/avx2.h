// What loops/vector.h asks for, in AVX2 and FMA, which F16C always comes with.
#pragma once

#include <immintrin.h>

#include "target/cpu/loops/vector.h"

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
// The instructions give their second operand when either is NaN.
INLINE Vector at_least(Vector x, Vector low) { return _mm256_max_ps(low, x); }
INLINE Vector at_most(Vector x, Vector high) { return _mm256_min_ps(high, x); }
INLINE Vector choose(Bits which, Vector a, Vector b) {
  return _mm256_blendv_ps(b, a, (Vector)which);
}

INLINE Vector load_first(const float *from, int64_t count) {
  return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
}

// AMD's masked store takes as long as a dozen plain ones.
INLINE void store_first(float *to, Vector x, int64_t count) {
  __m128 quad = _mm256_castps256_ps128(x);
  if (count & 4) {
    _mm_storeu_ps(to, quad);
    quad = _mm256_extractf128_ps(x, 1);
  }
  if (count & 2) {
    _mm_storeu_si64(to + (count & 4), (__m128i)quad);
    quad = _mm_movehl_ps(quad, quad);
  }
  if (count & 1) _mm_storeu_si32(to + (count & 6), (__m128i)quad);
}

INLINE Vector load_bfloat16(const void *from) {
  return (Vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16);
}

INLINE Vector load_float16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

INLINE Vector load_int8(const void *from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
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

INLINE Vector load_quads(const float *from, int64_t stride) {
  return _mm256_loadu2_m128(from + stride, from);
}

INLINE Vector zip_low(Vector a, Vector b) { return _mm256_unpacklo_ps(a, b); }
INLINE Vector zip_high(Vector a, Vector b) { return _mm256_unpackhi_ps(a, b); }
