// The gradient of a convolution's weights: for each tap, the sum over pixels of the output's
// gradient times the input under that tap.
#include <string.h>

#include "target/cpu/kernels/blocks.h"
#include "target/cpu/kernels/window.h"

// ---- A product, whose right side has a row for each pixel and a column for each tap and channel

typedef struct {
  const WindowSpec *spec;
  const float *input;
} Windows;

static void copy_runs(const float *from, int64_t stride, int64_t count, int64_t length, float *to) {
  for (int64_t k = 0; k < count; k++) {
    if (length == PANEL)  // A constant length is copied without a call.
      memcpy(to + k * PANEL, from + k * stride, PANEL * sizeof(float));
    else
      memcpy(to + k * PANEL, from + k * stride, (size_t)length * sizeof(float));
  }
}

// Copies `length` floats of one tap for `count` pixels, leaving out those in the padding.
static void copy_tap(const WindowSpec *s, const float *channels, int64_t tap, int64_t length,
                     int64_t first, int64_t count, float *to) {
  for (int64_t k = 0, run; k < count; k += run) {
    int64_t x = (first + k) % s->x.output;
    int64_t line = input_line(s, (first + k) / s->x.output, tap / s->x.taps);
    run = smaller(s->x.output - x, count - k);
    Span span = inside_span(&s->x, tap % s->x.taps, (Span){x, x + run});
    if (line < 0 || span.begin == span.end) continue;
    int64_t pixel = line * s->x.input + tap_position(&s->x, span.begin, tap % s->x.taps);
    copy_runs(channels + pixel * s->channels, s->x.stride * s->channels, span.end - span.begin,
              length, to + (k + span.begin - x) * PANEL);
  }
}

static void gather_panel(const Blocked *blocked, const Piece *piece, float *panel) {
  const Windows *windows = blocked->right.data;
  const WindowSpec *s = windows->spec;
  int64_t group_channels = s->channels / s->groups, joined = joined_taps(s);
  int64_t depth = joined * group_channels;
  const float *group = windows->input + piece->matrix % s->groups * group_channels;
  int64_t first = piece->matrix / s->groups * blocked->depth + piece->first;
  memset(panel, 0, (size_t)piece->count * PANEL * sizeof(float));
  for (int64_t c = 0, length; c < piece->columns; c += length) {
    int64_t column = piece->column + c;
    length = smaller(depth - column % depth, piece->columns - c);
    copy_tap(s, group + column % depth, column / depth * joined, length, first, piece->count,
             panel + c);
  }
}

static bool product_gradient(const Machine *machine, const WindowSpec *s, const float *input,
                             const float *gradient, float *out) {
  int64_t features = s->features / s->groups, pixels = output_lines(s) * s->x.output / s->parts;
  ProductSpec product = {
      .batch = s->parts * s->groups,
      .m = features,
      .k = pixels,
      .n = window_lines(s) * s->x.taps * s->channels / s->groups,
      .left = {.batch = {{s->groups, features}, {s->parts, pixels * s->features}},
               .row_stride = 1,
               .column_stride = s->features}};
  Windows windows = {s, input};
  Blocked blocked = blocked_product(&product, gradient, (Elements){&windows}, NULL, out);
  blocked.gather = gather_panel;
  return run_blocked(machine, &blocked);
}

// ---- Depthwise

typedef struct {
  const Isa *isa;
  const WindowSpec *spec;
  const float *input, *gradient;
  float *out;
} Depthwise;

static void add_line(const Depthwise *d, int64_t line, float *sums) {
  const WindowSpec *s = d->spec;
  for (int64_t tap = 0; tap < window_lines(s) * s->x.taps; tap++) {
    int64_t from = input_line(s, line, tap / s->x.taps);
    Span span = inside_span(&s->x, tap % s->x.taps, (Span){0, s->x.output});
    if (from < 0 || span.begin == span.end) continue;
    int64_t pixel = from * s->x.input + tap_position(&s->x, span.begin, tap % s->x.taps);
    Terms terms = {REDUCE_PRODUCTS,
                   d->input + pixel * s->channels,
                   d->gradient + (line * s->x.output + span.begin) * s->channels,
                   s->channels,
                   s->x.stride * s->channels,
                   s->channels};
    d->isa->reduce_columns(terms, span.end - span.begin, sums + tap * s->channels);
  }
}

static void depthwise_part(const void *context, int64_t part) {
  const Depthwise *d = context;
  const WindowSpec *s = d->spec;
  int64_t size = window_lines(s) * s->x.taps * s->channels, lines = output_lines(s);
  float *sums = memset(d->out + part * size, 0, (size_t)size * sizeof(float));
  for (int64_t line = lines * part / s->parts; line < lines * (part + 1) / s->parts; line++)
    add_line(d, line, sums);
}

bool kernel_window_gradient(const Machine *machine, const WindowSpec *spec, const float *input,
                            const float *gradient, float *out) {
  if (spec->combination == COMBINE_PRODUCT)
    return product_gradient(machine, spec, input, gradient, out);
  int64_t floats = output_lines(spec) * spec->x.output * spec->channels / spec->parts;
  Depthwise depthwise = {machine->isa, spec, input, gradient, out};
  return parallel_each(&machine->pool, spec->parts, floats, depthwise_part, &depthwise);
}
