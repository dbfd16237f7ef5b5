// Resizing one dimension: which inputs each output reads, and with what weights.
//
// One ulp of a source coordinate can select another pixel, so the tables must round as PyTorch's
// do. For fixed sizes they are made while lowering.
#pragma once

#include "ir/ops.h"

typedef enum {
  FILTER_NEAREST,
  FILTER_NEAREST_EXACT,
  FILTER_LINEAR,
  FILTER_CUBIC,
  FILTER_SMOOTH_LINEAR,  // These three are antialiased: they widen when the image shrinks.
  FILTER_SMOOTH_CUBIC,
  FILTER_LANCZOS,
  FILTER_AREA,         // OpenCV's INTER_AREA where no dimension grows,
  FILTER_AREA_GROWING  // and where one does.
} Filter;

typedef struct {
  Filter filter;
  int64_t inputs, outputs;
  double scale;  // Outputs for each input, or 0 to take the ratio of the sizes.
  bool align_corners;
  DType coordinates;  // What positions are computed in: float32 or float64.
  DType weights;      // What weights are rounded to.
} Resize;

// Output i is the sum over k < width of weight[i][k] * input[index[i][k]].
typedef struct {
  int outputs, width;
  int32_t *index;  // -1 where an output has fewer taps than `width`.
  double *weight;
} Taps;

// On failure the table is empty.
Taps taps_for(Builder *b, const Resize *resize);

// Rounds the weights to int16 as PyTorch and Pillow do for bytes, and gives their fraction bits.
int taps_to_fixed_point(Taps *taps);

// The tables as values of the shape [outputs, width], with weights of a given dtype.
typedef struct {
  Value index, weight;
} TapTables;

TapTables taps_constant(Builder *b, const Taps *taps, DType dtype);
// For the filters up to FILTER_CUBIC, at sizes that may vary. Those in `resize` are not used.
TapTables taps_computed(Builder *b, const Resize *resize, Size inputs, Size outputs, DType dtype);

Value taps_apply(Value x, int dim, TapTables taps);
// The transpose of taps_apply, whose x had `inputs` elements along `dim`.
Value taps_spread(Value y, int dim, TapTables taps, Size inputs);
