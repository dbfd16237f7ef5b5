// A matrix times a vector, with the matrix read where it lies.
#include "cpu/avx2/avx2.h"

#ifdef __x86_64__
#include "cpu/avx2/tile.h"

enum { SUM_BLOCK = 256 * LANES };  // Sums restart after this many elements, to stay accurate.

// Lane i is the sum of the lanes of x[i].
INLINE Vector sum_each(const Vector x[LANES]) {
  Vector a = _mm256_hadd_ps(_mm256_hadd_ps(x[0], x[1]), _mm256_hadd_ps(x[2], x[3]));
  Vector b = _mm256_hadd_ps(_mm256_hadd_ps(x[4], x[5]), _mm256_hadd_ps(x[6], x[7]));
  return _mm256_permute2f128_ps(a, b, 0x20) + _mm256_permute2f128_ps(a, b, 0x31);
}

INLINE Vector eight_dots(const float *x, const float *const *vectors, int64_t k, int64_t end) {
  Vector sums[LANES] = {0};
  for (; k + LANES <= end; k += LANES)
    EACH(LANES) sums[i] = multiply_add(load(x + k), load(vectors[i] + k), sums[i]);
  if (k < end)
    EACH(LANES) sums[i] += load_some(x + k, end - k) * load_some(vectors[i] + k, end - k);
  return sum_each(sums);
}

AVX2 void avx2_dots(const float *x, const float *vectors, int64_t stride, int64_t count,
                    const Target *out) {
  const float *starts[PANEL];
  for (int c = 0; c < PANEL; c++) starts[c] = c < out->columns ? vectors + c * stride : vectors;
  TileRow row = {0};
  for (int64_t v = 0; v * LANES < out->columns; v++)
    for (int64_t k = 0; k < count; k += SUM_BLOCK)
      row[v] += eight_dots(x, starts + v * LANES, k, count - k < SUM_BLOCK ? count : k + SUM_BLOCK);
  avx2_write_rows(&row, 1, out, out->offset, false);
}
#endif
