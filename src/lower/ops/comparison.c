// Comparing elements, and choosing between them.
#include "lower/math/elementary.h"
#include "lower/rule.h"

// ---- Tests

static Value is_infinity(Value x, double infinity) {
  return ir_dtype_in(x, FLOATS) ? equals(x, infinity) : ir_full(x.b, HLOW_BOOL, ir_shape(x), false);
}

static Value is_posinf(Value x) { return is_infinity(x, INFINITY); }
static Value is_neginf(Value x) { return is_infinity(x, -INFINITY); }
static Value is_real(Value z) { return equals(ir_imag(z), 0); }

static Value is_inf(Value z) {
  return ir_or(is_posinf(ir_abs(ir_real(z))), is_posinf(ir_abs(ir_imag(z))));
}

// |a - b| <= atol + |rtol * b|, with each step rounded to the operands' dtype
static Value isclose(Call *c) {
  Value a = arg_tensor(c, "self"), b = arg_tensor(c, "other"), close = ir_eq(a, b);
  double rtol = arg_float(c, "rtol"), atol = arg_float(c, "atol");
  if (!(rtol >= 0 && atol >= 0)) return invalid(c, "rtol and atol cannot be negative");
  if (arg_bool(c, "equal_nan")) close = ir_or(close, ir_and(ir_is_nan(a), ir_is_nan(b)));
  if (rtol == 0 && atol == 0) return close;
  DType dtype = dtype_in(c->dtype, EXACT) ? default_dtype(c) : c->dtype;
  a = widen(cast(a, dtype)), b = widen(cast(b, dtype));
  Value error = ir_abs(cast(ir_sub(a, b), dtype));
  Value allowed = ir_offset(ir_abs(cast(ir_scale(b, rtol), dtype)), atol);
  return ir_or(close, ir_and(ir_is_finite(error), ir_le(error, allowed)));
}

static Value whether_all(Call *c, Value holds) {
  return result_number(c, ir_reduce(holds, axes_range(0, ir_rank(holds)), &MINIMUM));
}

static Value allclose(Call *c) { return whether_all(c, isclose(c)); }

static Value equal(Call *c) {
  Value a = arg_tensor(c, "self"), b = arg_tensor(c, "other");
  Truth same_shape = shape_eq(ir_shape(a), ir_shape(b));
  if (same_shape == UNKNOWN)
    return unsupported(c, "torch.equal of shapes that may or may not match");
  return whether_all(c, same_shape == YES ? ir_eq(a, b) : ir_int(c->b, HLOW_BOOL, false));
}

// ---- Choices

// These two prefer a number to NaN.
static Value fmax_of(Value x, Value y) { return ir_select(ir_or(ir_ge(x, y), ir_is_nan(y)), x, y); }
static Value fmin_of(Value x, Value y) { return ir_select(ir_or(ir_le(x, y), ir_is_nan(y)), x, y); }

static Value heaviside(Value x, Value at_zero) {
  return ir_select(equals(x, 0), at_zero, ir_convert(above(x, 0), ir_dtype(x)));
}

// A Python number must fit an integer dtype, but may overflow a float one.
static Value branch(Call *c, const char *name) {
  bool must_fit = arg_named(c, name)->kind == ARG_NUMBER && dtype_in(c->dtype, INTEGERS);
  return must_fit ? arg_element(c, name, c->dtype) : arg_tensor(c, name);
}

static Value where(Call *c) {
  Value condition = arg_tensor(c, "0");
  if (ir_dtype(condition) == HLOW_UINT8) condition = ir_convert(condition, HLOW_BOOL);
  return ir_select(condition, branch(c, "1"), branch(c, "2"));
}

static Value masked_fill(Call *c) {
  Value x = arg_tensor(c, "self");
  return ir_select(arg_tensor(c, "mask"), arg_element(c, "value", ir_dtype(x)), x);
}

// A Python integer may lie outside the dtype on the side where it then bounds nothing.
static Value bound(Call *c, const char *name, bool is_lower) {
  if (arg_named(c, name)->kind != ARG_NUMBER) return arg_tensor(c, name);
  if (!dtype_in(c->dtype, INTEGERS) || c->dtype == HLOW_UINT64)
    return arg_element(c, name, c->dtype);
  if (ir_dtype(arg_number(c, name)) == HLOW_UINT64)
    return is_lower ? arg_element(c, name, c->dtype) : ir_highest(c->b, c->dtype);
  Value n = cast(arg_number(c, name), HLOW_INT64);
  Value low = ir_int_like(n, dtype_int_min(c->dtype)),
        high = ir_int_like(n, dtype_int_max(c->dtype));
  check(c, is_lower ? ir_le(n, high) : ir_ge(n, low), "'%s' is outside the range of %s", name,
        hlow_dtype_name(c->dtype));
  return cast(ir_clamp(n, low, high), c->dtype);
}

