// The mean and the spread of real numbers, with neither cancellation nor early overflow.
#pragma once

#include "ir/ops.h"

typedef struct {
  Value mean, variance, deviation;  // Without the dimensions that they are over.
} Moments;

// The variance is sum((x - mean)^2) / max(count - correction, 0). `correction` is a scalar of x's
// dtype, which is float32 or float64.
Moments moments_of(Value x, Axes dims, Value correction);
// The formulas as they stand, for a float64 x that has been widened, and so has room to spare.
Moments moments_of_widened(Value x, Axes dims, Value correction);
