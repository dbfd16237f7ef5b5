// Spells out the corners of operations that StableHLO defines, but that some compilers get wrong.
#include "target/generic/portable.h"

#include <math.h>

#include "passes/passes.h"

// It tells -0 from 0.
static Value is_negative(Value x) {
  return ir_or(ir_lt(x, ir_like(x, 0)), ir_lt(ir_reciprocal(x), ir_like(x, 0)));
}

static Value is_whole(Value x) { return ir_eq(ir_floor(x), x); }

// exp(y log x) has no value for a negative x, whose whole powers do.
static Value power(Value self) {
  Value x = ir_operand(self, 0), y = ir_operand(self, 1);
  double constant;
  if ((ir_as_splat(x, &constant) && constant > 0) ||
      (ir_as_splat(y, &constant) && floor(constant) != constant))
    return self;
  Value size = ir_pow(ir_abs(x), y),
        is_odd = ir_and(is_whole(y), ir_not(is_whole(ir_scale(y, 0.5))));
  Value has_none = ir_and(ir_and(ir_lt(x, ir_like(x, 0)), ir_is_finite(x)), ir_not(is_whole(y)));
  return ir_select(has_none, ir_like(x, NAN),
                   ir_select(ir_and(is_odd, is_negative(x)), ir_neg(size), size));
}

static Value angle(Value self) {
  Value y = ir_operand(self, 0), x = ir_operand(self, 1), zero = ir_like(x, 0);
  Value along_x = ir_select(is_negative(x), ir_like(x, M_PI), zero);
  Value size = ir_select(ir_eq(y, zero), along_x, ir_like(x, M_PI_2));
  Value on_axis = ir_and(ir_or(ir_eq(x, zero), ir_eq(y, zero)), ir_and(ir_eq(x, x), ir_eq(y, y)));
  return ir_select(on_axis, ir_select(is_negative(y), ir_neg(size), size), self);
}

static Value spell_out(Value x, void *context) {
  (void)context;
  if (!ir_dtype_in(x, FLOATS)) return x;
  if (ir_is(x, IR_POW)) return power(x);
  return ir_is(x, IR_ATAN2) ? angle(x) : x;
}

void make_portable(Module *module) {
  if (ir_may_have(module, IR_POW) || ir_may_have(module, IR_ATAN2))
    ir_rewrite(module, spell_out, NULL);
  pass_plain_scatters(module);
}
