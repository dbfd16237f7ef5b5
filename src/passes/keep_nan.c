// StableHLO's maximum and minimum give NaN if either operand is one, but under its default options
// XLA passes it on only beside a constant. hlow sets an option when it runs a program. Text cannot.
#include <math.h>

#include "passes/passes.h"

static bool is_number(Value x) {
  double value;
  return ir_as_splat(x, &value) && !isnan(value);
}

static Value keep_in_pair(Value x) {
  if ((!ir_is(x, IR_MAX) && !ir_is(x, IR_MIN)) || !ir_dtype_in(x, FLOATS)) return x;
  Value a = ir_operand(x, 0), b = ir_operand(x, 1);
  if (is_number(b)) return x;
  if (is_number(a)) return ir_with_operands(x, (Value[]){b, a});
  return ir_select(ir_is_nan(a), a, ir_select(ir_is_nan(b), b, x));
}

static Value keep_in_body(Value old, Node node, void *context) {
  (void)context;
  if (node.op == IR_PARAMETER) return ir_parameter(old.b, ir_dtype(old), ir_shape(old));
  return keep_in_pair(ir_emit(old.b, node));
}

static Value keep_nan(Value x, void *context) {
  Node node = *ir_node(x);
  bool reduces = (node.op == IR_REDUCE || node.op == IR_REDUCE_WINDOW) &&
                 (!node.detail || node.detail == &MAXIMUM || node.detail == &MINIMUM);
  if ((!reduces && node.op != IR_SCATTER) || !ir_dtype_in(x, FLOATS)) return keep_in_pair(x);
  node.detail = NULL;
  node.regions[0] = ir_translate_isolated(node.regions[0], keep_in_body, context);
  return ir_emit(x.b, node);
}

void pass_keep_nan(Module *module) { ir_rewrite(module, keep_nan, NULL); }
