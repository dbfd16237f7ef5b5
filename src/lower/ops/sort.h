// Sorting and searching, for the operators that build on them.
#pragma once

#include "lower/rule.h"

typedef struct {
  Value values, positions;  // Positions are int64, and say where each value was.
} Sorted;

// A stable sort along `dim` in PyTorch's order, where NaN is the largest and -0 equals 0.
Sorted sorted_along(Value x, int dim, bool descending);

// How many of `boundaries` come before each of `values`: those that are smaller, and with `right`
// the equal ones too. `boundaries` is a sorted vector, or has one for each row of `values`.
Value count_before(Value boundaries, Value values, bool right);
