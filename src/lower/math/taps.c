// The filters of interpolation, as tables of taps.
#include "lower/math/taps.h"

#include <math.h>

#include "ir/nn.h"

enum { MAX_TAPS = 1 << 24 };

static const double PI = 3.14159265358979323846;

static double round_to(DType dtype, double x) {
  double element;
  float_store(dtype, x, &element);
  return float_load(dtype, &element);
}

static double rounded(const Resize *r, double x) { return round_to(r->coordinates, x); }

// The distance between neighbouring outputs, in inputs.
static double step_of(const Resize *r) {
  double inputs = (double)r->inputs, outputs = (double)r->outputs;
  if (r->align_corners) return outputs > 1 ? rounded(r, (inputs - 1) / (outputs - 1)) : 0;
  return rounded(r, r->scale > 0 ? 1 / r->scale : inputs / outputs);
}

static int32_t inside(const Resize *r, double position) {
  return (int32_t)fmin(fmax(position, 0), (double)r->inputs - 1);
}

// ---- Filters. Each fills in the taps of output i.

// PyTorch floors in float32 whatever the dtype.
static void nearest(const Resize *r, double i, int32_t *index, double *weight) {
  double centre = r->filter == FILTER_NEAREST_EXACT ? i + 0.5 : i;
  index[0] = inside(r, floorf((float)(centre * step_of(r))));
  weight[0] = 1;
}

// Where the centre of output i lies among the inputs' centres. Only eager's cubic kernel finds it
// with a fused multiply-add.
static double source(const Resize *r, double i) {
  double shift = r->align_corners ? 0 : 0.5;
  if (r->filter == FILTER_CUBIC) return rounded(r, fma(step_of(r), i + shift, -shift));
  return rounded(r, rounded(r, step_of(r) * (i + shift)) - shift);
}

static void linear(const Resize *r, double i, int32_t *index, double *weight) {
  bool copies = r->inputs == r->outputs;
  double position = copies ? i : fmax(source(r, i), 0);
  index[0] = inside(r, floor(position));
  index[1] = inside(r, index[0] + !copies);
  weight[1] = round_to(r->weights, fmin(position - index[0], 1));
  weight[0] = 1 - weight[1];
}

