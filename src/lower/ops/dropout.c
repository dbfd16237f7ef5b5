// Dropout in its several forms.
#include "lower/ops/dropout.h"

#include <math.h>

// `p` is a float64 scalar, which may change from call to call.
static Value keep_mask(Call *c, Shape shape, Value p) {
  check(c, ir_and(ir_ge(p, ir_like(p, 0)), ir_le(p, ir_like(p, 1))),
        "the dropout probability must lie between 0 and 1");
  return ir_ge(random_uniform(c, HLOW_FLOAT32, shape), ir_convert(p, HLOW_FLOAT32));
}

// It multiplies, as PyTorch does, so a dropped NaN stays NaN.
static Value masked(Value x, Value keep, Value p) {
  Value gain = ir_reciprocal(ir_sub(ir_like(p, 1), p));
  gain = ir_convert(ir_select(ir_eq(p, ir_like(p, 1)), ir_like(p, 0), gain), ir_dtype(x));
  return ir_mul(x, ir_mul(ir_convert(keep, ir_dtype(x)), gain));
}

Value drop_elements(Call *c, Value x, double p) {
  Value rate = ir_scalar(c->b, HLOW_FLOAT64, p);
  return masked(x, keep_mask(c, ir_shape(x), rate), rate);
}

// Sends dropped elements to SELU's floor, and restores the mean and variance.
static Value alpha_masked(Value x, Value keep, double p) {
  const double lowest = -1.7580993408473766;
  double gain = 1 / sqrt((lowest * lowest * p + 1) * (1 - p));
  Value kept = ir_convert(keep, ir_dtype(x));
  Value shift = ir_scale(ir_offset(kept, p - 1), -lowest * gain);
  return ir_add(ir_mul(x, ir_scale(kept, gain)), shift);
}

enum { BY_CHANNEL = 1, ALPHA = 2 };

static Value dropout(Call *c) {
  Value x = arg_tensor(c, "0");
  double p = arg_float(c, "p");
  if ((p == 0 || !arg_bool(c, "train") || ir_is_empty(x)) && p >= 0 && p <= 1)
    return result_alias(c, arg_alias(c, "0"));
  if (p == 1) return ir_mul(x, ir_like(x, 0));  // Nothing is drawn, so any dtype will do.
  if (!ir_dtype_in(x, INEXACT)) return invalid(c, "dropout needs floats, not %s", ir_type_text(x));
  Shape shape = ir_shape(x);
  if (c->op->variant & BY_CHANNEL) {
    if (shape.rank < 2) return invalid(c, "dropping channels needs at least 2 dimensions");
    shape = shape_join(shape_range(shape, 0, 2), shape_filled(shape.rank - 2, 1));
  }
  Value rate = ir_scalar(c->b, HLOW_FLOAT64, p), keep = keep_mask(c, shape, rate);
  return c->op->variant & ALPHA ? alpha_masked(x, keep, p) : masked(x, keep, rate);
}

static Value native_dropout(Call *c) {
  Value x = arg_tensor(c, "input");
  if (arg_given(c, "train") && !arg_bool(c, "train"))
    return results(c, VALUES(x, ir_full(c->b, HLOW_BOOL, ir_shape(x), true)));
  if (!ir_dtype_in(x, INEXACT)) return invalid(c, "dropout needs floats, not %s", ir_type_text(x));
  Value p = cast(arg_number(c, "p"), HLOW_FLOAT64), keep = keep_mask(c, ir_shape(x), p);
  return results(c, VALUES(masked(x, keep, p), keep));
}

const Op dropout_ops[] = {
    {"aten.dropout.default", dropout, PROMOTE_DEFAULT},
    {"aten.feature_dropout.default", dropout, PROMOTE_DEFAULT, .variant = BY_CHANNEL},
    {"aten.alpha_dropout.default", dropout, PROMOTE_DEFAULT, .variant = ALPHA},
    {"aten.feature_alpha_dropout.default", dropout, PROMOTE_DEFAULT, .variant = BY_CHANNEL | ALPHA},
    {"aten.native_dropout.default", native_dropout, PROMOTE_DEFAULT},
    {0},
};
