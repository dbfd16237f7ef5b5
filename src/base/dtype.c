// The table of dtypes, and conversions of single elements. Hosts are little-endian.
#include "base/dtype.h"

#include <math.h>
#include <string.h>

// How a float format spends its top exponent and its negative zero.
typedef enum { IEEE, FINITE, FINITE_UNSIGNED_ZERO } Specials;

static const struct DTypeFacts {
  const char *name;
  DTypes class;
  int bytes;
  int mantissa, bias;
  Specials specials;
} formats[DTYPE_COUNT] = {
    [HLOW_BOOL] = {"bool", BOOLS, 1},
    [HLOW_UINT8] = {"uint8", UNSIGNED, 1},
    [HLOW_UINT16] = {"uint16", UNSIGNED, 2},
    [HLOW_UINT32] = {"uint32", UNSIGNED, 4},
    [HLOW_UINT64] = {"uint64", UNSIGNED, 8},
    [HLOW_INT8] = {"int8", SIGNED, 1},
    [HLOW_INT16] = {"int16", SIGNED, 2},
    [HLOW_INT32] = {"int32", SIGNED, 4},
    [HLOW_INT64] = {"int64", SIGNED, 8},
    [HLOW_FLOAT16] = {"float16", FLOATS, 2, 10, 15},
    [HLOW_BFLOAT16] = {"bfloat16", FLOATS, 2, 7, 127},
    [HLOW_FLOAT32] = {"float32", FLOATS, 4, 23, 127},
    [HLOW_FLOAT64] = {"float64", FLOATS, 8, 52, 1023},
    [HLOW_COMPLEX64] = {"complex64", COMPLEXES, 8, 23, 127},
    [HLOW_COMPLEX128] = {"complex128", COMPLEXES, 16, 52, 1023},
    [HLOW_FLOAT8_E4M3FN] = {"float8_e4m3fn", FLOATS, 1, 3, 7, FINITE},
    [HLOW_FLOAT8_E5M2] = {"float8_e5m2", FLOATS, 1, 2, 15},
    [HLOW_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", FLOATS, 1, 3, 8, FINITE_UNSIGNED_ZERO},
    [HLOW_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", FLOATS, 1, 2, 16, FINITE_UNSIGNED_ZERO},
};

static const struct DTypeFacts *format_of(DType dtype) {
  return &formats[(unsigned)dtype < DTYPE_COUNT ? dtype : HLOW_NO_DTYPE];
}

const char *hlow_dtype_name(DType dtype) { return format_of(dtype)->name; }
size_t hlow_dtype_size(DType dtype) { return format_of(dtype)->bytes; }
int dtype_bits(DType dtype) { return 8 * format_of(dtype)->bytes; }
bool dtype_in(DType dtype, DTypes classes) { return format_of(dtype)->class & classes; }

DType dtype_named(const char *name) {
  for (int dtype = HLOW_BOOL; dtype < DTYPE_COUNT; dtype++)
    if (!strcmp(formats[dtype].name, name)) return dtype;
  return HLOW_NO_DTYPE;
}

DType dtype_real(DType dtype) {
  return dtype == HLOW_COMPLEX64 ? HLOW_FLOAT32 : dtype == HLOW_COMPLEX128 ? HLOW_FLOAT64 : dtype;
}

DType dtype_complex(DType dtype) {
  return dtype_real(dtype) == HLOW_FLOAT64 ? HLOW_COMPLEX128 : HLOW_COMPLEX64;
}

DType dtype_widened(DType dtype) {
  return dtype_in(dtype, FLOATS) && dtype_bits(dtype) < 32 ? HLOW_FLOAT32 : dtype;
}

DType dtype_integer(int bits, bool is_signed) {
  for (int dtype = HLOW_BOOL; dtype < DTYPE_COUNT; dtype++)
    if (dtype_in(dtype, is_signed ? SIGNED : UNSIGNED) && dtype_bits(dtype) == bits) return dtype;
  return HLOW_NO_DTYPE;
}

double dtype_epsilon(DType dtype) { return ldexp(1, -format_of(dtype)->mantissa); }
double dtype_smallest_normal(DType dtype) { return ldexp(1, 1 - format_of(dtype)->bias); }

double dtype_max(DType dtype) {
  const struct DTypeFacts *f = format_of(dtype);
  if (f->specials == FINITE) return ldexp(2 - 2 * dtype_epsilon(dtype), f->bias + 1);
  return ldexp(2 - dtype_epsilon(dtype), f->specials == IEEE ? f->bias : f->bias - 1);
}

int64_t dtype_int_min(DType dtype) { return dtype_in(dtype, SIGNED) ? ~dtype_int_max(dtype) : 0; }

int64_t dtype_int_max(DType dtype) {
  if (!dtype_in(dtype, INTEGERS)) return 1;
  return (int64_t)(UINT64_MAX >> (64 - dtype_bits(dtype) + dtype_in(dtype, SIGNED)));
}

int64_t int_load(DType dtype, const void *element) {
  uint64_t bits = 0;
  memcpy(&bits, element, hlow_dtype_size(dtype));
  uint64_t sign = dtype_in(dtype, SIGNED) ? (uint64_t)dtype_int_max(dtype) + 1 : 0;
  return (int64_t)((bits ^ sign) - sign);
}

void int_store(DType dtype, int64_t value, void *element) {
  if (dtype == HLOW_BOOL) value = value != 0;
  memcpy(element, &value, hlow_dtype_size(dtype));
}

static double narrow_load(DType dtype, uint32_t bits) {
  const struct DTypeFacts *f = format_of(dtype);
  uint32_t sign = 1U << (dtype_bits(dtype) - 1), rest = bits & ~sign;
  uint32_t one = 1U << f->mantissa, fraction = rest % one;
  int exponent = (int)(rest >> f->mantissa);
  if (f->specials == FINITE_UNSIGNED_ZERO && bits == sign) return NAN;
  double size = exponent ? ldexp(one + fraction, exponent - f->bias - f->mantissa)
                         : ldexp(fraction, 1 - f->bias - f->mantissa);
  if (size > dtype_max(dtype)) size = fraction ? NAN : INFINITY;
  return bits & sign ? -size : size;
}

static uint32_t narrow_store(DType dtype, double value) {
  const struct DTypeFacts *f = format_of(dtype);
  uint32_t top = 1U << (dtype_bits(dtype) - 1), sign = signbit(value) ? top : 0;
  uint32_t nan = f->specials == FINITE_UNSIGNED_ZERO ? top : top - 1;
  uint32_t overflow = f->specials == IEEE ? sign | (top - (1U << f->mantissa)) : nan;
  if (!isfinite(value)) return isnan(value) ? nan : overflow;
  int exponent = ilogb(fmax(fabs(value), dtype_smallest_normal(dtype)));
  double steps = nearbyint(ldexp(fabs(value), f->mantissa - exponent));
  if (ldexp(steps, exponent - f->mantissa) > dtype_max(dtype)) return overflow;
  if (steps == 0 && f->specials == FINITE_UNSIGNED_ZERO) return 0;
  // A normal number's leading bit, which `steps` includes, adds the last 1 to the exponent field.
  return sign | (((uint32_t)(exponent + f->bias - 1) << f->mantissa) + (uint32_t)steps);
}

double float_load(DType dtype, const void *element) {
  union {
    double f64;
    float f32;
    uint32_t bits;
  } value = {0};
  memcpy(&value, element, hlow_dtype_size(dtype));
  if (dtype == HLOW_FLOAT64) return value.f64;
  return dtype == HLOW_FLOAT32 ? value.f32 : narrow_load(dtype, value.bits);
}

void float_store(DType dtype, double value, void *element) {
  // PyTorch reaches the narrow types through float32, and so rounds twice.
  float single = (float)value;
  if (dtype == HLOW_FLOAT64)
    memcpy(element, &value, sizeof value);
  else if (dtype == HLOW_FLOAT32)
    memcpy(element, &single, sizeof single);
  else
    int_store(dtype, narrow_store(dtype, single), element);
}
