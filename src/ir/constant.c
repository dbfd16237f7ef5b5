// Constants and counting sequences.
#include <math.h>

#include "ir/ops.h"

Value ir_constant(Builder *b, DType dtype, Shape shape, const void *data) {
  if (!shape_is_constant(shape)) return ir_fail(b, HLOW_INTERNAL, "a constant needs fixed sizes");
  return ir_emit_typed(b, (Node){IR_CONSTANT, .detail = data}, dtype, shape);
}

Value ir_complex_scalar(Builder *b, DType dtype, double real, double imag) {
  if (!dtype_in(dtype, INEXACT)) return ir_fail(b, HLOW_INTERNAL, "a float constant is not float");
  char element[16];
  DType part = dtype_real(dtype);
  float_store(part, real, element);
  float_store(part, imag, element + hlow_dtype_size(part));
  return ir_constant(b, dtype, (Shape){0}, element);
}

Value ir_int(Builder *b, DType dtype, int64_t value) {
  // Rounding to double first could round a float32 the wrong way.
  if (dtype_in(dtype, INEXACT))
    return ir_complex_scalar(
        b, dtype, dtype_real(dtype) == HLOW_FLOAT64 ? (double)value : (double)(float)value, 0);
  char element[8];
  int_store(dtype, value, element);
  return ir_constant(b, dtype, (Shape){0}, element);
}

Value ir_scalar(Builder *b, DType dtype, double value) {
  if (dtype_in(dtype, INEXACT)) return ir_complex_scalar(b, dtype, value, 0);
  if (dtype == HLOW_BOOL) return ir_int(b, dtype, value != 0);
  if (value >= (double)dtype_int_max(dtype) && dtype != HLOW_UINT64) return ir_highest(b, dtype);
  if (value >= 0x1p63) return ir_int(b, dtype, value < 0x1p64 ? (int64_t)(uint64_t)value : -1);
  return ir_int(b, dtype, isnan(value) ? 0 : (int64_t)fmax(value, (double)dtype_int_min(dtype)));
}

Value ir_like(Value x, double value) { return ir_scalar(x.b, ir_dtype(x), value); }
Value ir_int_like(Value x, int64_t value) { return ir_int(x.b, ir_dtype(x), value); }

Value ir_size(Builder *b, DType dtype, Size size) {
  if (size_is_constant(size)) return ir_int(b, dtype, size.value);
  Node node = {IR_SIZE, ATTRIBUTES(ir_sizes(b, SHAPE(size)))};
  return ir_convert(ir_emit_typed(b, node, HLOW_INT64, (Shape){0}), dtype);
}

Value ir_lowest(Builder *b, DType dtype) {
  return dtype_in(dtype, EXACT) ? ir_int(b, dtype, dtype_int_min(dtype))
                                : ir_scalar(b, dtype, -INFINITY);
}

Value ir_highest(Builder *b, DType dtype) {
  return dtype_in(dtype, EXACT) ? ir_int(b, dtype, dtype_int_max(dtype))
                                : ir_scalar(b, dtype, INFINITY);
}

Value ir_full(Builder *b, DType dtype, Shape shape, double value) {
  return ir_broadcast(ir_scalar(b, dtype, value), shape);
}

Value ir_full_like(Value x, double value) { return ir_full(x.b, ir_dtype(x), ir_shape(x), value); }

Value ir_iota(Builder *b, DType dtype, Shape shape, int dim) {
  if (dim < 0 || dim >= shape.rank) return ir_fail(b, HLOW_INTERNAL, "iota got a bad dimension");
  if (!dtype_in(dtype, REALS)) return ir_convert(ir_iota(b, HLOW_INT64, shape, dim), dtype);
  return ir_emit_typed(b, (Node){IR_IOTA, ATTRIBUTES(ir_one_int(b, dim))}, dtype, shape);
}

Value ir_range(Builder *b, DType dtype, Size count) { return ir_iota(b, dtype, SHAPE(count), 0); }
