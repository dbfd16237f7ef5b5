// Keeps the activations of a bfloat16 model in float32, where kernels can take them. Each is still
// rounded where eager rounds it, by a composite that a kernel can absorb.
#include "target/cpu/rewrite/rewrite.h"

enum { MAX_VISITS = 32 };

static Value expand_rounding(Value self) {
  return ir_convert(ir_convert(ir_operand(self, 0), HLOW_BFLOAT16), HLOW_FLOAT32);
}

const Composite ROUNDING = {"rounding", expand_rounding, true};

Value before_rounding(Value x) {
  return ir_is_composite(x, &ROUNDING) ? ir_operand(x, 0) : ir_absent(x.b);
}

// x in float32, if it is made from float32 results by steps that are exact in both. Weights that
// autocast narrows are left so, as a product reads them faster.
static Value widened(Value x, int *visits) {
  if (--*visits < 0) return ir_absent(x.b);
  if (ir_is(x, IR_CONVERT)) {
    Value wide = ir_operand(x, 0);
    if (!suits_kernels(wide) || ir_node(wide)->frozen || ir_is(wide, IR_PARAMETER))
      return ir_absent(x.b);
    return ir_composite(&ROUNDING, (Node){IR_COMPOSITE, OPERANDS(wide)});
  }
  if (!is_movement(x) && !ir_is(x, IR_NEG) && !ir_is(x, IR_CONCAT)) return ir_absent(x.b);
  Node node = *ir_node(x);
  Value *operands = NEW_ARRAY(x.b->arena, Value, node.operand_count);
  for (int i = 0; i < node.operand_count; i++) {
    operands[i] = widened(node.operands[i], visits);
    if (!ir_present(operands[i])) return operands[i];
  }
  node.operands = operands;
  return ir_emit_typed(x.b, node, HLOW_FLOAT32, ir_shape(x));
}

Value widen_early(Value x) {
  if (!ir_is(x, IR_CONVERT) || !suits_kernels(x) || ir_dtype(ir_operand(x, 0)) != HLOW_BFLOAT16)
    return x;
  Value wide = widened(ir_operand(x, 0), &(int){MAX_VISITS});
  return ir_present(wide) ? wide : x;
}
