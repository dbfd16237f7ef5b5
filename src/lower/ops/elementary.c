// Roots, exponentials, logarithms and trigonometry.
#include "lower/ops/elementary.h"

#include "lower/math/elementary.h"
#include "lower/math/matrix.h"
#include "lower/rule.h"

typedef struct {
  Value (*real)(Value x), (*complex)(Value z);
} Function;

static Value function(Call *c) {
  const Function *f = c->op->data;
  Value x = arg_tensor(c, "self");
  return ir_dtype_in(x, COMPLEXES) ? f->complex(x) : f->real(x);
}

static Value times(Value z, double k) { return ir_scale_parts(z, ir_like(ir_real(z), k)); }

static Value complex_rsqrt(Value z) { return complex_reciprocal(complex_sqrt(z)); }
static Value real_exp2(Value x) { return ir_pow(ir_like(x, 2), x); }
static Value complex_exp2(Value z) { return complex_exp(times(z, M_LN2)); }
static Value complex_log2(Value z) { return times(complex_log(z), M_LOG2E); }
static Value complex_log10(Value z) { return times(complex_log(z), M_LOG10E); }
static Value deg2rad(Value x) { return ir_scale(x, M_PI / 180); }
static Value rad2deg(Value x) { return ir_scale(x, 180 / M_PI); }

// sin(pi x) / (pi x)
static Value sinc(Value x) {
  Value angle = ir_scale(x, M_PI);
  Value sine = ir_dtype_in(x, COMPLEXES) ? complex_sin(angle) : ir_sin(angle);
  return constant_if(equals(x, 0), 1, divided(sine, angle));
}

// log(x / (1 - x)), with x first brought into [eps, 1 - eps]
static Value logit(Call *c) {
  Value x = arg_tensor(c, "self");
  if (arg_given(c, "eps") && arg_float(c, "eps") >= 0) {
    Value low = widen(arg_element(c, "eps", c->dtype)),
          high = widen(cast(one_minus(low), c->dtype));
    x = ir_select(ir_lt(x, low), low, ir_min(x, high));
  }
  return ir_log(ir_div(x, one_minus(x)));
}

// x * log(y), which is 0 where x is, unless y is NaN
static Value times_logarithm(Call *c) {
  Value x = arg_tensor(c, "self"), y = arg_tensor(c, "other");
  return constant_if(ir_and(equals(x, 0), ir_eq(y, y)), 0, ir_mul(x, c->op->unary(y)));
}

enum { BASE_E, BASE_2 };

// At the same infinite real part, the imaginary part is the angle of the sum, or does not matter.
static Value sum_of_infinities(Value low, Value high) {
  if (!ir_dtype_in(low, COMPLEXES)) return low;
  Value sum = ir_add(complex_exp(low), complex_exp(high));
  return ir_select(below(ir_real(low), 0), low, complex_log(sum));
}

// log(exp(a) + exp(b)) = high + log1p(exp(low - high))
static Value log_of_sum_in(int base, Value a, Value b) {
  bool is_complex = ir_dtype_in(a, COMPLEXES);
  Value in_order = ir_lt(ir_real(a), ir_real(b));
  Value low = ir_select(in_order, a, b), high = ir_select(in_order, b, a), gap = ir_sub(low, high);
  if (base == BASE_2) gap = times_real(gap, ir_like(ir_real(a), M_LN2));
  Value rest = is_complex ? complex_log1p(complex_exp(gap)) : ir_log1p(ir_exp(gap));
  if (base == BASE_2) rest = times_real(rest, ir_like(ir_real(a), M_LOG2E));
  Value same_infinity = ir_and(is_infinite(ir_real(a)), ir_eq(ir_real(a), ir_real(b)));
  Value y = ir_select(same_infinity, sum_of_infinities(low, high), ir_add(high, rest));
  if (!is_complex) return y;
  Value undefined = ir_complex_scalar(a.b, ir_dtype(a), NAN, NAN);
  return ir_select(ir_or(ir_is_nan(a), ir_is_nan(b)), undefined, y);
}

Value log_of_sum(Value a, Value b) { return log_of_sum_in(BASE_E, a, b); }

static Value logaddexp(Call *c) {
  return log_of_sum_in(c->op->variant, arg_tensor(c, "self"), arg_tensor(c, "other"));
}

#define FUNCTION(names, real, complex)                                                 \
  {                                                                                    \
    names, function, PROMOTE_INT_TO_FLOAT, .data = &(const Function) { real, complex } \
  }

