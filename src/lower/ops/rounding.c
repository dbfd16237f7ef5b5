// Rounding, and the parts of a float: its sign, its exponent and its neighbours.
#include "lower/math/elementary.h"
#include "lower/rule.h"

static Value to_whole(Call *c) {
  Value x = arg_tensor(c, "self");
  return ir_dtype_in(x, FLOATS) ? c->op->unary(x) : x;
}

static Value round_to_decimals(Call *c) {
  Value x = arg_tensor(c, "self");
  double decimals = arg_float(c, "decimals");
  Value unit = ir_like(x, pow(10, fabs(decimals)));
  return decimals < 0 ? ir_mul(ir_round(ir_div(x, unit)), unit)
                      : ir_div(ir_round(ir_mul(x, unit)), unit);
}

static Value frac(Value x) { return ir_sub(x, real_trunc(x)); }

// ---- Signs

// Unlike StableHLO's, it is 0 for NaN and for -0.
static Value sign(Value x) {
  Value positive = ir_convert(above(x, 0), ir_dtype(x));
  return ir_dtype_in(x, BOOLS | UNSIGNED) ? positive : constant_if(below(x, 0), -1, positive);
}

// z / |z|
static Value sgn(Value z) {
  if (!ir_dtype_in(z, COMPLEXES)) return sign(z);
  Value length = ir_abs(z);
  return constant_if(equals(z, 0), 0,
                     ir_complex(ir_div(ir_real(z), length), ir_div(ir_imag(z), length)));
}

static Value sign_bit(Value x) { return ir_dtype_in(x, FLOATS) ? real_signbit(x) : below(x, 0); }

// ---- Representation

// Floats of one sign are ordered as their bits are. Integers also keep denormals from flushing.
static Value next_after(Value from, Value to) {
  DType integer = dtype_integer(dtype_bits(ir_dtype(from)), true);
  Value x = ir_bitcast(from, integer), y = ir_bitcast(to, integer);
  Value mask = ir_highest(x.b, integer), size_x = ir_and(x, mask), size_y = ir_and(y, mask);
  Value shrinks = ir_or(ir_gt(size_x, size_y), below(ir_xor(x, y), 0));
  Value next = ir_add(x, constant_if(shrinks, -1, ir_like(x, 1)));
  Value smallest = ir_or(ir_xor(y, size_y), ir_convert(above(size_y, 0), integer));
  next = ir_select(equals(size_x, 0), smallest, next);
  next = ir_select(ir_or(ir_eq(x, y), ir_is_nan(to)), y, next);
  return ir_bitcast(ir_select(ir_is_nan(from), x, next), ir_dtype(from));
}

static Value frexp_rule(Call *c) {
  Value exponent, mantissa = real_frexp(arg_tensor(c, "self"), &exponent);
  return results(c, VALUES(mantissa, exponent));
}

// x * 2^n. Unless n is an integer, PyTorch forms the power in a dtype of its own.
static Value ldexp_rule(Call *c) {
  Value x = arg_tensor(c, "self"), n = arg_tensor(c, "other");
  DType dtype = ir_dtype(x);
  if (dtype_in(dtype, FLOATS) && ir_dtype_in(n, EXACT)) return cast(real_ldexp(widen(x), n), dtype);
  bool by_default = dtype_in(dtype, EXACT) || dtype == HLOW_FLOAT32;
  Value two = !by_default               ? ir_like(x, 2)
              : ir_dtype_in(n, INEXACT) ? ir_like(n, 2)
                                        : ir_scalar(c->b, default_dtype(c), 2);
  Value power = aten(c, "aten.pow.Tensor_Tensor", ARGS(as_tensor(two), as_tensor(n)));
  return aten(c, "aten.mul.Tensor", ARGS(as_tensor(x), as_tensor(power)));
}

static Value replace(Call *c, Value x, Value when, const char *name, double otherwise) {
  return ir_select(when, arg_given(c, name) ? arg_scalar(c, name, x) : ir_like(x, otherwise), x);
}

static Value made_finite(Call *c, Value x) {
  double largest = dtype_max(ir_dtype(x));
  Value y = replace(c, x, ir_is_nan(x), "nan", 0);
  y = replace(c, y, equals(x, INFINITY), "posinf", largest);
  return replace(c, y, equals(x, -INFINITY), "neginf", -largest);
}

static Value nan_to_num(Call *c) {
  Value x = arg_tensor(c, "self");
  if (ir_dtype_in(x, COMPLEXES))
    return ir_complex(made_finite(c, ir_real(x)), made_finite(c, ir_imag(x)));
  return ir_dtype_in(x, FLOATS) ? made_finite(c, x) : x;
}

const Op rounding_ops[] = {
    {"aten.floor.default prims.floor.default", to_whole, PROMOTE_DEFAULT, REALS, .unary = ir_floor},
    {"aten.ceil.default prims.ceil.default", to_whole, PROMOTE_DEFAULT, REALS, .unary = ir_ceil},
    {"aten.trunc.default aten.fix.default prims.trunc.default", to_whole, PROMOTE_DEFAULT, REALS,
     .unary = real_trunc},
    {"aten.round.default prims.round.default", to_whole, PROMOTE_DEFAULT, REALS, .unary = ir_round},
    {"aten.round.decimals aten.special_round.default", round_to_decimals, PROMOTE_DEFAULT, FLOATS},
    {"aten.frac.default", unary_rule, PROMOTE_DEFAULT, FLOATS, .unary = frac},
    {"aten.sign.default prims.sign.default", unary_rule, PROMOTE_DEFAULT, ORDERED, .unary = sign},
    {"aten.sgn.default", unary_rule, PROMOTE_DEFAULT, .unary = sgn},
    {"aten.signbit.default prims.signbit.default", unary_rule, PROMOTE_NO_OPMATH, ORDERED,
     .unary = sign_bit},
    {"aten.copysign.Tensor aten.copysign.Scalar", binary_rule, PROMOTE_INT_TO_FLOAT, ORDERED,
     .binary = real_copysign},
    {"aten.nextafter.default prims.nextafter.default", binary_rule, PROMOTE_NO_OPMATH, FLOATS,
     .binary = next_after},
    {"aten.frexp.Tensor prims.frexp.default", frexp_rule, PROMOTE_DEFAULT, FLOATS},
    {"aten.ldexp.Tensor", ldexp_rule},
    {"aten.nan_to_num.default", nan_to_num, PROMOTE_NO_OPMATH},
    {0},
};
