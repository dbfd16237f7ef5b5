// A kernel's spec is made of int64 words. While a call is being put together, a word may stand for
// a formula, which varying.c later has the call look up. Equal sizes are equal words, and a formula
// compares as larger than any constant. All other arithmetic has to be done on sizes.
#pragma once

#include <string.h>

#include "ir/ops.h"
#include "target/cpu/call.h"

static inline int64_t word_of(Size size) {
  if (size.formula) return WORD_FORMULA | (int64_t)(uintptr_t)size.formula;
  return smaller(size.value, WORD_FORMULA - 1);
}

static inline Size size_in(int64_t word) {
  if ((word & ~WORD_PAYLOAD) != WORD_FORMULA) return size_of(word);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return (Size){0, (const struct Formula *)(uintptr_t)(word & WORD_PAYLOAD)};
}

static inline Size size_along(Value x, Axes axes) {
  return shape_numel(shape_pick(ir_shape(x), axes));
}
static inline int64_t extent(Value x, Axes axes) { return word_of(size_along(x, axes)); }
static inline int64_t dim_word(Value x, int dim) { return word_of(ir_dim(x, dim)); }

// What is worth a kernel goes by the upper bounds, as those are what XLA would pay for.
static inline int64_t at_most(int64_t word) { return size_range(size_in(word)).max; }
static inline int64_t most_elements(Value x) { return size_range(ir_numel(x)).max; }

static inline WindowSpec largest_windows(const WindowSpec *spec) {
  int64_t words[sizeof *spec / sizeof(int64_t)];
  memcpy(words, spec, sizeof words);
  for (int i = 0; i < COUNT_OF(words); i++) words[i] = at_most(words[i]);
  WindowSpec largest;
  memcpy(&largest, words, sizeof words);
  return largest;
}
