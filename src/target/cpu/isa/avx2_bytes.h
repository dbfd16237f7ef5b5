// What AVX2 and AVX-VNNI share of what loops/levels.h asks for.
#pragma once

#include "target/cpu/isa/avx2.h"
#include "target/cpu/loops/integers.h"

INLINE Bits load_bytes(const void *from) {
  return (Bits)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

INLINE void store_bytes(void *to, Bits x) {
  __m256i quads = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0C080400));
  _mm_storeu_si64(
      to, _mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256(quads, 1)));
}

INLINE Bits load_first_bytes(const void *from, int64_t count) {
  return load_bytes_by_copy(from, count);
}
INLINE void store_first_bytes(void *to, Bits x, int64_t count) {
  store_bytes_by_copy(to, x, count);
}

INLINE Bits choose_words(const void *from, Bits which) {
  return (Bits)_mm256_permutevar_ps(_mm256_broadcast_ps(from), (__m256i)which);
}
