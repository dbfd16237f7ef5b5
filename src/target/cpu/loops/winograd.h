// The transforms of Winograd's F(4x4, 3x3), on a vector of channels at a time.
// Each is a one-dimensional transform down the columns and then along the lines. The points are in
// the order 0, a, -a, b, -b, infinity.
#pragma once

#include "target/cpu/loops/tile.h"

enum { IN = WINOGRAD_INPUTS, OUT = WINOGRAD_OUTPUTS, TAPS = 3 };

// a and b. They lose several times less accuracy than the textbook's 1 and 2, and their small
// powers are exact in float32.
#define NEAR 0.625f
#define FAR 1.5f

INLINE Vector plus(Vector y, float k, Vector x) { return multiply_add(splat(k), x, y); }

// Point p weighs the inputs by the coefficients of the product of (t - q) over the other finite q.
INLINE void to_points(const Vector x[IN], Vector y[IN]) {
  const float a = NEAR, b = FAR;
  Vector even_a = plus(x[4], -b * b, x[2]), odd_a = plus(x[3], -b * b, x[1]);
  Vector even_b = plus(x[4], -a * a, x[2]), odd_b = plus(x[3], -a * a, x[1]);
  y[0] = plus(plus(x[4], -(a * a + b * b), x[2]), a * a * b * b, x[0]);
  y[1] = plus(even_a, a, odd_a);
  y[2] = plus(even_a, -a, odd_a);
  y[3] = plus(even_b, b, odd_b);
  y[4] = plus(even_b, -b, odd_b);
  y[5] = plus(plus(x[5], -(a * a + b * b), x[3]), a * a * b * b, x[1]);
}

// Output i is the sum of p^i x[p].
INLINE void from_points(const Vector x[IN], Vector y[OUT]) {
  const float a = NEAR, b = FAR;
  Vector even_a = x[1] + x[2], odd_a = x[1] - x[2];
  Vector even_b = x[3] + x[4], odd_b = x[3] - x[4];
  y[0] = x[0] + even_a + even_b;
  y[1] = plus(a * odd_a, b, odd_b);
  y[2] = plus(a * a * even_a, b * b, even_b);
  y[3] = plus(plus(x[5], a * a * a, odd_a), b * b * b, odd_b);
}

INLINE Vector total_magnitude(const Vector x[IN]) {
  return (magnitude(x[0]) + magnitude(x[1])) + (magnitude(x[2]) + magnitude(x[3])) +
         (magnitude(x[4]) + magnitude(x[5]));
}

// Whether each of the `wanted` bits is set in some lane.
INLINE bool has_bits(Bits lanes, int32_t wanted) {
  EACH(LANES) wanted &= ~lanes[i];
  return !wanted;
}

// ---- The forward direction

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

TARGET static bool winograd_output(const float *points, int64_t stride, const Destination *out,
                                   int64_t height, int64_t width, int64_t line_stride) {
  Vector columns[TILE_VECTORS][IN][OUT], x[IN], y[OUT], magnitudes = splat(0);
  Vector tiny[TILE_VECTORS];  // A sixteenth of the least result, as judged by one column's points.
  for (int64_t v = 0; v < TILE_VECTORS; v++) {
    Vector own = splat(0);
    for (int j = 0; j < IN; j++) {
      UNROLLED for (int i = 0; i < IN; i++) x[i] = load(points + (i * IN + j) * stride + v * LANES);
      from_points(x, columns[v][j]);
      own += total_magnitude(x);
    }
    magnitudes += own;
    tiny[v] = own * winograd_least_result(1);
  }
  Vector least = splat(winograd_least_result(sum_of_lanes(magnitudes)));
  Bits accurate = {0};                 // A bit for each pixel.
  Bits cancelled[TILE_VECTORS] = {0};  // How many of a column's pixels are tiny.
  int32_t wanted = 0;
  for (int64_t i = 0; i < height; i++) {
    TileRow tile[OUT];
    Bits line = {0};
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
      UNROLLED for (int j = 0; j < IN; j++) x[j] = columns[v][j][i];
      from_points(x, y);
      UNROLLED for (int j = 0; j < OUT; j++) tile[j][v] = y[j];
      UNROLLED for (int j = 0; j < OUT; j++) line |= (magnitude(y[j]) >= least) & (1 << j);
      UNROLLED for (int j = 0; j < OUT; j++) cancelled[v] +=
          (magnitude(y[j]) < tiny[v]) & (j < width);
    }
    accurate = accurate << OUT | line;
    wanted = wanted << OUT | ((1 << width) - 1);
    if (width == OUT) {
      finish_tile(tile, OUT, out, out->offset + i * line_stride, false);
    } else {
      write_rows(tile, width, out, out->offset + i * line_stride, false);
    }
  }
  Bits spoiled = {0};  // By chance, a column of one square in 10,000 has as many.
  EACH(TILE_VECTORS) spoiled |= cancelled[i] >= 4;
  return has_bits(accurate, wanted) && !has_bits(spoiled, 1);
}

// ---- The weights

// The polynomial with three taps as coefficients is evaluated at each point, and divided by the
// product of the point's distances from the others. These are the reciprocals of those products.
#define SQUARE(x) ((double)(x) * (x))
#define AT_ZERO (1 / (SQUARE(NEAR) * SQUARE(FAR)))
#define AT_NEAR (1 / (2 * SQUARE(NEAR) * (SQUARE(NEAR) - SQUARE(FAR))))
#define AT_FAR (1 / (2 * SQUARE(FAR) * (SQUARE(FAR) - SQUARE(NEAR))))

