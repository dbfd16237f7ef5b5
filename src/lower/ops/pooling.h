// What the families of pooling share. A row's variant is the number of dimensions that it pools,
// which are the last ones.
#pragma once

#include "lower/rule.h"

int first_pooled_dim(Call *c, Value x);

// Each element's flat position within its plane, which is what max pooling's indices are.
Value plane_positions(Value x, int first);

// Reduces (value, position) pairs of x's dtype and int64 as max pooling does.
Reducer largest_with_position(Value x);
