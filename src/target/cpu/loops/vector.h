// Vectors of LANES floats, in which the inner loops are written. Only functions marked TARGET or
// INLINE may use them, so that the rest of the library runs on any processor of its family.
#pragma once

#include <math.h>
#include <string.h>

#include "target/cpu/isa.h"

#ifndef INLINE  // Builds with sanitizers choose otherwise.
#define INLINE TARGET __attribute__((always_inline)) static inline
#endif
#define OUT_OF_LINE TARGET __attribute__((noinline)) static
// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH(n) UNROLLED for (int i = 0; i < (n); i++)
// Hides a pointer or an index from the compiler. It would otherwise work out all of a tile's
// addresses ahead and keep them on the stack, which takes as long as a short sum does.
#define OPAQUE(x) __asm__ volatile("" : "+r"(x))

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Bits __attribute__((vector_size(sizeof(Vector))));  // Comparisons give 0 or -1.
typedef uint32_t Words __attribute__((vector_size(sizeof(Vector))));
typedef float Unaligned __attribute__((vector_size(sizeof(Vector)), aligned(1), may_alias));

// ---- What each instruction set supplies

INLINE Vector multiply_add(Vector a, Vector b, Vector c);  // a * b + c, rounded once
INLINE Vector at_least(Vector x, Vector low);              // These two keep a NaN in x.
INLINE Vector at_most(Vector x, Vector high);
INLINE Vector choose(Bits which, Vector a, Vector b);  // a in the lanes where `which` is negative
// `count` is from 1 to LANES - 1. A load's other lanes are 0.
INLINE Vector load_first(const float *from, int64_t count);
INLINE void store_first(float *to, Vector x, int64_t count);
INLINE Vector load_bfloat16(const void *from);
INLINE Vector load_float16(const void *from);
INLINE Vector load_int8(const void *from);
INLINE float sum_of_lanes(Vector x);
INLINE float largest_lane(Vector x);  // Anything, if one is NaN.
// A quad is four lanes. This loads quad i from `from + i * stride`.
INLINE Vector load_quads(const float *from, int64_t stride);
INLINE Vector zip_low(Vector a, Vector b);   // In each quad: a0 b0 a1 b1
INLINE Vector zip_high(Vector a, Vector b);  // In each quad: a2 b2 a3 b3

// ---- What follows from those

INLINE Vector splat(float x) { return x - (Vector){0}; }
INLINE Vector load(const float *from) { return *(const Unaligned *)from; }
INLINE void store(float *to, Vector x) { *(Unaligned *)to = x; }
INLINE Vector magnitude(Vector x) { return (Vector)((Bits)x & INT32_MAX); }
INLINE Bits is_nan(Vector x) { return x != x; }  // NOLINT(misc-redundant-expression)
// Keeps a NaN in either, as all ones is a NaN.
INLINE Vector maximum(Vector a, Vector b) { return (Vector)((Bits)at_least(a, b) | is_nan(b)); }

INLINE Vector by_sign(Vector x, Vector if_positive, Vector if_negative) {
  return choose((Bits)x, if_negative, if_positive);
}

// In the next four, `count` is how many lanes are wanted, and may be outside 0 to LANES.
INLINE Bits first_lanes(int64_t count) {
  static const int32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (Bits)load((const float *)lanes) < (int32_t)count;
}

INLINE Vector keep_some(Vector x, int64_t count, float fill) {
  return count >= LANES ? x : choose(first_lanes(count), x, splat(fill));
}

INLINE Vector load_some(const float *from, int64_t count) {
  return count >= LANES ? load(from) : count > 0 ? load_first(from, count) : splat(0);
}

INLINE void store_some(float *to, Vector x, int64_t count) {
  if (count >= LANES) {
    store(to, x);
  } else if (count > 0) {
    store_first(to, x, count);
  }
}

// Elements from `index` on. `format` is a constant.
INLINE Vector load_as(ElementFormat format, const void *data, int64_t index) {
  const void *from = element_at(data, format, index);
  if (format == FORMAT_BFLOAT16) return load_bfloat16(from);
  if (format == FORMAT_FLOAT16) return load_float16(from);
  return format == FORMAT_INT8 ? load_int8(from) : load(from);
}

INLINE Vector load_first_as(ElementFormat format, const void *data, int64_t index, int64_t count) {
  if (format == FORMAT_FLOAT32) return load_first(element_at(data, format, index), count);
  char copy[sizeof(Vector)] = {0};
  memcpy(copy, element_at(data, format, index), (size_t)(count * format_size(format)));
  return load_as(format, copy, 0);
}

// Calls `function` with the format, as a constant, and then the other arguments.
#define WITH_FORMAT(format, function, ...)                                \
  ((format) == FORMAT_FLOAT32    ? function(FORMAT_FLOAT32, __VA_ARGS__)  \
   : (format) == FORMAT_BFLOAT16 ? function(FORMAT_BFLOAT16, __VA_ARGS__) \
   : (format) == FORMAT_FLOAT16  ? function(FORMAT_FLOAT16, __VA_ARGS__)  \
                                 : function(FORMAT_INT8, __VA_ARGS__))
