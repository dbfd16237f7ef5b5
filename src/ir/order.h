// Sorting in PyTorch's order, where NaN is the largest and -0 equals 0.
#pragma once

#include "ir/ops.h"

Value ir_ranks_below(Value a, Value b);
// A stable sort. The results are the values, and the int64 positions that they came from.
Value ir_sort_with_positions(Value x, int dim, bool descending);

// The first k of both. Attributes: dimension, descending.
extern const Composite TOP_K;
Value ir_top_k(Value x, int dim, Size k, bool descending);
