// XLA turns x / c into x * (1 / c), log(exp(x)) into x, and the like, which changes results by more
// than rounding: floor(41 / 41) becomes 0. LLVM adds a product without rounding it, so that z - z
// is not 0. A guard on one operand hides each pattern. It costs time, so it goes only where a
// pattern may occur.
#include <math.h>

#include "ir/nn.h"
#include "passes/forms.h"
#include "passes/passes.h"

typedef struct {
  Map forms;
  bool fuses_products;
} Protector;

static bool may_be(Protector *p, Value x, Forms forms) { return forms_of(&p->forms, x) & forms; }

// Hides a broadcast's operand, which costs nothing, rather than the whole. A barrier can stop
// fusion, but a select would lose the other part of a complex NaN.
static Value hide(Protector *p, Value x) {
  if (ir_is(x, IR_BROADCAST)) return ir_with_operands(x, (Value[]){hide(p, ir_operand(x, 0))});
  if (ir_dtype_in(x, COMPLEXES)) return ir_barrier(x);
  // LLVM drops a test for NaN where it knows the answer, and would fuse the product after all.
  if (p->fuses_products && may_be(p, x, FORM_PRODUCT) && may_be(p, x, FORM_NUMBER) &&
      !ir_node(x)->frozen)
    x = ir_select(ir_eq(x, ir_like(x, 0)), ir_add(x, x), x);
  return ir_rounded(x);
}

// ---- Sums

// Within one operator eager may fuse too. It then only matters that every copy which the compiler
// makes fuses alike, as in a dot product or a step of Horner's rule.
static bool may_fuse(Value sum, Value product, Value other) {
  const Node *node = ir_node(product);
  return node->op == IR_MUL && node->uses <= 1 && node->origin == ir_node(sum)->origin &&
         ir_node(other)->frozen && !ir_node(other)->from_weight;
}

static bool skips_rounding(Protector *p, Value sum, Value a, Value other) {
  return p->fuses_products && ir_dtype_in(a, FLOATS) && may_be(p, a, FORM_PRODUCT) &&
         !may_fuse(sum, a, other);
}

// XLA drops the addition of 0, which should turn -0 into 0.
static bool adds_zero(Value x) {
  double k;
  if (ir_is(x, IR_ADD) && ir_as_splat(ir_operand(x, 0), &k)) return k == 0 && !signbit(k);
  return (ir_is(x, IR_ADD) || ir_is(x, IR_SUB)) && ir_as_splat(ir_operand(x, 1), &k) && k == 0 &&
         (bool)signbit(k) == ir_is(x, IR_SUB);
}

// ---- Quotients

