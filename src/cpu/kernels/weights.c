// Puts weights in the order in which the micro-kernel reads them.
#include <stdlib.h>
#include <string.h>

#include "cpu/kernels/kernels.h"

enum { FEATURE, Y, X, CHANNEL };

typedef struct {
  const Isa *isa;
  const PackSpec *spec;
  const float *weights;
  float *out;
} Plan;

static int64_t group_panels(const PackSpec *s) {
  return ceil_div(s->sizes[FEATURE] / s->groups, PANEL);
}

// The floats in a panel.
static int64_t panel_size(const PackSpec *s) {
  return (s->winograd ? WINOGRAD_POINTS : s->sizes[Y] * s->sizes[X]) * s->sizes[CHANNEL] * PANEL;
}

// PyTorch keeps a window's taps side by side, and the backward pass reads them in reverse.
static bool has_adjacent_taps(const PackSpec *s) {
  return s->sizes[X] > 1 && llabs(s->strides[X]) == 1 &&
         (s->sizes[Y] == 1 || s->strides[Y] == s->sizes[X] * s->strides[X]);
}

// Packs `count` channels of a panel, as [taps, count, PANEL].
static void pack_channels(const Plan *plan, int64_t panel, int64_t channel, int64_t count,
                          float *out) {
  const PackSpec *s = plan->spec;
  int64_t features = s->sizes[FEATURE] / s->groups, first = panel % group_panels(s) * PANEL;
  int64_t columns = smaller(PANEL, features - first), taps = s->sizes[Y] * s->sizes[X];
  const float *source = plan->weights + s->offset + channel * s->strides[CHANNEL] +
                        (panel / group_panels(s) * features + first) * s->strides[FEATURE];
  if (columns == PANEL && has_adjacent_taps(s)) {
    int64_t lowest = s->strides[X] < 0 ? taps - 1 : 0;
    for (int64_t c = 0; c < count; c++)
      plan->isa->transpose(source + c * s->strides[CHANNEL] - lowest, s->strides[FEATURE], PANEL,
                           taps, out + (lowest * count + c) * PANEL, s->strides[X] * count * PANEL);
    return;
  }
  for (int64_t tap = 0; tap < taps; tap++)
    plan->isa->pack(source + tap / s->sizes[X] * s->strides[Y] + tap % s->sizes[X] * s->strides[X],
                    s->strides[CHANNEL], s->strides[FEATURE], count, columns,
                    out + tap * count * PANEL);
}

// ---- For Winograd's algorithm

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
static void transform_channel(const Plan *plan, int64_t panel, int64_t channel, float *out,
                              int64_t stride) {
  enum { N = WINOGRAD_INPUTS };
  float packed[3 * 3 * PANEL];
  double taps[3 * 3 * PANEL], half[N * 3 * PANEL], points[N * N * PANEL];
  pack_channels(plan, panel, channel, 1, packed);
  for (int i = 0; i < 3 * 3 * PANEL; i++) taps[i] = packed[i];
  for (int64_t x = 0; x < 3; x++)
    to_points(taps + x * PANEL, 3L * PANEL, half + x * PANEL, 3L * PANEL);
  for (int64_t y = 0; y < N; y++)
    to_points(half + y * 3 * PANEL, PANEL, points + y * N * PANEL, PANEL);
  for (int64_t p = 0; p < WINOGRAD_POINTS; p++)
    for (int c = 0; c < PANEL; c++) out[p * stride + c] = (float)points[p * PANEL + c];
}

// ---- Whole weights

static void pack_panel(const void *context, int64_t panel) {
  const Plan *plan = context;
  int64_t channels = plan->spec->sizes[CHANNEL];
  float *out = plan->out + panel * panel_size(plan->spec);
  if (!plan->spec->winograd) pack_channels(plan, panel, 0, channels, out);
  for (int64_t channel = 0; plan->spec->winograd && channel < channels; channel++)
    transform_channel(plan, panel, channel, out + channel * PANEL, channels * PANEL);
}

void pack_weights(const Isa *isa, const PackSpec *spec, const float *weights, float *out) {
  for (int64_t panel = 0; panel < spec->groups * group_panels(spec); panel++)
    pack_panel(&(Plan){isa, spec, weights, out}, panel);
}

bool kernel_pack(const Machine *machine, const PackSpec *spec, const float *weights, float *out) {
  return parallel_each(&machine->pool, spec->groups * group_panels(spec), panel_size(spec),
                       pack_panel, &(Plan){machine->isa, spec, weights, out});
}

// `size` is a constant.
static inline void pack_elements(const PackSpec *s, const char *weights, int64_t size, char *out) {
  for (int64_t first = 0; first < s->sizes[FEATURE]; first += PANEL) {
    int64_t columns = smaller(PANEL, s->sizes[FEATURE] - first);
    for (int64_t k = 0; k < s->sizes[CHANNEL]; k++, out += PANEL * size) {
      int64_t at = s->offset + first * s->strides[FEATURE] + k * s->strides[CHANNEL];
      memset(out, 0, (size_t)(PANEL * size));
      for (int64_t c = 0; c < columns; c++)
        memcpy(out + c * size, weights + (at + c * s->strides[FEATURE]) * size, (size_t)size);
    }
  }
}

void pack_narrow_weights(const PackSpec *spec, Elements weights, void *out) {
  if (weights.format == FORMAT_INT8)
    pack_elements(spec, weights.data, 1, out);
  else
    pack_elements(spec, weights.data, 2, out);
}