static Value clamp(Call *c) {
  Value x = arg_tensor(c, "self"), low = bound(c, "min", true), high = bound(c, "max", false);
  if (!ir_present(low) && !ir_present(high)) return invalid(c, "clamp needs a min or a max");
  if (ir_present(low)) x = ir_max(x, low);
  return ir_present(high) ? ir_min(x, high) : x;
}

const Op comparison_ops[] = {
    {"aten.eq.Tensor aten.eq.Scalar prims.eq.default", binary_rule, PROMOTE_NO_OPMATH,
     .binary = ir_eq},
    {"aten.ne.Tensor aten.ne.Scalar aten.not_equal.Tensor aten.not_equal.Scalar prims.ne.default",
     binary_rule, PROMOTE_NO_OPMATH, .binary = ir_ne},
    {"aten.lt.Tensor aten.lt.Scalar aten.less.Tensor aten.less.Scalar prims.lt.default",
     binary_rule, PROMOTE_NO_OPMATH, ORDERED, .binary = ir_lt},
    {"aten.le.Tensor aten.le.Scalar aten.less_equal.Tensor aten.less_equal.Scalar prims.le.default",
     binary_rule, PROMOTE_NO_OPMATH, ORDERED, .binary = ir_le},
    {"aten.gt.Tensor aten.gt.Scalar aten.greater.Tensor aten.greater.Scalar prims.gt.default",
     binary_rule, PROMOTE_NO_OPMATH, ORDERED, .binary = ir_gt},
    {"aten.ge.Tensor aten.ge.Scalar aten.greater_equal.Tensor aten.greater_equal.Scalar "
     "prims.ge.default",
     binary_rule, PROMOTE_NO_OPMATH, ORDERED, .binary = ir_ge},
    {"aten.isnan.default", unary_rule, PROMOTE_NO_OPMATH, .unary = ir_is_nan},
    {"aten.isfinite.default prims.isfinite.default", unary_rule, PROMOTE_DEFAULT,
     .unary = ir_is_finite},
    {"aten.isinf.default", unary_rule, PROMOTE_DEFAULT, .unary = is_inf},
    {"aten.isposinf.default", unary_rule, PROMOTE_DEFAULT, ORDERED, .unary = is_posinf},
    {"aten.isneginf.default", unary_rule, PROMOTE_DEFAULT, ORDERED, .unary = is_neginf},
    {"aten.isreal.default", unary_rule, PROMOTE_NO_OPMATH, .unary = is_real},
    {"aten.isclose.default", isclose, PROMOTE_SAME},
    {"aten.allclose.default", allclose, PROMOTE_SAME},
    {"aten.equal.default", equal, PROMOTE_NO_OPMATH},
    {"aten.fmax.default prims.fmax.default", binary_rule, PROMOTE_NO_OPMATH, ORDERED,
     .binary = fmax_of},
    {"aten.fmin.default prims.fmin.default", binary_rule, PROMOTE_NO_OPMATH, ORDERED,
     .binary = fmin_of},
    {"aten.heaviside.default", binary_rule, PROMOTE_SAME, ORDERED, .binary = heaviside},
    {"aten.maximum.default aten.max.other prims.maximum.default", binary_rule, PROMOTE_NO_OPMATH,
     ORDERED, .binary = ir_max},
    {"aten.minimum.default aten.min.other prims.minimum.default", binary_rule, PROMOTE_NO_OPMATH,
     ORDERED, .binary = ir_min},
    {"aten.clamp.default aten.clamp.Tensor aten.clip.default aten.clip.Tensor "
     "aten.clamp_min.default aten.clamp_min.Tensor aten.clamp_max.default aten.clamp_max.Tensor",
     clamp, PROMOTE_NO_OPMATH, ORDERED, "self min max"},
    {"aten.where.self aten.where.Scalar aten.where.ScalarSelf aten.where.ScalarOther "
     "prims.where.default",
     where, PROMOTE_NO_OPMATH, ANY_DTYPE, "self other a b"},
    {"aten.masked_fill.Scalar aten.masked_fill.Tensor", masked_fill},
    {0},
};
