// The filters of interpolation that have a fixed width, for sizes that vary. The program computes
// their tables in float64, and rounds each step as taps.c does.
#include "lower/math/taps.h"

static Value round_to(DType dtype, Value x) {
  return ir_convert(ir_convert(x, dtype), HLOW_FLOAT64);
}

typedef struct {
  const Resize *r;
  Value inputs, outputs, step;  // Scalars.
  Value i;                      // Each output's number.
} Ruler;

static Value step_of(const Resize *r, Value inputs, Value outputs) {
  Value ratio = r->scale > 0 ? ir_like(inputs, 1 / r->scale) : ir_div(inputs, outputs);
  if (r->align_corners)
    ratio = ir_select(ir_gt(outputs, ir_like(outputs, 1)),
                      ir_div(ir_offset(inputs, -1), ir_offset(outputs, -1)), ir_like(inputs, 0));
  return round_to(r->coordinates, ratio);
}

static Value inside(const Ruler *m, Value position) {
  return ir_clamp(position, ir_like(position, 0), ir_offset(m->inputs, -1));
}

static Value source(const Ruler *m) {
  double shift = m->r->align_corners ? 0 : 0.5;
  Value scaled = ir_mul(m->step, ir_offset(m->i, shift));
  if (m->r->filter != FILTER_CUBIC) scaled = round_to(m->r->coordinates, scaled);
  return round_to(m->r->coordinates, ir_offset(scaled, -shift));
}

static int nearest(const Ruler *m, Value *index, Value *weight) {
  Value centre = ir_offset(m->i, m->r->filter == FILTER_NEAREST_EXACT ? 0.5 : 0);
  index[0] = inside(m, ir_floor(round_to(HLOW_FLOAT32, ir_mul(centre, m->step))));
  weight[0] = ir_full_like(m->i, 1);
  return 1;
}

static int linear(const Ruler *m, Value *index, Value *weight) {
  Value copies = ir_eq(m->inputs, m->outputs), one = ir_like(m->i, 1);
  Value position = ir_select(copies, m->i, ir_max(source(m), ir_like(one, 0)));
  index[0] = inside(m, ir_floor(position));
  index[1] = ir_select(copies, index[0], inside(m, ir_add(index[0], one)));
  weight[1] = round_to(m->r->weights, ir_min(ir_sub(position, index[0]), one));
  weight[0] = ir_sub(one, weight[1]);
  return 2;
}

// Keys' kernel with a slope of -0.75, within a distance of 1 and from there to 2.
static Value keys_near(Value x) {
  return ir_offset(ir_mul(ir_mul(ir_offset(ir_scale(x, 1.25), -2.25), x), x), 1);
}
static Value keys_far(Value x) {
  return ir_scale(ir_offset(ir_mul(ir_offset(ir_mul(ir_offset(x, -5), x), 8), x), -4), -0.75);
}

static int cubic(const Ruler *m, Value *index, Value *weight) {
  Value position = source(m), left = ir_min(ir_floor(position), ir_offset(m->inputs, -1));
  Value past = ir_min(ir_sub(position, left), ir_like(left, 1));
  for (int k = 0; k < 4; k++) {
    index[k] = inside(m, ir_offset(left, k - 1));
    weight[k] = (k == 1 || k == 2 ? keys_near : keys_far)(ir_abs(ir_offset(past, 1 - k)));
  }
  return 4;
}

TapTables taps_computed(Builder *b, const Resize *r, Size inputs, Size outputs, DType dtype) {
  Ruler m = {r, ir_size(b, HLOW_FLOAT64, inputs), ir_size(b, HLOW_FLOAT64, outputs),
             .i = ir_convert(ir_range(b, HLOW_INT32, outputs), HLOW_FLOAT64)};
  m.step = step_of(r, m.inputs, m.outputs);
  Value index[4], weight[4];
  int width = (r->filter == FILTER_CUBIC    ? cubic
               : r->filter == FILTER_LINEAR ? linear
                                            : nearest)(&m, index, weight);
  return (TapTables){ir_convert(ir_stack(index, width, 1), HLOW_INT32),
                     ir_convert(ir_convert(ir_stack(weight, width, 1), r->weights), dtype)};
}
