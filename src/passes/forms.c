// Follows a value back through everything that XLA or LLVM can remove.
#include "passes/forms.h"

#include <math.h>

#include "ir/call.h"
#include "ir/nn.h"

static Forms forms_of_any(Map *known, const Value *values, int count) {
  Forms forms = 0;
  for (int i = 0; i < count; i++) forms |= forms_of(known, values[i]);
  return forms;
}

// As in x + 0, x * 1 and max(x, -inf), which leave x.
static bool may_be_neutral(Value x) {
  double k;
  return ir_node(x)->frozen && (!ir_as_splat(x, &k) || k == 0 || k == 1 || isinf(k));
}

static Forms forms_of_binary(Map *known, Value x) {
  Value a = ir_operand(x, 0), b = ir_operand(x, 1);
  Forms left = forms_of(known, a), right = forms_of(known, b);
  Forms kept = (may_be_neutral(b) ? left : 0) | (may_be_neutral(a) ? right : 0);
  bool has_constant = (left | right) & FORM_CONSTANT;
  switch (ir_node(x)->op) {
    case IR_ADD:
    case IR_SUB:
      return kept | (has_constant ? FORM_OFFSET : 0);
    case IR_MUL:
      return kept | FORM_PRODUCT | FORM_NONNEGATIVE | (has_constant ? FORM_SCALED : 0);
    case IR_DIV:  // By a power of two, it becomes a product.
      return kept | FORM_QUOTIENT | (right & FORM_CONSTANT ? FORM_PRODUCT | FORM_SCALED : 0);
    case IR_POW:  // So do squares and cubes, and a power of -1 becomes a quotient.
      return kept | FORM_POWER | FORM_NONNEGATIVE | FORM_PRODUCT | FORM_QUOTIENT;
    default:
      return left | right | FORM_NONNEGATIVE;
  }
}

static Forms forms_of_select(Map *known, Value x) {
  const Value *operands = ir_node(x)->operands;
  if (ir_is_rounded(x)) return 0;
  Forms either = forms_of_any(known, operands + 1, 2);
  // LLVM moves a sum into the branches, and XLA knows the sign of both.
  return ir_node(operands[0])->frozen ? either : either & (FORM_PRODUCT | FORM_NONNEGATIVE);
}

// A reduction of one element is a reshape, and a sum of a broadcast is a product.
static Forms forms_of_reduction(Map *known, Value x) {
  Forms terms = forms_of(known, ir_operand(x, 0));
  Forms kept = size_eq(ir_numel(x), ir_numel(ir_operand(x, 0))) == NO ? 0 : terms;
  return kept | FORM_REDUCED | (ir_node(x)->detail == &PRODUCT ? FORM_PRODUCT : 0) |
         (terms & FORM_BROADCAST ? terms | FORM_PRODUCT | FORM_SCALED : 0);
}

// A dot or a convolution in which each result has one term is a product.
static Forms forms_of_contraction(Value x) {
  Value a = ir_operand(x, 0), kernel = ir_operand(x, 1);
  if (ir_is(x, IR_DOT)) {
    Size terms = shape_numel(shape_pick(ir_shape(a), ir_dot_dims_of(x).lhs_contract));
    return size_eq(terms, 1) == NO ? 0 : FORM_PRODUCT;
  }
  for (int d = 0; d < ir_rank(kernel); d++)  // One dimension is that of the features.
    if (size_eq(ir_numel(kernel), ir_dim(kernel, d)) != NO) return FORM_PRODUCT;
  return 0;
}

// XLA puts the initial value in place of state that never changes, and inlines a single round.
static Forms forms_of_parameter(Map *known, Value x) {
  const Region *region = ir_node(x)->scope;
  for (int i = 0; region->initial && i < region->parameters.count; i++)
    if (ir_same(region->parameters.at[i], x)) return forms_of(known, region->initial[i]);
  return 0;
}

