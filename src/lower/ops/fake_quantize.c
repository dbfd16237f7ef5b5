// Fake quantisation: rounding to the levels of an integer type, while staying in floats.
#include "lower/math/elementary.h"
#include "lower/rule.h"

// One value for the tensor, or one for each index along `axis`.
static Value parameter(Call *c, const char *name, Value x) {
  if (!arg_given(c, "axis")) return cast(arg_number(c, name), HLOW_FLOAT32);
  int axis = arg_dim(c, "axis", ir_rank(x));
  Value vector = cast(arg_tensor(c, name), HLOW_FLOAT32);
  if (!ir_rank(x) || ir_rank(vector) != 1 || size_eq(ir_dim(vector, 0), ir_dim(x, axis)) == NO)
    return invalid(c, "'%s' needs one item for each index along the axis", name);
  return ir_broadcast_in(vector, ir_shape(x), AXES(axis));
}

enum { WITH_MASK = 1, LEARNABLE = 2 };

// (clamp(round(x / scale) + zero_point) - zero_point) * scale. The mask tells what was not clamped.
static Value fake_quantize(Call *c) {
  Value self = arg_tensor(c, "self"), x = cast(self, HLOW_FLOAT32);
  Value scale = parameter(c, "scale", x), zero = parameter(c, "zero_point", x);
  Value low = arg_scalar(c, "quant_min", x), high = arg_scalar(c, "quant_max", x);
  check(c, ir_le(low, high), "quant_min cannot exceed quant_max");
  if (c->op->variant & LEARNABLE) zero = ir_clamp(ir_round(zero), low, high);
  bool is_fractional = arg_given(c, "axis") && !(c->op->variant & LEARNABLE) &&
                       ir_dtype_in(arg_tensor(c, "zero_point"), FLOATS);
  Value steps = ir_mul(x, ir_reciprocal(scale));
  Value level = is_fractional ? ir_round(ir_add(steps, zero)) : ir_add(ir_round(steps), zero);
  Value kept = ir_select(ir_ge(level, low), ir_min(level, high), low);
  Value y = cast(ir_mul(ir_sub(kept, zero), scale), c->dtype), mask = ir_eq(kept, level);
  if (arg_given(c, "fake_quant_enabled")) {
    Value disabled = below(arg_number(c, "fake_quant_enabled"), 1);
    y = ir_select(disabled, self, y), mask = ir_or(disabled, mask);
  }
  return c->op->variant & WITH_MASK ? results(c, VALUES(y, mask)) : y;
}

const Op fake_quantize_ops[] = {
    {"aten.fake_quantize_per_tensor_affine.default aten.fake_quantize_per_channel_affine.default "
     "aten.fake_quantize_per_tensor_affine.tensor_qparams",
     fake_quantize, PROMOTE_NONE, FLOATS},
    {"aten.fake_quantize_per_tensor_affine_cachemask.default "
     "aten.fake_quantize_per_channel_affine_cachemask.default "
     "aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default",
     fake_quantize, PROMOTE_NONE, FLOATS, .variant = WITH_MASK},
    {"aten._fake_quantize_learnable_per_tensor_affine.default "
     "aten._fake_quantize_learnable_per_channel_affine.default",
     fake_quantize, PROMOTE_NONE, FLOATS, .variant = LEARNABLE},
    {"aten.fake_quantize_per_tensor_affine_cachemask_backward.default "
     "aten.fake_quantize_per_channel_affine_cachemask_backward.default",
     binary_rule, PROMOTE_DEFAULT, FLOATS, .binary = ir_mul},
    {0},
};