static bool is_power_of_two(Value x) {
  double value;
  int exponent;
  return ir_dtype(x) != HLOW_FLOAT16 && ir_as_splat(x, &value) &&
         fabs(frexp(value, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
}

// XLA multiplies by the reciprocal of a constant or a broadcast. The divisor is neither once it
// depends on each element of the dividend, and where that is NaN, so is the quotient anyway.
static Value hide_divisor(Protector *p, Value a, Value b) {
  if (!may_be(p, b, FORM_UNIFORM) || is_power_of_two(b)) return b;
  if (may_be(p, a, FORM_UNIFORM) || ir_dtype_in(a, COMPLEXES)) return ir_barrier(b);
  return ir_select(ir_eq(a, a), b, ir_like(b, NAN));
}

// ---- Patterns

// Whether `x` forms a pattern with its operand `a`. The other operand, if any, is `b`.
static bool exposes(Protector *p, Value x, Value a, Value b, bool is_first) {
  double k;
  switch (ir_node(x)->op) {
    case IR_DIV:  // (a / b) / c is a / (b * c), and a / exp(b) is a * exp(-b).
      return may_be(p, a, is_first ? FORM_QUOTIENT : FORM_QUOTIENT | FORM_POWER);
    case IR_ADD:
    case IR_SUB:  // (a + c) + d is a + (c + d), and a / 2 + b / 2 is (a + b) / 2, which overflows.
      return skips_rounding(p, x, a, b) ||
             (may_be(p, a, FORM_OFFSET) && may_be(p, b, FORM_CONSTANT)) ||
             (is_first && may_be(p, a, FORM_SCALED) && may_be(p, b, FORM_SCALED));
    case IR_COMPLEX:  // Complex sums cannot have guards of their own.
      return p->fuses_products && may_be(p, a, FORM_PRODUCT);
    case IR_REDUCE:  // Two sums in a row become one, in which large terms may no longer cancel.
    case IR_REDUCE_WINDOW:
      return is_first && ir_node(x)->detail == &SUM &&
             (may_be(p, a, FORM_REDUCED) || skips_rounding(p, x, a, b));
    case IR_ABS:  // |max(a, 0)| loses its bars, though the maximum may be -0.
      return may_be(p, a, FORM_NONNEGATIVE);
    case IR_MUL:  // A product with a mask is a select, which forgets that NaN * 0 is NaN.
      return may_be(p, a, FORM_MASK) ||
             (is_first && may_be(p, a, FORM_POWER) && may_be(p, b, FORM_POWER)) ||
             (may_be(p, a, FORM_SCALED) &&
              may_be(p, b, FORM_UNIFORM | (is_first ? FORM_SCALED : 0)));
    case IR_LOG:
    case IR_POW:
      return is_first && may_be(p, a, FORM_POWER);
    case IR_SQRT:  // sqrt(a * a) is |a|.
      return may_be(p, a, FORM_PRODUCT);
    case IR_RSQRT:
      return may_be(p, a, FORM_QUOTIENT);
    case IR_GE:
    case IR_LE:  // |a| >= 0 is true, even of NaN.
      return is_first == ir_is(x, IR_GE) && may_be(p, a, FORM_NONNEGATIVE) &&
             may_be(p, b, FORM_CONSTANT) && (!ir_as_splat(b, &k) || k == 0);
    default:
      return false;
  }
}

static Value guarded(Protector *p, Value x) {
  Value a = ir_operand(x, 0), b = ir_operand(x, 1);
  if (!ir_present(a) || !ir_dtype_in(a, INEXACT) || x.b->scope->isolated) return x;
  Value first = exposes(p, x, a, b, true) ? hide(p, a) : a;
  Value second = ir_present(b) && exposes(p, x, b, a, false) ? hide(p, b) : b;
  if (ir_is(x, IR_DIV)) second = hide_divisor(p, a, second);
  if (!ir_same(first, a) || !ir_same(second, b)) x = ir_with_operands(x, (Value[]){first, second});
  if (!ir_dtype_in(x, FLOATS) || !adds_zero(x)) return x;
  return ir_select(ir_eq(x, ir_like(x, 0)), ir_like(x, 0), x);
}

// XLA may widen 16-bit arithmetic and skip its rounding, but keeps a conversion that is written
// out.
static bool is_narrow_arithmetic(Value x) {
  return (ir_is(x, IR_ADD) || ir_is(x, IR_SUB) || ir_is(x, IR_MUL) || ir_is(x, IR_DIV)) &&
         (ir_dtype(x) == HLOW_BFLOAT16 || ir_dtype(x) == HLOW_FLOAT16) && !x.b->scope->isolated;
}

static Value widened(Value x) {
  Value a = ir_convert(ir_operand(x, 0), HLOW_FLOAT32);
  Value b = ir_convert(ir_operand(x, 1), HLOW_FLOAT32);
  if (ir_is(x, IR_ADD)) return ir_add(a, b);
  if (ir_is(x, IR_SUB)) return ir_sub(a, b);
  return ir_is(x, IR_MUL) ? ir_mul(a, b) : ir_div(a, b);
}

// Within a norm that is still whole, rounding is its own affair.
static Value with_hidden_input(Protector *p, Value norm) {
  const Node *node = ir_node(norm);
  Value *operands = COPY_ARRAY(norm.b->arena, Value, node->operands, node->operand_count);
  if (may_be(p, operands[0], FORM_PRODUCT | FORM_OFFSET | FORM_REDUCED))
    operands[0] = hide(p, operands[0]);
  return ir_with_operands(norm, operands);
}

static Value protect(Value x, void *context) {
  Protector *p = context;
  if (ir_is_norm(x))
    x = with_hidden_input(p, x);
  else if (p->fuses_products && is_narrow_arithmetic(x))
    x = ir_convert(guarded(p, widened(x)), ir_dtype(x));
  else
    x = guarded(p, x);
  forms_of(&p->forms, x);
  return x;
}

void pass_protect(Module *module, bool fuses_products) {
  ir_rewrite(module, protect, &(Protector){{module->b->arena}, fuses_products});
}