// Each tap and each point is PANEL numbers.
INLINE void evaluate(const double *restrict taps, int64_t tap_stride, double *restrict points,
                     int64_t point_stride) {
  const double a = NEAR, b = FAR;
  for (int c = 0; c < PANEL; c++) {
    double t0 = taps[c], t1 = taps[tap_stride + c], t2 = taps[2 * tap_stride + c];
    points[c] = t0 * AT_ZERO;
    double even_a = t0 * AT_NEAR + t2 * (a * a * AT_NEAR), odd_a = t1 * (a * AT_NEAR);
    double even_b = t0 * AT_FAR + t2 * (b * b * AT_FAR), odd_b = t1 * (b * AT_FAR);
    points[point_stride + c] = even_a + odd_a;
    points[2 * point_stride + c] = even_a - odd_a;
    points[3 * point_stride + c] = even_b + odd_b;
    points[4 * point_stride + c] = even_b - odd_b;
    points[5 * point_stride + c] = t2;
  }
}

TARGET static void winograd_weights(const float *weights, float *out, int64_t stride) {
  double taps[TAPS * TAPS * PANEL], half[IN * TAPS * PANEL], line[IN * PANEL];
  for (int i = 0; i < TAPS * TAPS * PANEL; i++) taps[i] = weights[i];
  EACH(TAPS) evaluate(taps + i * PANEL, TAPS * PANEL, half + i * PANEL, TAPS * PANEL);
  for (int64_t y = 0; y < IN; y++) {
    evaluate(half + y * TAPS * PANEL, PANEL, line, PANEL);
    EACH(IN)
    for (int c = 0; c < PANEL; c++) out[(y * IN + i) * stride + c] = (float)line[i * PANEL + c];
  }
}

// ---- The gradient of the weights, which takes the transposes of two of those transforms

// Point p is the sum of p^i x[i].
INLINE void spread(const Vector x[OUT], Vector y[IN]) {
  const float a = NEAR, b = FAR;
  Vector even_a = plus(x[0], a * a, x[2]), odd_a = plus(x[1], a * a, x[3]);
  Vector even_b = plus(x[0], b * b, x[2]), odd_b = plus(x[1], b * b, x[3]);
  y[0] = x[0];
  y[1] = plus(even_a, a, odd_a);
  y[2] = plus(even_a, -a, odd_a);
  y[3] = plus(even_b, b, odd_b);
  y[4] = plus(even_b, -b, odd_b);
  y[5] = x[3];
}

INLINE void to_taps(const Vector x[IN], Vector y[TAPS]) {
  const float a = NEAR, b = FAR;
  Vector even_a = (x[1] + x[2]) * (float)AT_NEAR, odd_a = (x[1] - x[2]) * (float)AT_NEAR;
  Vector even_b = (x[3] + x[4]) * (float)AT_FAR, odd_b = (x[3] - x[4]) * (float)AT_FAR;
  y[0] = plus(even_a + even_b, (float)AT_ZERO, x[0]);
  y[1] = plus(a * odd_a, b, odd_b);
  y[2] = plus(plus(x[5], a * a, even_a), b * b, even_b);
}

TARGET static void winograd_spread(const float *const *pixels, int64_t features, float *out,
                                   int64_t stride) {
  for (int64_t f = 0; f < features; f += LANES) {
    Vector columns[OUT][IN], x[OUT], y[IN];
    for (int j = 0; j < OUT; j++) {
      EACH(OUT) x[i] = load_some(pixels[i * OUT + j] + f, features - f);
      spread(x, columns[j]);
    }
    for (int line = 0; line < IN; line++) {
      EACH(OUT) x[i] = columns[i][line];
      spread(x, y);
      EACH(IN) store(out + (line * IN + i) * stride + f, y[i]);
    }
  }
}

INLINE void raise_to(float *largest, Vector x) { store(largest, at_least(load(largest), x)); }

TARGET static float winograd_taps(const float *points, int64_t stride, int64_t channels, float *out,
                                  int64_t tap_stride, float *largest_taps, float *by_channel) {
  Vector magnitudes = splat(0), largest[TAPS * TAPS] = {0};
  for (int64_t c = 0; c < channels; c += LANES) {
    Vector columns[IN][TAPS], x[IN], y[TAPS], own = splat(0);
    for (int j = 0; j < IN; j++) {
      EACH(IN) x[i] = load_some(points + (i * IN + j) * stride + c, channels - c);
      to_taps(x, columns[j]);
      own += total_magnitude(x);
    }
    magnitudes += own;
    raise_to(by_channel + TAPS * TAPS * WINOGRAD_SIDE + c, own);
    for (int line = 0; line < TAPS; line++) {
      EACH(IN) x[i] = columns[i][line];
      to_taps(x, y);
      EACH(TAPS) store_some(out + (line * TAPS + i) * tap_stride + c, y[i], channels - c);
      EACH(TAPS) largest[line * TAPS + i] = at_least(largest[line * TAPS + i], magnitude(y[i]));
      EACH(TAPS) raise_to(by_channel + (line * TAPS + i) * WINOGRAD_SIDE + c, magnitude(y[i]));
    }
  }
  EACH(TAPS * TAPS) largest_taps[i] = largest_lane(largest[i]);
  return sum_of_lanes(magnitudes) / (float)ceil_div(channels, PANEL);
}
