// What reductions, scans, sorting and losses share.
#pragma once

#include "lower/rule.h"

// The dtype of a sum or a product: the one given, or int64 for integers, or the tensor's own.
DType total_dtype(Call *c, Value x);
// Puts the reduced dimensions back if the call says keepdim.
Value maybe_keep(Call *c, Value reduced, Axes dims);
// Refuses to reduce over no elements, for a reduction that has no identity.
void require_elements(Call *c, Value x, Axes dims);

// A sum in x's dtype that adds narrow floats in float32.
Value sum_over(Value x, Axes dims);
Value count_true(Value mask, Axes dims);  // As int64.
Value squared_magnitude(Value x);         // Real for a complex x.
