// Double-word arithmetic: a number as the unevaluated sum of two floats, which has about twice the
// digits. It stands in for float64 where eager accumulates in that and the engine may lack it.
//
// Operands are finite. Every product that matters is exact, so a fused multiply-add changes
// nothing.
#pragma once

#include "ir/ops.h"

typedef struct {
  Value high, low;  // `high` is the sum, rounded.
} DoubleWord;

DoubleWord two_sum(Value a, Value b);      // Exact.
DoubleWord two_product(Value a, Value b);  // Of float32, as are the products below.

DoubleWord word_of(Value x);
DoubleWord word_of_size(Builder *b, Size size);
DoubleWord word_add(DoubleWord a, DoubleWord b);
DoubleWord word_sub(DoubleWord a, DoubleWord b);
DoubleWord word_mul(DoubleWord a, DoubleWord b);
DoubleWord word_div(DoubleWord a, DoubleWord b);  // The divisor may be 0.
Value word_sqrt(DoubleWord a);                    // Rounded.
DoubleWord word_sum(DoubleWord terms, Axes dims);
