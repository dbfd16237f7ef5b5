// From random bits to the basic distributions, in float32 or float64.
#pragma once

#include "lower/rule.h"

// Uniform in (0, 1), so that logarithms are finite. `bits` is unsigned and as wide as the result.
Value open_unit_from(Value bits);
Value random_open_unit(Call *c, DType dtype, Shape shape);
// A standard normal variable from two independent ones in (0, 1).
Value normal_from(Value u, Value v);
