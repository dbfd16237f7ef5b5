// Operations on each element alone.
#include "ir/internal.h"

// Broadcasts up to three operands together and applies `op`.
static Value map(Opcode op, DType dtype, const Value *operands, int count) {
  Builder *b = operands[0].b;
  Shape shape = ir_shape(operands[0]);
  for (int i = 1; i < count; i++) {
    Shape before = shape;
    if (!shape_broadcast(before, ir_shape(operands[i]), &shape))
      return ir_fail(b, HLOW_INVALID, "the shapes %s and %s do not broadcast together",
                     shape_text(b->arena, before), shape_text(b->arena, ir_shape(operands[i])));
  }
  Value full[3];
  for (int i = 0; i < count; i++) full[i] = ir_broadcast(operands[i], shape);
  return ir_emit_typed(b, (Node){op, .operands = full, .operand_count = count}, dtype, shape);
}

static bool takes(Value x, DTypes dtypes, const char *name) {
  if (!ir_dtype_in(x, dtypes))
    ir_fail(x.b, HLOW_INVALID, "%s is not defined for %s", name, hlow_dtype_name(ir_dtype(x)));
  return !x.b->status;
}

static Value binary(Opcode op, const char *name, DTypes dtypes, DType result, Value x, Value y) {
  if (!ir_check_dtypes(x, y, name) || !takes(x, dtypes, name)) return ir_poison(x.b);
  // StableHLO defines these on bool as `or` and `and`, which more consumers accept.
  if (ir_dtype(x) == HLOW_BOOL && (op == IR_ADD || op == IR_MAX)) op = IR_OR;
  if (ir_dtype(x) == HLOW_BOOL && (op == IR_MUL || op == IR_MIN)) op = IR_AND;
  return map(op, result, VALUES(x, y));
}

#define DEFINE_UNARY(opcode, name, function, dtypes)                                      \
  Value function(Value x) {                                                               \
    return takes(x, dtypes, name) ? map(opcode, ir_dtype(x), VALUES(x)) : ir_poison(x.b); \
  }
#define DEFINE_BINARY(opcode, name, function, dtypes) \
  Value function(Value x, Value y) { return binary(opcode, name, dtypes, ir_dtype(x), x, y); }
#define DEFINE_COMPARE(opcode, name, function, dtypes) \
  Value function(Value x, Value y) { return binary(opcode, "comparison", dtypes, HLOW_BOOL, x, y); }
IR_UNARY_OPS(DEFINE_UNARY)
IR_BINARY_OPS(DEFINE_BINARY)
IR_COMPARE_OPS(DEFINE_COMPARE)

Value ir_elementwise_like(Value model, const Value *operands) {
  Node node = *ir_node(model);
  if (node.op != IR_COMPOSITE) return map(node.op, ir_dtype(model), operands, node.operand_count);
  node.operands = operands;
  return ir_emit_typed(model.b, node, ir_dtype(model), ir_shape(operands[0]));
}

Value ir_abs(Value x) {
  return ir_dtype_in(x, BOOLS | UNSIGNED) ? x : map(IR_ABS, dtype_real(ir_dtype(x)), VALUES(x));
}

Value ir_real(Value x) {
  return ir_dtype_in(x, COMPLEXES) ? map(IR_REAL, dtype_real(ir_dtype(x)), VALUES(x)) : x;
}

Value ir_imag(Value x) {
  return ir_dtype_in(x, COMPLEXES) ? map(IR_IMAG, dtype_real(ir_dtype(x)), VALUES(x))
                                   : ir_full_like(x, 0);
}

Value ir_conj(Value x) {
  return ir_dtype_in(x, COMPLEXES) ? ir_complex(ir_real(x), ir_neg(ir_imag(x))) : x;
}

Value ir_scale_parts(Value z, Value factor) {
  return ir_complex(ir_mul(ir_real(z), factor), ir_mul(ir_imag(z), factor));
}

Value ir_complex(Value real, Value imag) {
  DType dtype = dtype_complex(ir_dtype(real));
  if (dtype_real(dtype) != ir_dtype(real))
    return ir_fail(real.b, HLOW_UNSUPPORTED, "complex numbers with %s parts",
                   hlow_dtype_name(ir_dtype(real)));
  return binary(IR_COMPLEX, "complex", FLOATS, dtype, real, imag);
}

Value ir_is_finite(Value x) {
  if (ir_dtype_in(x, COMPLEXES)) return ir_and(ir_is_finite(ir_real(x)), ir_is_finite(ir_imag(x)));
  return ir_dtype_in(x, FLOATS) ? map(IR_IS_FINITE, HLOW_BOOL, VALUES(x))
                                : ir_full(x.b, HLOW_BOOL, ir_shape(x), true);
}

Value ir_is_nan(Value x) {
  return ir_dtype_in(x, INEXACT) ? ir_ne(x, x) : ir_full(x.b, HLOW_BOOL, ir_shape(x), false);
}

Value ir_select(Value condition, Value x, Value y) {
  if (!takes(condition, BOOLS, "a condition") || !ir_check_dtypes(x, y, "select"))
    return ir_poison(x.b);
  return map(IR_SELECT, ir_dtype(x), VALUES(condition, x, y));
}

Value ir_convert(Value x, DType dtype) {
  if (ir_dtype(x) == dtype || !ir_present(x)) return x;
  if (dtype == HLOW_BOOL) return ir_ne(x, ir_like(x, 0));
  if (!dtype_in(dtype, COMPLEXES)) return map(IR_CONVERT, dtype, VALUES(ir_real(x)));
  double constant;
  if (ir_dtype_in(x, ORDERED) && ir_as_splat(x, &constant))
    return ir_full(x.b, dtype, ir_shape(x), constant);
  return ir_complex(ir_convert(ir_real(x), dtype_real(dtype)),
                    ir_convert(ir_imag(x), dtype_real(dtype)));
}

Value ir_bitcast(Value x, DType dtype) {
  if (ir_dtype(x) == dtype) return x;
  if (!takes(x, REALS, "bitcast") || !dtype_in(dtype, REALS))
    return ir_fail(x.b, HLOW_INTERNAL, "bitcast to %s", hlow_dtype_name(dtype));
  int from = dtype_bits(ir_dtype(x)), to = dtype_bits(dtype);
  Shape shape = ir_shape(x);
  if (from > to) shape_push(&shape, size_of(from / to));
  if (from < to && !size_is(ir_dim(x, -1), to / from))
    return ir_fail(x.b, HLOW_INTERNAL, "bitcast of %s to a wider type", ir_type_text(x));
  if (from < to) shape.rank--;
  return ir_emit_typed(x.b, (Node){IR_BITCAST, OPERANDS(x)}, dtype, shape);
}

Value ir_barrier(Value x) {
  return ir_emit_typed(x.b, (Node){IR_BARRIER, OPERANDS(x)}, ir_dtype(x), ir_shape(x));
}

Value ir_scale(Value x, double factor) { return ir_mul(x, ir_like(x, factor)); }
Value ir_offset(Value x, double amount) { return ir_add(x, ir_like(x, amount)); }
Value ir_square(Value x) { return ir_mul(x, x); }
Value ir_reciprocal(Value x) { return ir_div(ir_like(x, 1), x); }
Value ir_clamp(Value x, Value low, Value high) { return ir_min(ir_max(x, low), high); }

Value ir_polynomial(Value x, const double *coefficients, int count) {
  Value sum = ir_full_like(x, coefficients[0]);
  for (int i = 1; i < count; i++) sum = ir_offset(ir_mul(sum, x), coefficients[i]);
  return sum;
}
