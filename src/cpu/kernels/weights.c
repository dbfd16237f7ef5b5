// Puts frozen weights, once, in the order in which the micro-kernel reads them.
#include "cpu/kernels/kernels.h"

enum { FEATURE, Y, X, CHANNEL };

// Packs `count` channels of one tap for the `columns` features that begin at `feature`.
static void pack_tap(const Isa *isa, const Weights *w, int64_t feature, int64_t columns,
                     int64_t tap, int64_t channel, int64_t count, float *out) {
  const float *source = w->data + feature * w->strides[FEATURE] +
                        tap / w->sizes[X] * w->strides[Y] + tap % w->sizes[X] * w->strides[X] +
                        channel * w->strides[CHANNEL];
  isa->pack(source, w->strides[CHANNEL], w->strides[FEATURE], count, columns, out);
}

void pack_weights(const Isa *isa, const Weights *w, int64_t groups, float *out) {
  int64_t features = w->sizes[FEATURE] / groups, channels = w->sizes[CHANNEL];
  for (int64_t group = 0; group < groups; group++) {
    for (int64_t first = 0; first < features; first += PANEL) {
      int64_t columns = smaller(PANEL, features - first);
      for (int64_t tap = 0; tap < w->sizes[Y] * w->sizes[X]; tap++, out += channels * PANEL)
        pack_tap(isa, w, group * features + first, columns, tap, 0, channels, out);
    }
  }
}

// Evaluates the polynomial with three taps as coefficients at each point, and divides by the
// product of the point's distances from the others. Each tap and each point is PANEL numbers.
static void to_points(const double *taps, int64_t tap_stride, double *points,
                      int64_t point_stride) {
  const double a = WINOGRAD_NEAR, b = WINOGRAD_FAR;
  const double at_zero = 1 / (a * a * b * b), at_a = 1 / (2 * a * a * (a * a - b * b)),
               at_b = 1 / (2 * b * b * (b * b - a * a));
  for (int c = 0; c < PANEL; c++) {
    double t0 = taps[c], t1 = taps[tap_stride + c], t2 = taps[2 * tap_stride + c];
    points[c] = t0 * at_zero;
    points[point_stride + c] = (t0 + a * t1 + a * a * t2) * at_a;
    points[2 * point_stride + c] = (t0 - a * t1 + a * a * t2) * at_a;
    points[3 * point_stride + c] = (t0 + b * t1 + b * b * t2) * at_b;
    points[4 * point_stride + c] = (t0 - b * t1 + b * b * t2) * at_b;
    points[5 * point_stride + c] = t2;
  }
}

// One channel of one panel. Point p goes to out + p * stride.
static void transform_channel(const Isa *isa, const Weights *w, int64_t feature, int64_t channel,
                              float *out, int64_t stride) {
  enum { N = WINOGRAD_INPUTS };
  double taps[3 * 3 * PANEL], half[N * 3 * PANEL], points[N * N * PANEL];
  for (int64_t tap = 0; tap < 9; tap++) {
    float packed[PANEL];
    pack_tap(isa, w, feature, smaller(PANEL, w->sizes[FEATURE] - feature), tap, channel, 1, packed);
    for (int c = 0; c < PANEL; c++) taps[tap * PANEL + c] = packed[c];
  }
  for (int64_t x = 0; x < 3; x++)
    to_points(taps + x * PANEL, 3L * PANEL, half + x * PANEL, 3L * PANEL);
  for (int64_t y = 0; y < N; y++)
    to_points(half + y * 3 * PANEL, PANEL, points + y * N * PANEL, PANEL);
  for (int64_t p = 0; p < WINOGRAD_POINTS; p++)
    for (int c = 0; c < PANEL; c++) out[p * stride + c] = (float)points[p * PANEL + c];
}

void pack_winograd(const Isa *isa, const Weights *w, float *out) {
  int64_t channels = w->sizes[CHANNEL], stride = channels * PANEL;
  for (int64_t first = 0; first < w->sizes[FEATURE]; first += PANEL) {
    for (int64_t channel = 0; channel < channels; channel++)
      transform_channel(isa, w, first, channel, out + channel * PANEL, stride);
    out += WINOGRAD_POINTS * stride;
  }
}
