// Advanced indexing, which reading and writing share.
#pragma once

#include "lower/rule.h"

// x[indices], as ir_gather and ir_scatter take it.
typedef struct {
  Axes dims;
  Value indices[SHAPE_CAPACITY];  // Checked, and not negative.
  Axes order;  // Transposing what ir_gather gives by this gives PyTorch's result.
} Selection;

// `indices` holds integer tensors, masks and None.
Selection select_by(Call *c, Value x, Args indices);

// The coordinates of a mask's true elements in row-major order: one int64 vector for each
// dimension.
Values mask_positions(Call *c, Value mask);

// `x`, with one dimension if it has none.
Value at_least_1d(Value x);
