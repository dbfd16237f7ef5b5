// XLA turns x / c into x * (1 / c), log(exp(x)) into x, and the like, which changes results by more
// than rounding: floor(41 / 41) becomes 0. A barrier on one operand hides each pattern. Barriers
// also stop fusion, so they go only where a pattern occurs.
#include <math.h>

#include "passes/passes.h"

// The simplifier sees through moves.
static Value behind_moves(Value x) {
  while (ir_is(x, IR_RESHAPE) || ir_is(x, IR_TRANSPOSE) || ir_is(x, IR_BROADCAST))
    x = ir_operand(x, 0);
  return x;
}

static bool made_by(Value x, Opcode op) { return ir_is(behind_moves(x), op); }

static bool is_constant(Value x) {
  return ir_node(x)->frozen && !ir_node(x)->from_weight && !made_by(x, IR_BARRIER);
}

static bool is_power_of_two(Value x) {
  double value;
  int exponent;
  return ir_as_splat(x, &value) && fabs(frexp(value, &exponent)) == 0.5 && exponent > -100 &&
         exponent < 100;
}

// x op c or c op x, for a constant c
static bool has_constant(Value x, Opcode op) {
  x = behind_moves(x);
  return ir_is(x, op) && (is_constant(ir_operand(x, 0)) || is_constant(ir_operand(x, 1)));
}

// Hides a broadcast's operand, which costs nothing, rather than the whole.
static Value hide(Value x) {
  if (!ir_is(x, IR_BROADCAST)) return ir_barrier(x);
  return ir_with_operands(x, (Value[]){ir_barrier(ir_operand(x, 0))});
}

// Which operand of `x` to hide, or -1.
static int exposed_operand(Value x) {
  Value a = ir_operand(x, 0), b = ir_operand(x, 1);
  int constant = !ir_present(b) ? -1 : is_constant(b) ? 1 : is_constant(a) ? 0 : -1;
  Value other = constant == 1 ? a : b;
  switch (ir_node(x)->op) {
    case IR_DIV:
      if (made_by(a, IR_DIV)) return 0;
      if (made_by(b, IR_DIV) || made_by(b, IR_EXP) || made_by(b, IR_POW)) return 1;
      return constant == 1 && !is_power_of_two(b) ? 1 : -1;
    case IR_ADD:
    case IR_SUB:
      return constant >= 0 && (has_constant(other, IR_ADD) || has_constant(other, IR_SUB))
                 ? constant
                 : -1;
    case IR_MUL:
      if (made_by(a, IR_EXP) && made_by(b, IR_EXP)) return 0;
      return constant >= 0 && has_constant(other, IR_MUL) ? constant : -1;
    case IR_LOG:
    case IR_POW:
      return made_by(a, IR_EXP) || made_by(a, IR_POW) ? 0 : -1;
    default:
      return -1;
  }
}

static Value protect(Value x, void *context) {
  (void)context;
  int exposed = ir_dtype_in(x, INEXACT) && !x.b->scope->isolated ? exposed_operand(x) : -1;
  if (exposed < 0) return x;
  Value operands[] = {ir_operand(x, 0), ir_operand(x, 1)};
  operands[exposed] = hide(operands[exposed]);
  return ir_with_operands(x, operands);
}

void pass_protect(Module *module) { ir_rewrite(module, protect, NULL); }
