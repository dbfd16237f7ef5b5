// What the rules for PT2E's and torchao's quantization share.
#pragma once

#include "lower/lowering.h"

// clamp(round(x * inverse) + zero, low, high), with PyTorch's promotion. With `adds_first`, it adds
// before it rounds. `low` and `high` are Python numbers.
Value quantized_levels(Call *c, Value x, Value inverse, Value zero, bool adds_first, Value low,
                       Value high, DType dtype);
// As ir_dequantize, which it tells if the levels of a fixed weight fit in four bits.
Value dequantized(Call *c, Value q, Value scale, Value zero, Value offset);
// Absent if `zero` is, or if a program that is to run can rely on all of it being 0.
Value unless_zero(const Call *c, Value zero);
