// Dequantization, which stays whole until it is known whether a product can take the integers.
#pragma once

#include "ir/module.h"

// (q - zero) * scale, in the dtype of `scale`. `scale` and the optional `zero` have the rank of
// `q`, and broadcast to it.
Value ir_dequantize(Value q, Value scale, Value zero);

// Makes each product or convolution of two dequantized operands one of their integers, summed in
// `accumulator` and scaled afterwards. Then expands the dequantizations that are left.
void ir_expand_dequantized(Module *module, DType accumulator);
