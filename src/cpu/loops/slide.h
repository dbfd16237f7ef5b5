// Depthwise convolution along a line. Neighbouring windows share most of their pixels, so each
// pixel is loaded once and goes to every output that needs it.
#pragma once

#include "cpu/loops/tile.h"

// One vector of SLIDE outputs. `taps` and `stride` are constants.
INLINE void slide_vector(int taps, int stride, const Slide *s, const float *const *pixels,
                         int64_t channel, int64_t count, const float *weights, TileRow *tile,
                         int v) {
  Vector sums[SLIDE] = {0}, weight[MOST_SLIDING_TAPS];
  for (int64_t line = 0; line < s->lines;
       line++, pixels += s->line_stride, weights += taps * PANEL) {
    EACH(taps) weight[i] = load(weights + i * PANEL);
    _Pragma("GCC unroll 32") for (int p = 0; p < (SLIDE - 1) * stride + taps; p++) {
      Vector x = load_some(pixels[p] + channel, count);
      EACH(SLIDE) {
        int tap = p - i * stride;
        if (tap >= 0 && tap < taps) sums[i] = multiply_add(x, weight[tap], sums[i]);
      }
    }
  }
  EACH(SLIDE) tile[i][v] = sums[i];
}

INLINE void slide_panel(int taps, int stride, const Slide *s, const float *const *pixels,
                        const Target *out, TileRow *tile) {
  const float *weights = s->weights + out->column * s->lines * taps;
  for (int v = 0; v * LANES < out->columns; v++) {
    int64_t channel = out->column + v * LANES, count = out->columns - v * LANES;
    if (count >= LANES)
      slide_vector(taps, stride, s, pixels, channel, LANES, weights + v * LANES, tile, v);
    else
      slide_vector(taps, stride, s, pixels, channel, count, weights + v * LANES, tile, v);
  }
}

TARGET static void slide(const Slide *s) {
  TileRow tile[SLIDE] = {0};
  for (int64_t x = 0; x < s->outputs; x += SLIDE) {
    for (int64_t c = 0; c < s->out.columns; c += PANEL) {
      const float *const *pixels = s->pixels + x * s->stride;
      Target out = target_panel(&s->out, c);
      // clang-format off
      switch (s->taps * 10 + s->stride) {
        case 31: slide_panel(3, 1, s, pixels, &out, tile); break;
        case 32: slide_panel(3, 2, s, pixels, &out, tile); break;
        case 51: slide_panel(5, 1, s, pixels, &out, tile); break;
        case 52: slide_panel(5, 2, s, pixels, &out, tile); break;
        default: slide_panel(7, 1, s, pixels, &out, tile); break;
      }
      // clang-format on
      int64_t count = smaller(SLIDE, s->outputs - x), r = 0;
      for (; r + SLIDE / 2 <= count; r += SLIDE / 2)
        finish_tile(tile + r, SLIDE / 2, &out, out.offset + (x + r) * out.row_stride, false);
      write_rows(tile + r, count - r, &out, out.offset + (x + r) * out.row_stride, false);
    }
  }
}
