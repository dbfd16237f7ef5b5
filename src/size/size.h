// Sizes: integers that are constants, or formulas over symbols that are known only at run time.
//
// Formulas are kept in a normal form and interned in their pool, so equal formulas are one pointer.
// A formula knows its pool, so arithmetic takes no context, and it allocates: only the thread that
// owns the pool may compute with its formulas. size_substitute and size_text only read them.
//
// Arguments written `Size` in the macros below also take a plain integer. Constants saturate rather
// than overflow, and division by a constant zero gives zero.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/map.h"

typedef struct {
  int64_t value;                  // The constant. 0 in a formula.
  const struct Formula *formula;  // NULL in a constant.
} Size;

typedef struct {
  int64_t min, max;  // INT64_MIN and INT64_MAX stand for no bound.
} Range;

typedef enum { NO, YES, UNKNOWN } Truth;

typedef struct SizePool SizePool;
SizePool *size_pool_new(Arena *arena);

// The pool's symbol of that name, which is unbounded when first asked for.
Size size_symbol(SizePool *pool, const char *name);
// Narrows the range of a symbol. Other sizes are left alone.
void size_bound(Size symbol, Range range);
// For a symbol that no input's size gives.
void size_mark_as_data(Size symbol);
bool size_depends_on_data(Size size);
const char *size_symbol_name(Size size);  // NULL unless the size is one symbol.

static inline Size size_of(int64_t value) { return (Size){value, NULL}; }
static inline Size size_itself(Size size) { return size; }
#define SIZE(x) _Generic((x), Size : size_itself, default : size_of)(x)

static inline bool size_is_constant(Size size) { return !size.formula; }
bool size_is_linear(Size size);  // A constant plus multiples of symbols.
Range size_range(Size size);

Size size_add(Size a, Size b);
Size size_sub(Size a, Size b);
Size size_mul(Size a, Size b);
Size size_div(Size a, Size b);  // Rounds down, as Python's // does.
Size size_ceil_div(Size a, Size b);
Size size_mod(Size a, Size b);  // Has the sign of b, as Python's % does.
Size size_min(Size a, Size b);
Size size_max(Size a, Size b);
#define size_add(a, b) size_add(SIZE(a), SIZE(b))
#define size_sub(a, b) size_sub(SIZE(a), SIZE(b))
#define size_mul(a, b) size_mul(SIZE(a), SIZE(b))
#define size_div(a, b) size_div(SIZE(a), SIZE(b))
#define size_ceil_div(a, b) size_ceil_div(SIZE(a), SIZE(b))
#define size_mod(a, b) size_mod(SIZE(a), SIZE(b))
#define size_min(a, b) size_min(SIZE(a), SIZE(b))
#define size_max(a, b) size_max(SIZE(a), SIZE(b))

// Whether `from` is taken to broadcast to `to` if it turns out to be 1. Other formulas have to
// equal what they broadcast to, as they did when PyTorch traced them.
bool size_may_stretch(Size from, Size to);
Size size_broadcast(Size a, Size b);  // Neither is the constant 1.

// Whether a is a multiple of b for all values of the symbols, and if so, which.
bool size_divides(Size a, Size b, Size *quotient);

// What holds for all values of the symbols. Compare the answer with YES or NO: UNKNOWN is neither.
Truth size_eq(Size a, Size b);
Truth size_le(Size a, Size b);
Truth size_lt(Size a, Size b);
#define size_eq(a, b) size_eq(SIZE(a), SIZE(b))
#define size_le(a, b) size_le(SIZE(a), SIZE(b))
#define size_lt(a, b) size_lt(SIZE(a), SIZE(b))
#define size_is(a, b) (size_eq(a, b) == YES)

// Replaces each symbol by what `lookup` gives. False if `lookup` declines one.
typedef bool (*SizeLookup)(void *context, const char *symbol, Size *out);
bool size_substitute(Size size, SizeLookup lookup, void *context, Size *out);
// The same formula over another pool's symbols.
Size size_in_pool(SizePool *pool, Size size);

const char *size_text(Arena *arena, Size size);  // "2*s0 + 1"

// Reads SymPy's srepr, or the infix form that size_text writes and that names a derived size. What
// it cannot express, such as arithmetic on floats, becomes a symbol of its own.
Size size_parse(SizePool *pool, const char *text);
