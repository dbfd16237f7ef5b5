// What a value may turn out to be, once a compiler has folded constants and looked through views.
#pragma once

#include "ir/ops.h"

// Each is a possibility, so it is safe to have one too many.
enum {
  FORM_CONSTANT = 1 << 0,  // Weights count, as a consumer of the text may inline them.
  FORM_BROADCAST = 1 << 1,
  FORM_MASK = 1 << 2,  // Converted from bool.
  FORM_PRODUCT = 1 << 3,
  FORM_SCALED = 1 << 4,  // A product with a constant.
  FORM_OFFSET = 1 << 5,  // A sum with a constant.
  FORM_QUOTIENT = 1 << 6,
  FORM_POWER = 1 << 7,        // An exponential, a power or a root.
  FORM_NONNEGATIVE = 1 << 8,  // Or NaN, which XLA forgets.
  FORM_REDUCED = 1 << 9,
  FORM_NUMBER = 1 << 10,  // LLVM can tell that it is not NaN.

  FORM_UNIFORM = FORM_CONSTANT | FORM_BROADCAST,
};
typedef unsigned Forms;

// `known` remembers the answers. Ask about each node after its operands, or the recursion may be as
// deep as the program is long.
Forms forms_of(Map *known, Value x);
