// Convolution of one panel of channels, depthwise or in narrow groups, which has been copied out
// with its padding.
#pragma once

#include "target/cpu/loops/tile.h"

// With one weight, that many outputs fill AVX2's registers. Groups need some to spare.
enum { MOST_SLIDING = 7 };

// For each lane of vector v of a pixel, channel `member` of that lane's group.
INLINE Vector member_lanes(const float *pixel, int v, int group, int member) {
  if (group == 1) return load(pixel + v * LANES);
  if (group >= LANES) return splat(pixel[v * LANES / group * group + member]);
  Vector x = load(pixel + v * LANES), y = {0};
  EACH(LANES) y[i] = x[i / group * group + member];
  return y;
}

// The first three are constants, so that one pointer finds a tap's pixel for every output.
INLINE void slide_tile(int count, int stride, int group, const Slide *s, const float *pixels,
                       int64_t offset) {
  TileRow tile[MOST_SLIDING];
  FOR_TILE(count) tile[r][v] = splat(0);
  const float *weights = s->weights;
  for (int64_t tap = 0; tap < s->taps; tap++) {
    const float *x = pixels + s->offsets[tap];
    UNROLLED for (int member = 0; member < group; member++, weights += PANEL) {
      OPAQUE(x);
      UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
        Vector weight = load(weights + v * LANES);
        EACH(count) {
          Vector term = member_lanes(x + i * stride * PANEL, v, group, member);
          tile[i][v] = multiply_add(term, weight, tile[i][v]);
        }
      }
    }
  }
  finish_tile(tile, count, &s->out, offset, false);
}

INLINE void slide_line(int stride, int group, const Slide *s, const float *pixels, int64_t offset) {
  for (int64_t left = s->outputs, count; left; left -= count) {
    bool longest = group == 1 && left >= MOST_SLIDING && left != MOST_SLIDING + 1;
    count = longest ? MOST_SLIDING : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    // clang-format off
    switch (count) {
      case MOST_SLIDING: slide_tile(MOST_SLIDING, stride, group, s, pixels, offset); break;
      case 4: slide_tile(4, stride, group, s, pixels, offset); break;
      case 2: slide_tile(2, stride, group, s, pixels, offset); break;
      default: slide_tile(1, stride, group, s, pixels, offset); break;
    }
    // clang-format on
    pixels += count * stride * PANEL;
    offset += count * s->out.row_stride;
  }
}

INLINE void slide_lines(int group, const Slide *s) {
  for (int64_t line = 0; line < s->lines; line++) {
    const float *pixels = s->pixels + line * s->line_stride;
    int64_t offset = s->out.offset + line * s->out_line_stride;
    if (s->stride == 1)
      slide_line(1, group, s, pixels, offset);
    else
      slide_line(2, group, s, pixels, offset);
  }
}

TARGET static void slide(const Slide *s) {
  if (s->group == 1)
    slide_lines(1, s);
  else if (s->group == 4)
    slide_lines(4, s);
  else
    slide_lines(8, s);
}
