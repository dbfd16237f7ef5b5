// The elementary functions that StableHLO lacks, or that XLA computes badly.
#pragma once

#include <math.h>

#include "ir/ops.h"

// ---- Formulas with a constant in them

static inline Value equals(Value x, double k) { return ir_eq(x, ir_like(x, k)); }
static inline Value below(Value x, double k) { return ir_lt(x, ir_like(x, k)); }
static inline Value above(Value x, double k) { return ir_gt(x, ir_like(x, k)); }
static inline Value at_most(Value x, double k) { return ir_le(x, ir_like(x, k)); }
static inline Value at_least(Value x, double k) { return ir_ge(x, ir_like(x, k)); }
static inline Value is_infinite(Value x) { return equals(ir_abs(x), INFINITY); }
static inline Value is_whole(Value x) { return ir_eq(x, ir_floor(x)); }
static inline Value one_minus(Value x) { return ir_sub(ir_like(x, 1), x); }
static inline Value negated_if(Value when, Value x) { return ir_select(when, ir_neg(x), x); }
static inline Value zero_unless(Value when, Value x) { return ir_select(when, x, ir_like(x, 0)); }
// when ? k : x
static inline Value constant_if(Value when, double k, Value x) {
  return ir_select(when, ir_like(x, k), x);
}

// ---- Of float32 and float64 (real.c)

Value real_signbit(Value x);
Value real_copysign(Value magnitude, Value sign);
Value real_trunc(Value x);
// x = mantissa * 2^exponent, with the mantissa's magnitude in [0.5, 1) and an int32 exponent.
Value real_frexp(Value x, Value *exponent);
Value real_ldexp(Value x, Value exponent);  // The exponent is of any integer dtype.
Value real_hypot(Value x, Value y);
Value real_log2(Value x);
Value real_log10(Value x);
Value real_asin(Value x);
Value real_acos(Value x);
Value real_atan(Value x);
Value real_sinh(Value x);
Value real_cosh(Value x);
Value real_asinh(Value x);
Value real_acosh(Value x);
Value real_atanh(Value x);

// ---- Of complex numbers (complex.c). The sign of a zero part picks the side of a branch cut.

Value complex_div(Value z, Value w);
Value complex_reciprocal(Value z);
Value complex_sqrt(Value z);
Value complex_exp(Value z);
Value complex_log(Value z);
Value complex_log1p(Value z);
Value complex_pow(Value z, Value n);
Value complex_sin(Value z);
Value complex_cos(Value z);
Value complex_tan(Value z);
Value complex_asin(Value z);
Value complex_acos(Value z);
Value complex_atan(Value z);
Value complex_sinh(Value z);
Value complex_cosh(Value z);
Value complex_tanh(Value z);
Value complex_asinh(Value z);
Value complex_acosh(Value z);
Value complex_atanh(Value z);
Value complex_logistic(Value z);

// ---- Of real and complex numbers alike

static inline Value divided(Value x, Value y) {
  return ir_dtype_in(x, COMPLEXES) ? complex_div(x, y) : ir_div(x, y);
}
