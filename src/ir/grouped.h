// Products whose operands are cut into groups at run time, as in a mixture of experts. `ends` is a
// vector of int32 that never falls, and says where each group ends.
#pragma once

#include "ir/ops.h"

// The operands of both are as these functions take them.
extern const Composite ROWS_BY_GROUP, SUMS_BY_GROUP;

// Each row of [m, k] times its group's matrix in [groups, k, n]. Rows past the last group are 0.
Value ir_rows_by_group(Value rows, Value matrices, Value ends);
// [groups, m, n]: for each group, its rows of [k, m] transposed, times its rows of [k, n].
Value ir_sums_by_group(Value left, Value right, Value ends);
