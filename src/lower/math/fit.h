// Smooth functions on an interval, as Chebyshev series.
#pragma once

#include "ir/ops.h"

typedef struct {
  double low, high;
  const double *terms;
  int count;
} Fit;

#define FIT(name, ...) extern const Fit FIT_##name;
#include "lower/math/fits.inc"
#undef FIT

// The function at x, to the precision of its dtype. Outside the interval it means nothing.
Value fitted(const Fit *fit, Value x);
