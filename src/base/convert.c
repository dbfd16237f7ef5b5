// Copies host tensors from one dtype to another.
#include <math.h>
#include <string.h>

#include "base/tensor.h"

// An element of any dtype. An x86 or Arm long double holds every int64 and uint64 exactly.
typedef struct {
  long double real, imaginary;
} Number;

static Number load(DType dtype, const char *element) {
  if (dtype == HLOW_UINT64) return (Number){(uint64_t)int_load(dtype, element)};
  if (dtype_in(dtype, EXACT)) return (Number){int_load(dtype, element)};
  DType part = dtype_real(dtype);
  return (Number){float_load(part, element),
                  part == dtype ? 0 : float_load(part, element + hlow_dtype_size(part))};
}

// C leaves the conversion undefined for NaN and for floats out of range.
static int64_t truncated(long double real) {
  if (real >= 0 && real < 0x1p64L) return (int64_t)(uint64_t)real;
  return real < 0 && real >= -0x1p63L ? (int64_t)real : INT64_MIN;
}

static void store(DType dtype, Number number, char *element) {
  DType part = dtype_real(dtype);
  if (dtype == HLOW_BOOL)
    int_store(dtype, number.real != 0 || number.imaginary != 0, element);
  else if (dtype_in(dtype, INTEGERS))
    int_store(dtype, truncated(number.real), element);
  else
    float_store(part, (double)number.real, element);
  if (part != dtype) float_store(part, (double)number.imaginary, element + hlow_dtype_size(part));
}

static bool same(long double a, long double b) { return a == b || (isnan(a) && isnan(b)); }

typedef struct {
  const hlow_tensor *to, *from;
  int64_t to_strides[HLOW_MAX_RANK], from_strides[HLOW_MAX_RANK];
  bool *exact;
} Conversion;

// Converts the part of `from` that starts at `source` and spans the dimensions from `dim` on.
static void convert_from(const Conversion *c, int dim, char *target, const char *source) {
  if (dim == c->from->rank) {
    Number given = load(c->from->dtype, source);
    store(c->to->dtype, given, target);
    if (!c->exact) return;
    Number kept = load(c->to->dtype, target);
    *c->exact &= same(given.real, kept.real) && same(given.imaginary, kept.imaginary);
    return;
  }
  int64_t size = c->from->shape[dim];
  int64_t to_step = size > 1 ? c->to_strides[dim] * (int64_t)hlow_dtype_size(c->to->dtype) : 0;
  int64_t from_step =
      size > 1 ? c->from_strides[dim] * (int64_t)hlow_dtype_size(c->from->dtype) : 0;
  for (int64_t i = 0; i < size; i++)
    convert_from(c, dim + 1, target + i * to_step, source + i * from_step);
}

hlow_status *hlow_tensor_convert(const hlow_tensor *to, const hlow_tensor *from, bool *exact) {
  TRY(host_validate(to));
  TRY(host_validate(from));
  if (to->rank != from->rank ||
      (to->rank && memcmp(to->shape, from->shape, to->rank * sizeof *to->shape) != 0))
    return status_new(HLOW_INVALID, "cannot convert between tensors of different shapes");
  if (exact) *exact = true;
  if (to->dtype == from->dtype || !host_numel(from)) {
    host_copy(to, from);
    return NULL;
  }
  Conversion c = {to, from, .exact = exact};
  host_strides(to, c.to_strides);
  host_strides(from, c.from_strides);
  convert_from(&c, 0, to->data, from->data);
  return NULL;
}
