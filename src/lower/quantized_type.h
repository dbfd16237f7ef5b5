// What is known of quantization parameters while lowering.
#pragma once

#include "ir/call.h"
#include "lower/lowering.h"

// The mark for a conversion to or from StableHLO's quantized type with these parameters. NULL if
// the text is not to have such types, or if the parameters are not fixed. `scale` and the optional
// `zero` have one element, or one for each index along `axis`, which is otherwise -1.
const Boundary *quantized_boundary(Call *c, BoundaryKind kind, DType storage, Value scale,
                                   Value zero, int axis);
