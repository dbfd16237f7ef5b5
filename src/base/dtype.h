// Element types: their classes, their limits, and their encoding in memory.
#pragma once

#include "hlow.h"

typedef hlow_dtype DType;
enum { DTYPE_COUNT = HLOW_FLOAT8_E5M2FNUZ + 1 };

// A set of classes of dtype.
typedef enum {
  BOOLS = 1,
  UNSIGNED = 2,
  SIGNED = 4,
  FLOATS = 8,
  COMPLEXES = 16,
  INTEGERS = UNSIGNED | SIGNED,
  EXACT = BOOLS | INTEGERS,
  INEXACT = FLOATS | COMPLEXES,
  REALS = INTEGERS | FLOATS,
  ORDERED = BOOLS | REALS,
  NUMBERS = REALS | COMPLEXES,
  ANY_DTYPE = BOOLS | NUMBERS,
} DTypes;

bool dtype_in(DType dtype, DTypes classes);
DType dtype_named(const char *name);  // HLOW_NO_DTYPE if there is none.
int dtype_bits(DType dtype);

DType dtype_real(DType dtype);     // The type of a complex number's parts; others are unchanged.
DType dtype_complex(DType dtype);  // The smallest complex type that holds `dtype`.
DType dtype_widened(DType dtype);  // float32 for a narrower float; others are unchanged.
DType dtype_integer(int bits, bool is_signed);

// As in torch.finfo. A complex type answers for its parts.
double dtype_max(DType dtype);
double dtype_epsilon(DType dtype);
double dtype_smallest_normal(DType dtype);
// As in torch.iinfo. The maximum of uint64 has all bits set.
int64_t dtype_int_min(DType dtype);
int64_t dtype_int_max(DType dtype);

// One element of a real float type. Storing rounds to nearest even.
double float_load(DType dtype, const void *element);
void float_store(DType dtype, double value, void *element);
// One element of a bool or integer type. Storing wraps.
int64_t int_load(DType dtype, const void *element);
void int_store(DType dtype, int64_t value, void *element);
