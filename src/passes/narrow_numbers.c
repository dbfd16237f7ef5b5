// A Python float is a float64 argument, though a float32 program only rounds it. Some accelerators
// lack that type. So the host rounds it, and passes the result instead.
#include <math.h>

#include "passes/passes.h"

typedef struct {
  Module *module;
  const bool *stay;
  Map made;  // From an input's index and a part to the argument.
} Narrower;

static Value argument_for(Narrower *n, Port port, NumberPart part) {
  Builder *b = n->module->b;
  int key[] = {port.index, part};
  Value **slot = (Value **)map_slot(&n->made, key, sizeof key);
  if (*slot) return **slot;
  port.value = ir_argument(b, HLOW_FLOAT32, ir_shape(port.value), false);
  port.part = part;
  VEC_PUSH(b->arena, n->module->arguments, port);
  *slot = COPY_ARRAY(b->arena, Value, &port.value, 1);
  return port.value;
}

// A part of x, or absent unless x is taken from such an argument.
static Value part_of(Narrower *n, Value x, NumberPart part) {
  if (ir_is(x, IR_RESHAPE) || ir_is(x, IR_SLICE) || ir_is(x, IR_BROADCAST)) {
    Node node = *ir_node(x);
    Value source = part_of(n, node.operands[0], part);
    node.operands = &source;
    return ir_present(source) ? ir_emit_typed(x.b, node, HLOW_FLOAT32, ir_shape(x)) : source;
  }
  for (int i = 0; ir_is(x, IR_PARAMETER) && ir_rank(x) <= 1 && i < n->module->arguments.count;
       i++) {
    Port port = n->module->arguments.at[i];
    if (ir_same(port.value, x) && port.kind == PORT_INPUT && !n->stay[port.index])
      return argument_for(n, port, part);
  }
  return ir_absent(x.b);
}

static Value converted(Narrower *n, Value x) {
  Value wide = ir_operand(x, 0);
  // An optimizer's 1 - beta needs the digits that rounding beta would lose.
  bool is_complement = ir_is(wide, IR_SUB) && ir_is_splat_of(ir_operand(wide, 0), 1);
  Value number = is_complement ? ir_operand(wide, 1) : wide;
  Value y = part_of(n, number, NUMBER_ROUNDED);
  if (!ir_present(y)) return x;
  if (is_complement) y = ir_sub(ir_sub(ir_like(y, 1), y), part_of(n, number, NUMBER_REST));
  return ir_convert(y, ir_dtype(x));
}

// As in the check that a number does not overflow. Near zero, the rest could underflow.
static Value compared(Narrower *n, Value x) {
  double limit;
  if (!ir_as_splat(ir_operand(x, 1), &limit) || limit != (float)limit || fabs(limit) < 1 ||
      isinf(limit))
    return x;
  Value rounded = part_of(n, ir_operand(x, 0), NUMBER_ROUNDED);
  if (!ir_present(rounded)) return x;
  Value rest = part_of(n, ir_operand(x, 0), NUMBER_REST), bound = ir_like(rounded, limit);
  BinaryFunction holds = ir_is(x, IR_GE) ? ir_ge : ir_le;
  return ir_select(ir_eq(rounded, bound), holds(rest, ir_like(rest, 0)), holds(rounded, bound));
}

static Value tested_finite(Narrower *n, Value x) {
  Value rest = part_of(n, ir_operand(x, 0), NUMBER_REST);
  if (!ir_present(rest)) return x;
  return ir_or(ir_is_finite(part_of(n, ir_operand(x, 0), NUMBER_ROUNDED)),
               ir_ne(rest, ir_like(rest, 0)));
}

static Value narrow(Value x, void *narrower) {
  if (ir_dtype(ir_operand(x, 0)) != HLOW_FLOAT64) return x;
  if (ir_is(x, IR_CONVERT) && dtype_widened(ir_dtype(x)) == HLOW_FLOAT32)
    return converted(narrower, x);
  if (ir_is(x, IR_GE) || ir_is(x, IR_LE)) return compared(narrower, x);
  return ir_is(x, IR_IS_FINITE) ? tested_finite(narrower, x) : x;
}

void pass_narrow_numbers(Module *module, const bool *stay) {
  for (int i = 0; i < module->arguments.count; i++) {
    if (ir_dtype(module->arguments.at[i].value) != HLOW_FLOAT64) continue;
    ir_rewrite(module, narrow, &(Narrower){module, stay, {module->b->arena}});
    return;
  }
}