static Forms own_forms(Map *known, Value x) {
  const Node *node = ir_node(x);
  Value a = ir_operand(x, 0);
  switch (node->op) {
    case IR_ADD:
    case IR_SUB:
    case IR_MUL:
    case IR_DIV:
    case IR_POW:
    case IR_MAX:
    case IR_MIN:
      return forms_of_binary(known, x);
    case IR_EXP:
    case IR_SQRT:
    case IR_RSQRT:
      return FORM_POWER | FORM_NONNEGATIVE;
    case IR_COMPOSITE:  // A norm, which ends in a product or a sum with its weights.
      return FORM_PRODUCT | FORM_SCALED | FORM_OFFSET;
    case IR_LOGISTIC:
      return FORM_QUOTIENT;
    case IR_DOT:
    case IR_CONVOLUTION:
      return forms_of_contraction(x);
    case IR_PARAMETER:
      return forms_of_parameter(known, x);
    case IR_SELECT:
      return forms_of_select(known, x);
    case IR_REDUCE:
    case IR_REDUCE_WINDOW:
      return forms_of_reduction(known, x);
    case IR_ABS:
      return forms_of(known, a) | FORM_NONNEGATIVE;
    case IR_CONVERT:
      return ir_dtype(a) == HLOW_BOOL ? FORM_MASK : forms_of(known, a);
    case IR_BROADCAST:
    case IR_GATHER:
      return forms_of(known, a) | FORM_BROADCAST;
    case IR_NEG:
    case IR_REAL:
    case IR_IMAG:
    case IR_BITCAST:
    case IR_RESHAPE:
    case IR_TRANSPOSE:
    case IR_SLICE:
    case IR_REVERSE:
    case IR_DYNAMIC_SLICE:
    case IR_RESULT:
    case IR_SHARD:
      return forms_of(known, a);
    case IR_COMPLEX:
    case IR_CONCAT:
    case IR_PAD:
    case IR_DYNAMIC_UPDATE:
    case IR_SCATTER:
      return forms_of_any(known, node->operands, node->operand_count);
    case IR_MARK:  // A composite's body gets the same guards at each call, so that calls share it.
      return forms_of_any(known, node->operands, node->operand_count) |
             (ir_is_input_mark(x) ? ~(Forms)FORM_UNIFORM : 0);
    case IR_WHILE:  // A loop of one round and a branch on a constant are inlined.
    case IR_IF:
      return forms_of_any(known, node->operands, node->operand_count) |
             forms_of_any(known, node->regions[0]->results.at, node->regions[0]->results.count) |
             forms_of_any(known, node->regions[1]->results.at, node->regions[1]->results.count);
    default:
      return 0;
  }
}

static bool is_elementwise_on(Map *known, const Node *node, Forms forms) {
  bool all = ir_is_elementwise(node->op);
  for (int i = 0; all && i < node->operand_count; i++)
    all = forms_of(known, node->operands[i]) & forms;
  return all;
}

// XLA does such an operation first, and broadcasts its result.
static bool is_on_broadcasts(Map *known, const Node *node) {
  return is_elementwise_on(known, node, FORM_UNIFORM) &&
         forms_of_any(known, node->operands, node->operand_count) & FORM_BROADCAST;
}

// Outside loops, such a node is frozen.
static bool is_on_constant_state(Map *known, Value x) {
  return ir_node(x)->scope != x.b->top && is_elementwise_on(known, ir_node(x), FORM_CONSTANT);
}

// An integer is no NaN, and neither is a branch that a comparison chose.
static bool is_number(Map *known, Value x) {
  const Node *node = ir_node(x);
  if (node->frozen || node->op == IR_IOTA) return true;
  if (node->op == IR_SELECT)
    return !ir_is_rounded(x) || forms_of(known, node->operands[1]) & FORM_NUMBER;
  bool all = ir_is_elementwise(node->op);
  for (int i = 0; all && i < node->operand_count; i++)
    all = !ir_dtype_in(node->operands[i], INEXACT) ||
          forms_of(known, node->operands[i]) & FORM_NUMBER;
  return all;
}

Forms forms_of(Map *known, Value x) {
  const Forms *found = map_get(known, &x.id, sizeof x.id);
  if (found) return *found;
  const Node *node = ir_node(x);
  Forms forms = own_forms(known, x);
  if ((node->frozen && node->op != IR_BARRIER) || is_on_constant_state(known, x))
    forms |= FORM_CONSTANT;
  if (is_on_broadcasts(known, node)) forms |= FORM_BROADCAST;
  if (is_number(known, x)) forms |= FORM_NUMBER;
  *map_slot(known, &x.id, sizeof x.id) = COPY_ARRAY(x.b->arena, Forms, &forms, 1);
  return forms;
}
