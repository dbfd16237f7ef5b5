// What the families of normalisation share.
#pragma once

#include "lower/rule.h"

// The dtype of a norm's parameters and statistics: the input's, or float32 beside a 16-bit input.
DType norm_parameter_dtype(Call *c);

// Ends a rule that has added its results, and lets their dtypes differ from a wrong record.
Value norm_finish(Call *c);

// The mean over `dims`, which are dropped, and the sum of the squared distances from it.
typedef struct {
  Value mean, squares;
} NormMoments;

NormMoments moments_over(Value x, Axes dims);

// An argument that has one element for each channel of x. It may be absent.
Value channel_vector(Call *c, const char *name, Value x);

// The gradient of x, given that of unit = (x - mean) * inverse_deviation with the moments over
// `dims`.
Value standardization_gradient(Value grad, Value unit, Value inverse_deviation, Axes dims);
