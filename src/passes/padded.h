// What the files of pass_bound share.
//
// A size that varies is padded to its upper bound. The real elements lie in the leading corner, and
// the padding holds anything at all, so each operation that mixes elements along such a dimension
// has to mask it or step around it.
#pragma once

#include "passes/symbols.h"

// One node on its way: `old` has the true sizes, and `operands` are already padded.
typedef struct {
  Symbols *symbols;
  Value old;
  const Value *operands;
} Padded;

Shape true_shape(const Padded *p, int operand);
Shape padded_shape(Builder *b, Shape shape);
Value run_time_size(const Padded *p, Size size);

// Whether the real elements are one run at the start of the flattened padding.
bool pads_only_the_end(Shape shape);
bool pads_alike(Shape from, Shape to);  // Whether reshaping leaves each real element in its place.

// Crops `x`, or extends it with padding.
Value fit(Value x, Shape shape);
// Where a tensor of x's padded shape is within `sizes`, going by `dims` only.
Value is_real(const Padded *p, Value x, Shape sizes, Axes dims);
// The operand, with `fill` in its padding along `dims`.
Value masked(const Padded *p, int operand, Axes dims, Value fill);
Value cannot_pad(const Padded *p, const char *what);

// Each gives the padded result, which need not yet fit its bound, or an absent value for an
// operation that is not of its kind.
Value bound_move(const Padded *p);
Value bound_mixing(const Padded *p);
