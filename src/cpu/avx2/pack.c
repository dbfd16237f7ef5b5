// Copies part of a strided matrix into a panel.
#include "cpu/avx2/avx2.h"

#ifdef __x86_64__
#include <string.h>

#include "cpu/avx2/vector.h"

// Four k of eight columns, whose k are adjacent in the source.
INLINE void transpose_block(const float *source, int64_t stride, float *panel) {
  Vector x[4];
  UNROLLED for (int c = 0; c < 4; c++) {
    x[c] = _mm256_loadu2_m128(source + (c + 4) * stride, source + c * stride);
  }
  Vector low01 = _mm256_unpacklo_ps(x[0], x[1]), high01 = _mm256_unpackhi_ps(x[0], x[1]);
  Vector low23 = _mm256_unpacklo_ps(x[2], x[3]), high23 = _mm256_unpackhi_ps(x[2], x[3]);
  store(panel, _mm256_shuffle_ps(low01, low23, 0x44));
  store(panel + PANEL, _mm256_shuffle_ps(low01, low23, 0xEE));
  store(panel + 2L * PANEL, _mm256_shuffle_ps(high01, high23, 0x44));
  store(panel + 3L * PANEL, _mm256_shuffle_ps(high01, high23, 0xEE));
}

AVX2 void avx2_pack(const float *source, int64_t k_stride, int64_t column_stride, int64_t count,
                    int64_t columns, float *panel) {
  int64_t k = 0;
  if (column_stride == 1) {
    for (; k < count; k++) {
      store(panel + k * PANEL, load_some(source + k * k_stride, columns));
      store(panel + k * PANEL + LANES, load_some(source + k * k_stride + LANES, columns - LANES));
    }
  } else if (k_stride == 1 && columns == PANEL) {
    for (; k + 4 <= count; k += 4) {
      transpose_block(source + k, column_stride, panel + k * PANEL);
      transpose_block(source + k + LANES * column_stride, column_stride, panel + k * PANEL + LANES);
    }
  }
  for (; k < count; k++) {
    float *to = panel + k * PANEL;
    memset(to, 0, PANEL * sizeof(float));
    for (int64_t c = 0; c < columns; c++)
      memcpy(to + c, source + k * k_stride + c * column_stride, sizeof(float));
  }
}
#endif
