// What reductions and scans share.
#pragma once

#include "lower/rule.h"

// The dtype of a sum or a product: the one given, or int64 for integers, or the tensor's own.
DType total_dtype(Call *c, Value x);
// Puts the reduced dimensions back if the call says keepdim.
Value maybe_keep(Call *c, Value reduced, Axes dims);
