// The input and output transforms of Winograd's F(4x4, 3x3), on a vector of channels at a time.
// Each is a one-dimensional transform down the columns and then along the lines. The points are in
// the order 0, a, -a, b, -b, infinity.
#pragma once

#include "cpu/loops/tile.h"

enum { IN = WINOGRAD_INPUTS, OUT = WINOGRAD_OUTPUTS };

// Point p weighs the inputs by the coefficients of the product of (t - q) over the other finite q.
INLINE void to_points(const Vector x[IN], Vector y[IN]) {
  const float a = WINOGRAD_NEAR, b = WINOGRAD_FAR;
  Vector even_a = x[4] - b * b * x[2], odd_a = x[3] - b * b * x[1];
  Vector even_b = x[4] - a * a * x[2], odd_b = x[3] - a * a * x[1];
  y[0] = x[4] - (a * a + b * b) * x[2] + a * a * b * b * x[0];
  y[1] = even_a + a * odd_a;
  y[2] = even_a - a * odd_a;
  y[3] = even_b + b * odd_b;
  y[4] = even_b - b * odd_b;
  y[5] = x[5] - (a * a + b * b) * x[3] + a * a * b * b * x[1];
}

// Output i is the sum of p^i x[p].
INLINE void from_points(const Vector x[IN], Vector y[OUT]) {
  const float a = WINOGRAD_NEAR, b = WINOGRAD_FAR;
  Vector even_a = x[1] + x[2], odd_a = x[1] - x[2];
  Vector even_b = x[3] + x[4], odd_b = x[3] - x[4];
  y[0] = x[0] + even_a + even_b;
  y[1] = a * odd_a + b * odd_b;
  y[2] = a * a * even_a + b * b * even_b;
  y[3] = x[5] + a * a * a * odd_a + b * b * b * odd_b;
}

INLINE void transform_patch(const float *const *pixels, int64_t channel, int64_t count, float *out,
                            int64_t stride) {
  Vector columns[IN][IN], x[IN], y[IN];
  for (int j = 0; j < IN; j++) {
    UNROLLED for (int i = 0; i < IN; i++) x[i] = load_some(pixels[i * IN + j] + channel, count);
    to_points(x, columns[j]);
  }
  for (int i = 0; i < IN; i++) {
    UNROLLED for (int j = 0; j < IN; j++) x[j] = columns[j][i];
    to_points(x, y);
    UNROLLED for (int j = 0; j < IN; j++) {
      store_some(out + (i * IN + j) * stride + channel, y[j], count);
    }
  }
}

TARGET static void winograd_input(const float *const *pixels, int64_t channels, float *out,
                                  int64_t stride) {
  int64_t c = 0;
  for (; c + LANES <= channels; c += LANES) transform_patch(pixels, c, LANES, out, stride);
  if (c < channels) transform_patch(pixels, c, channels - c, out, stride);
}

TARGET static bool winograd_output(const float *points, int64_t stride, const Target *out,
                                   int64_t height, int64_t width, int64_t line_stride) {
  Vector columns[TILE_VECTORS][IN][OUT], x[IN], y[OUT];
  for (int64_t v = 0; v < TILE_VECTORS; v++) {
    for (int j = 0; j < IN; j++) {
      UNROLLED for (int i = 0; i < IN; i++) x[i] = load(points + (i * IN + j) * stride + v * LANES);
      from_points(x, columns[v][j]);
    }
  }
  Vector total = splat(0);
  for (int64_t i = 0; i < height; i++) {
    TileRow tile[OUT];
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
      UNROLLED for (int j = 0; j < IN; j++) x[j] = columns[v][j][i];
      from_points(x, y);
      UNROLLED for (int j = 0; j < OUT; j++) tile[j][v] = y[j];
      total += (y[0] + y[1]) + (y[2] + y[3]);
    }
    if (width == OUT) {
      finish_tile(tile, OUT, out, out->offset + i * line_stride, false);
    } else {
      write_rows(tile, width, out, out->offset + i * line_stride, false);
    }
  }
  return sum_of_lanes(total * splat(0)) == 0;
}
