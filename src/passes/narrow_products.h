// Finds the narrow value behind one that was widened, and perhaps moved since.
#pragma once

#include "ir/ops.h"

// Whether every element of x is known to be exact in `dtype`, which has 8 or 16 bits.
bool fits_exactly(Value x, DType dtype);
Value narrowed(Value x, DType dtype);  // For an x that does fit.
