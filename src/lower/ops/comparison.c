// Comparing elements, and choosing between them.
#include "lower/rule.h"

static Value where(Call *c) {
  Value condition = arg_tensor(c, "condition");
  if (ir_dtype(condition) == HLOW_UINT8) condition = ir_convert(condition, HLOW_BOOL);
  return ir_select(condition, arg_tensor(c, "self"), arg_tensor(c, "other"));
}

static Value masked_fill(Call *c) {
  Value x = arg_tensor(c, "self");
  return ir_select(arg_tensor(c, "mask"), arg_element(c, "value", ir_dtype(x)), x);
}

static Value clamp(Call *c) {
  Value x = arg_tensor(c, "self"), low = arg_tensor(c, "min"), high = arg_tensor(c, "max");
  if (!ir_present(low) && !ir_present(high)) return invalid(c, "clamp needs a min or a max");
  if (ir_present(low)) x = ir_max(x, low);
  return ir_present(high) ? ir_min(x, high) : x;
}

const Op comparison_ops[] = {
    {"aten.eq.Tensor aten.eq.Scalar", binary_rule, PROMOTE_NO_OPMATH, .binary = ir_eq},
    {"aten.ne.Tensor aten.ne.Scalar aten.not_equal.Tensor aten.not_equal.Scalar", binary_rule,
     PROMOTE_NO_OPMATH, .binary = ir_ne},
    {"aten.lt.Tensor aten.lt.Scalar aten.less.Tensor aten.less.Scalar", binary_rule,
     PROMOTE_NO_OPMATH, ORDERED, .binary = ir_lt},
    {"aten.le.Tensor aten.le.Scalar aten.less_equal.Tensor aten.less_equal.Scalar", binary_rule,
     PROMOTE_NO_OPMATH, ORDERED, .binary = ir_le},
    {"aten.gt.Tensor aten.gt.Scalar aten.greater.Tensor aten.greater.Scalar", binary_rule,
     PROMOTE_NO_OPMATH, ORDERED, .binary = ir_gt},
    {"aten.ge.Tensor aten.ge.Scalar aten.greater_equal.Tensor aten.greater_equal.Scalar",
     binary_rule, PROMOTE_NO_OPMATH, ORDERED, .binary = ir_ge},
    {"aten.maximum.default aten.max.other", binary_rule, PROMOTE_NO_OPMATH, ORDERED,
     .binary = ir_max},
    {"aten.minimum.default aten.min.other", binary_rule, PROMOTE_NO_OPMATH, ORDERED,
     .binary = ir_min},
    {"aten.clamp.default aten.clamp.Tensor aten.clip.default aten.clip.Tensor "
     "aten.clamp_min.default aten.clamp_min.Tensor aten.clamp_max.default aten.clamp_max.Tensor",
     clamp, PROMOTE_NO_OPMATH, ORDERED, "self min max"},
    {"aten.where.self aten.where.Scalar aten.where.ScalarSelf aten.where.ScalarOther", where,
     PROMOTE_NO_OPMATH, ANY_DTYPE, "self other"},
    {"aten.masked_fill.Scalar aten.masked_fill.Tensor", masked_fill},
    {0},
};