// Keys' cubic convolution kernel, whose slope at distance 1 is `a`.
static double keys(double distance, double a) {
  double x = fabs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

static void cubic(const Resize *r, double i, int32_t *index, double *weight) {
  double position = source(r, i), left = fmin(floor(position), (double)r->inputs - 1);
  for (int k = 0; k < 4; k++) {
    index[k] = inside(r, left + k - 1);
    weight[k] = keys(k - 1 - fmin(position - left, 1), -0.75);
  }
}

static double sinc(double x) { return x == 0 ? 1 : sin(PI * x) / (PI * x); }

static double smooth_kernel(Filter filter, double x) {
  if (filter == FILTER_SMOOTH_LINEAR) return fmax(1 - fabs(x), 0);
  if (filter == FILTER_SMOOTH_CUBIC) return keys(x, -0.5);
  return fabs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
}

// How far an antialiased filter reaches to each side, in inputs.
static double support(const Resize *r) {
  return rounded(r, (r->filter - FILTER_SMOOTH_LINEAR + 1) * fmax(step_of(r), 1));
}

static double width_of(const Resize *r) {
  if (r->filter <= FILTER_NEAREST_EXACT) return 1;
  if (r->filter == FILTER_LINEAR || r->filter == FILTER_AREA_GROWING) return 2;
  if (r->filter == FILTER_CUBIC) return 4;
  double span = r->filter == FILTER_AREA ? step_of(r) : 2 * support(r);
  return fmin(ceil(span) + 1, (double)r->inputs);
}

// The kernel is cut off at the image's edges, and what is left is scaled to sum to 1.
static void smooth(const Resize *r, double i, int32_t *index, double *weight) {
  double centre = rounded(r, step_of(r) * (i + 0.5)), shrink = rounded(r, 1 / fmax(step_of(r), 1));
  double first = fmax(floor(rounded(r, centre - support(r)) + 0.5), 0);
  double end = fmin(floor(rounded(r, centre + support(r)) + 0.5), (double)r->inputs);
  int count = (int)fmax(fmin(end - first, width_of(r)), 0);
  double total = 0;
  for (int k = 0; k < count; k++) {
    index[k] = inside(r, first + k);
    total += weight[k] = smooth_kernel(r->filter, (index[k] - centre + 0.5) * shrink);
  }
  for (int k = 0; k < count && total != 0; k++) weight[k] /= total;
}

// Each input counts by how much of it the output covers. OpenCV leaves slivers out.
static void area(const Resize *r, double i, int32_t *index, double *weight) {
  double start = i * step_of(r), end = fmin(start + step_of(r), (double)r->inputs);
  for (int k = 0; k < width_of(r); k++) {
    double left = floor(start) + k, covered = fmin(end, left + 1) - fmax(start, left);
    if (!(covered > 1e-3)) continue;
    index[k] = inside(r, left);
    weight[k] = covered / (end - start);
  }
}

// The second tap takes the fractional part of how far the output reaches beyond the first.
static void area_growing(const Resize *r, double i, int32_t *index, double *weight) {
  double scale = r->scale > 0 ? r->scale : (double)r->outputs / (double)r->inputs;
  index[0] = inside(r, floor(i * (1 / scale)));
  index[1] = inside(r, index[0] + 1);
  double beyond = (float)(i + 1 - (index[0] + 1) * scale);
  weight[1] = beyond > 0 && index[1] > index[0] ? beyond - floor(beyond) : 0;
  weight[0] = 1 - weight[1];
}

// ---- Tables

Taps taps_for(Builder *b, const Resize *r) {
  static void (*const fill[])(const Resize *, double, int32_t *, double *) = {
      [FILTER_NEAREST] = nearest,
      [FILTER_NEAREST_EXACT] = nearest,
      [FILTER_LINEAR] = linear,
      [FILTER_CUBIC] = cubic,
      [FILTER_SMOOTH_LINEAR] = smooth,
      [FILTER_SMOOTH_CUBIC] = smooth,
      [FILTER_LANCZOS] = smooth,
      [FILTER_AREA] = area,
      [FILTER_AREA_GROWING] = area_growing,
  };
  if (r->inputs > INT32_MAX || width_of(r) * (double)r->outputs > MAX_TAPS || !isfinite(step_of(r)))
    ir_fail(b, HLOW_UNSUPPORTED, "resizing from %jd to %jd elements needs too large a table",
            (intmax_t)r->inputs, (intmax_t)r->outputs);
  if (b->status) return (Taps){0};
  int outputs = (int)r->outputs, width = (int)width_of(r), count = outputs * width;
  Taps t = {outputs, width, NEW_ARRAY(b->arena, int32_t, count),
            NEW_ARRAY(b->arena, double, count)};
  for (int n = 0; n < count; n++) t.index[n] = -1;
  for (int i = 0; i < outputs; i++)
    fill[r->filter](r, i, t.index + i * width, t.weight + i * width);
  for (int n = 0; n < count; n++) t.weight[n] = round_to(r->weights, t.weight[n]);
  return t;
}

int taps_to_fixed_point(Taps *t) {
  int count = t->outputs * t->width, bits = 0;
  // Taps that an edge has pushed onto one pixel are rounded as one.
  for (int n = 1; n < count; n++) {
    if (n % t->width == 0 || t->index[n] != t->index[n - 1]) continue;
    t->weight[n] += t->weight[n - 1];
    t->weight[n - 1] = 0;
  }
  double largest = 0;
  for (int n = 0; n < count; n++) largest = fmax(largest, t->weight[n]);
  while (bits < 22 && round(ldexp(largest, bits + 1)) <= INT16_MAX) bits++;
  for (int n = 0; n < count; n++) t->weight[n] = round(ldexp(t->weight[n], bits));
  return bits;
}

// ---- Applying them

static Shape table_shape(const Taps *t) { return SHAPE(size_of(t->outputs), size_of(t->width)); }

static Value index_table(Builder *b, const Taps *t) {
  return ir_constant(b, HLOW_INT32, table_shape(t), t->index);
}

static Value weight_table(Builder *b, const Taps *t, DType dtype) {
  int count = t->outputs * t->width;
  size_t size = hlow_dtype_size(dtype);
  char *data = arena_alloc(b->arena, count, size);
  for (int n = 0; n < count; n++) {
    if (dtype_in(dtype, FLOATS))
      float_store(dtype, t->weight[n], data + n * size);
    else
      int_store(dtype, (int64_t)t->weight[n], data + n * size);
  }
  return ir_constant(b, dtype, table_shape(t), data);
}

TapTables taps_constant(Builder *b, const Taps *t, DType dtype) {
  if (!t->width) return (TapTables){ir_poison(b), ir_poison(b)};
  return (TapTables){index_table(b, t), weight_table(b, t, dtype)};
}

Value taps_apply(Value x, int dim, TapTables t) { return ir_resample(x, dim, t.index, t.weight); }

Value taps_spread(Value y, int dim, TapTables t, Size inputs) {
  Shape shares = shape_join(ir_shape(t.index), shape_drop(ir_shape(y), AXES(dim)));
  Value weight = ir_broadcast_in(t.weight, shares, AXES(0, 1));
  Value zeros = ir_full(y.b, ir_dtype(y), shape_with(ir_shape(y), dim, inputs), 0);
  return ir_scatter(zeros, AXES(dim), &t.index,
                    ir_mul(ir_unsqueeze(ir_move_dim(y, dim, 0), 1), weight), ir_add);
}
