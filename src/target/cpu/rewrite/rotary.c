// Rotary position embedding, x * cos + concat(-x[half:], x[:half]) * sin, to a call of its kernel.
// XLA computes the concatenation one element at a time.
#include "target/cpu/rewrite/rewrite.h"

enum { MIN_HALF = 8 };

// Whether v is the first or the second half of each row of x.
static bool is_half(Value v, Value x, int which) {
  int64_t half = ir_dim(x, -1).value / 2;
  return ir_same(v, ir_narrow(x, ir_rank(x) - 1, size_of(which * half), size_of(half)));
}

static bool match_quarter_turn(Value v, Value *x) {
  if (!ir_is(v, IR_CONCAT) || ir_node(v)->operand_count != 2) return false;
  Value negated = ir_operand(v, 0), first = ir_operand(v, 1);
  if (!ir_is(negated, IR_NEG) || !ir_is(first, IR_SLICE)) return false;
  *x = ir_operand(first, 0);
  return ir_type(*x) == ir_type(v) && is_half(first, *x, 0) &&
         is_half(ir_operand(negated, 0), *x, 1);
}

static Value emit(Value x, Value cos, Value sin, bool rounds) {
  KernelCall call = {{KERNEL_ROTARY}};
  RotarySpec *spec = &call.parameters.rotary;
  Roles roles = trailing_roles(ir_rank(x));
  *spec = (RotarySpec){extent(x, roles.batch), extent(x, roles.rows), extent(x, roles.columns),
                       .rounds = rounds};
  call.operands[SLOT_INPUT] = read_matrices(x, roles, ADJACENT_COLUMNS, &spec->x).base;
  call.operands[SLOT_COS] = read_matrices(cos, roles, ADJACENT_COLUMNS, &spec->cos).base;
  call.operands[SLOT_SIN] = read_matrices(sin, roles, ADJACENT_COLUMNS, &spec->sin).base;
  return call_emit(&call, ir_shape(x));
}

Value call_rotary(Value sum) {
  if (!ir_is(sum, IR_ADD) || ir_rank(sum) < 2 || ir_dim(sum, -1).value < 2L * MIN_HALF) return sum;
  Value terms[] = {before_rounding(ir_operand(sum, 0)), before_rounding(ir_operand(sum, 1))};
  bool rounds = ir_present(terms[0]) && ir_present(terms[1]);
  for (int term = 0; term < 2 && !rounds; term++) terms[term] = ir_operand(sum, term);
  for (int term = 0; term < 2; term++) {
    Value turned = terms[term], x, cos;
    for (int side = 0; side < 2 && ir_is(turned, IR_MUL); side++)
      if (match_quarter_turn(ir_operand(turned, side), &x) &&
          match_with(terms[1 - term], IR_MUL, x, &cos))
        return emit(x, cos, ir_operand(turned, 1 - side), rounds);
  }
  return sum;
}