const Op elementary_ops[] = {
    FUNCTION("aten.reciprocal.default prims.reciprocal.default", ir_reciprocal, complex_reciprocal),
    FUNCTION("aten.sqrt.default prims.sqrt.default", ir_sqrt, complex_sqrt),
    FUNCTION("aten.rsqrt.default prims.rsqrt.default", ir_rsqrt, complex_rsqrt),
    {"prims.cbrt.default", unary_rule, PROMOTE_DEFAULT, FLOATS, .unary = ir_cbrt},
    {"aten.hypot.default prims.hypot.default", binary_rule, PROMOTE_DEFAULT, FLOATS,
     .binary = real_hypot},

    FUNCTION("aten.exp.default prims.exp.default", ir_exp, complex_exp),
    FUNCTION("aten.exp2.default aten.special_exp2.default prims.exp2.default", real_exp2,
             complex_exp2),
    FUNCTION("aten.expm1.default aten.special_expm1.default prims.expm1.default", ir_expm1,
             ir_expm1),
    FUNCTION("aten.sigmoid.default aten.special_expit.default", ir_logistic, complex_logistic),
    FUNCTION("aten.log.default prims.log.default", ir_log, complex_log),
    FUNCTION("aten.log2.default prims.log2.default", real_log2, complex_log2),
    FUNCTION("aten.log10.default prims.log10.default", real_log10, complex_log10),
    FUNCTION("aten.log1p.default aten.special_log1p.default prims.log1p.default", ir_log1p,
             complex_log1p),
    {"aten.logit.default aten.special_logit.default", logit, PROMOTE_INT_TO_FLOAT, ORDERED},
    {"aten.xlogy.Tensor aten.xlogy.Scalar_Self aten.xlogy.Scalar_Other aten.special_xlogy.default "
     "aten.special_xlogy.self_scalar aten.special_xlogy.other_scalar",
     times_logarithm, PROMOTE_INT_TO_FLOAT, ORDERED, .unary = ir_log},
    {"aten.special_xlog1py.default aten.special_xlog1py.self_scalar "
     "aten.special_xlog1py.other_scalar",
     times_logarithm, PROMOTE_INT_TO_FLOAT, ORDERED, .unary = ir_log1p},
    {"aten.logaddexp.default", logaddexp, PROMOTE_DEFAULT, INEXACT, .variant = BASE_E},
    {"aten.logaddexp2.default", logaddexp, PROMOTE_DEFAULT, INEXACT, .variant = BASE_2},

    FUNCTION("aten.sin.default prims.sin.default", ir_sin, complex_sin),
    FUNCTION("aten.cos.default prims.cos.default", ir_cos, complex_cos),
    FUNCTION("aten.tan.default prims.tan.default", ir_tan, complex_tan),
    FUNCTION("aten.sinc.default aten.special_sinc.default", sinc, sinc),
    FUNCTION("aten.asin.default aten.arcsin.default prims.asin.default", real_asin, complex_asin),
    FUNCTION("aten.acos.default aten.arccos.default prims.acos.default", real_acos, complex_acos),
    FUNCTION("aten.atan.default aten.arctan.default prims.atan.default", real_atan, complex_atan),
    {"aten.atan2.default aten.arctan2.default prims.atan2.default", binary_rule,
     PROMOTE_INT_TO_FLOAT, ORDERED, .binary = ir_atan2},
    {"aten.deg2rad.default", unary_rule, PROMOTE_INT_TO_FLOAT, ORDERED, .unary = deg2rad},
    {"aten.rad2deg.default", unary_rule, PROMOTE_INT_TO_FLOAT, ORDERED, .unary = rad2deg},

    FUNCTION("aten.sinh.default prims.sinh.default", real_sinh, complex_sinh),
    FUNCTION("aten.cosh.default prims.cosh.default", real_cosh, complex_cosh),
    FUNCTION("aten.tanh.default prims.tanh.default", ir_tanh, complex_tanh),
    FUNCTION("aten.asinh.default aten.arcsinh.default prims.asinh.default", real_asinh,
             complex_asinh),
    FUNCTION("aten.acosh.default aten.arccosh.default prims.acosh.default", real_acosh,
             complex_acosh),
    FUNCTION("aten.atanh.default aten.arctanh.default prims.atanh.default", real_atanh,
             complex_atanh),
    {0},
};
