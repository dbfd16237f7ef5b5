// What loops/vector.h asks for, in AVX-512F.
#pragma once

#include <immintrin.h>

#include "target/cpu/loops/vector.h"

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
// The instructions give their second operand when either is NaN.
INLINE Vector at_least(Vector x, Vector low) { return _mm512_max_ps(low, x); }
INLINE Vector at_most(Vector x, Vector high) { return _mm512_min_ps(high, x); }

INLINE Vector choose(Bits which, Vector a, Vector b) {
  return _mm512_mask_blend_ps(_mm512_cmpgt_epi32_mask(_mm512_setzero_si512(), (__m512i)which), b,
                              a);
}

INLINE uint16_t first_bits(int64_t count) { return count > 0 ? (uint16_t)((1u << count) - 1) : 0; }

INLINE Vector load_first(const float *from, int64_t count) {
  return _mm512_maskz_loadu_ps(first_bits(count), from);
}

INLINE void store_first(float *to, Vector x, int64_t count) {
  _mm512_mask_storeu_ps(to, first_bits(count), x);
}

INLINE Vector load_bfloat16(const void *from) {
  return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16);
}

INLINE Vector load_float16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

INLINE Vector load_int8(const void *from) {
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from)));
}

INLINE float sum_of_lanes(Vector x) { return _mm512_reduce_add_ps(x); }
INLINE float largest_lane(Vector x) { return _mm512_reduce_max_ps(x); }

INLINE Vector load_quads(const float *from, int64_t stride) {
  Vector x = _mm512_broadcast_f32x4(_mm_loadu_ps(from));
  x = _mm512_insertf32x4(x, _mm_loadu_ps(from + stride), 1);
  x = _mm512_insertf32x4(x, _mm_loadu_ps(from + 2 * stride), 2);
  return _mm512_insertf32x4(x, _mm_loadu_ps(from + 3 * stride), 3);
}

INLINE Vector zip_low(Vector a, Vector b) { return _mm512_unpacklo_ps(a, b); }
INLINE Vector zip_high(Vector a, Vector b) { return _mm512_unpackhi_ps(a, b); }
