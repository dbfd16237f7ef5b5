// Denormals as eager PyTorch has them. XLA's threads keep them (unflush.c), but its inline
// approximations were written for a processor that does not.
#include <math.h>

#include "target/cpu/cpu.h"
#include "target/cpu/rewrite/rewrite.h"

static bool has_denormals(Value x) {
  DType part = dtype_real(ir_dtype(x));
  return part == HLOW_FLOAT32 || part == HLOW_FLOAT64 || part == HLOW_BFLOAT16;
}

static double least_normal(Value x) { return dtype_smallest_normal(ir_dtype(x)); }
static Value is_tiny(Value x) { return ir_lt(ir_abs(x), ir_like(x, least_normal(x))); }

// ---- Keeping them

#define NORMALIZER 0x1p64  // Makes any denormal normal.

static Value normalized(Value x) {
  return ir_mul(x, ir_select(is_tiny(x), ir_like(x, NORMALIZER), ir_like(x, 1)));
}

static Value has_tiny_exp(Value x) { return ir_lt(x, ir_like(x, log(least_normal(x)) + 1)); }

// exp(x) = exp(x / 2)^2, where XLA's would give 0.
static Value exp_to_denormal(Value x) {
  Value low = has_tiny_exp(x), one = ir_like(x, 1);
  Value y = ir_exp(ir_mul(x, ir_select(low, ir_like(x, 0.5), one)));
  return ir_mul(y, ir_select(low, y, one));
}

static Value log_of_denormal(Value x) {
  return ir_sub(ir_log(normalized(x)),
                ir_select(is_tiny(x), ir_like(x, log(NORMALIZER)), ir_like(x, 0)));
}

static Value complex_exp_to_denormal(Value z) {
  enum { SHIFT = 32 };
  Value x = ir_real(z), low = has_tiny_exp(x);
  Value y = ir_exp(ir_complex(ir_select(low, ir_add(x, ir_like(x, SHIFT)), x), ir_imag(z)));
  return ir_scale_parts(y, ir_select(low, ir_like(x, exp(-SHIFT)), ir_like(x, 1)));
}

static Value complex_log_of_denormal(Value z) {
  Value x = ir_real(z), tiny = ir_and(is_tiny(x), is_tiny(ir_imag(z)));
  Value y = ir_log(ir_scale_parts(z, ir_select(tiny, ir_like(x, NORMALIZER), ir_like(x, 1))));
  return ir_complex(ir_sub(ir_real(y), ir_select(tiny, ir_like(x, log(NORMALIZER)), ir_like(x, 0))),
                    ir_imag(y));
}

static Value keep(Value y, void *context) {
  (void)context;
  if (!ir_dtype_in(y, INEXACT) || !has_denormals(y)) return y;
  Value x = ir_operand(y, 0);
  if (ir_dtype_in(y, COMPLEXES)) {
    if (ir_is(y, IR_EXP)) return complex_exp_to_denormal(x);
    return ir_is(y, IR_LOG) ? complex_log_of_denormal(x) : y;
  }
  if (ir_is(y, IR_EXP)) return exp_to_denormal(x);
  if (ir_is(y, IR_LOG)) return log_of_denormal(x);
  return ir_is(y, IR_RSQRT) ? ir_reciprocal(ir_sqrt(x)) : y;
}

// ---- Flushing them. XLA's threads serve callers that differ in this, so the program does it.

static Value flushed(Value x) {
  if (!has_denormals(x)) return x;
  if (ir_dtype_in(x, COMPLEXES)) return ir_complex(flushed(ir_real(x)), flushed(ir_imag(x)));
  Value zero = ir_select(ir_lt(x, ir_like(x, 0)), ir_like(x, -0.0), ir_like(x, 0));
  return ir_select(ir_and(is_tiny(x), ir_ne(x, zero)), zero, x);
}

// Moving elements, changing their sign and converting bfloat16 are done on bits.
static bool is_arithmetic(Value x) {
  switch (ir_node(x)->op) {
    case IR_NEG:
    case IR_ABS:
    case IR_REAL:
    case IR_IMAG:
    case IR_COMPLEX:
    case IR_SELECT:
      return false;
    case IR_CONVERT:
      return ir_dtype(x) == HLOW_FLOAT64 || ir_dtype(ir_operand(x, 0)) == HLOW_FLOAT64;
    case IR_REDUCE:
    case IR_REDUCE_WINDOW:
      return ir_node(x)->type_count == 1;
    case IR_DOT:
    case IR_CONVOLUTION:
    case IR_FFT:
      return true;
    default:
      return ir_is_elementwise(ir_node(x)->op);
  }
}

static Value flush(Value x, void *context) {
  Map *results = context;  // Those that need no second flush.
  KernelCall call;
  if (call_read(x, &call)) {
    call.parameters.flushes_denormals = true;
    return call_emit_typed(&call, ir_dtype(x), ir_shape(x));
  }
  if (!is_arithmetic(x)) return x;
  Value operands[2];
  for (int i = 0; i < ir_node(x)->operand_count; i++) {
    Value a = ir_operand(x, i);
    operands[i] = map_get(results, &a.id, sizeof a.id) ? a : flushed(a);
  }
  Value y = flushed(ir_with_operands(x, operands));
  *map_slot(results, &y.id, sizeof y.id) = results;
  return y;
}

void cpu_denormals(Module *module, bool flushes) {
  ir_rewrite(module, flushes ? flush : keep, &(Map){module->b->arena});
}
