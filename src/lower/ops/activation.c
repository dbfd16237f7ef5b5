// Activation functions.
#include "lower/ops/activation.h"
#include "ir/nn.h"
#include "lower/math/elementary.h"
#include "lower/rule.h"

// ---- Made of straight pieces

static Value relu(Value x) { return ir_max(x, ir_like(x, 0)); }
static Value relu6(Value x) { return ir_min(relu(x), ir_like(x, 6)); }
static Value hardsigmoid(Value x) { return ir_div(relu6(ir_offset(x, 3)), ir_like(x, 6)); }
static Value hardswish(Value x) { return ir_div(ir_mul(x, relu6(ir_offset(x, 3))), ir_like(x, 6)); }
static Value leaky(Value x, Value slope) { return ir_select(above(x, 0), x, ir_mul(x, slope)); }

static Value add_relu(Call *c) {
  return relu(aten(c, "aten.add.Tensor", c->args.at, c->args.count));
}

// Unlike clamp's, the bounds do not promote: for integers they are truncated.
static Value hardtanh(Call *c) {
  DType dtype = dtype_in(c->dtype, INTEGERS) ? HLOW_INT64 : HLOW_FLOAT64;
  Arg low = as_number(arg_element(c, "min_val", dtype)),
      high = as_number(arg_element(c, "max_val", dtype));
  return aten(c, "aten.clamp.default", ARGS(*arg_named(c, "self"), low, high));
}

static Value threshold(Call *c) {
  Value x = arg_tensor(c, "self");
  return ir_select(ir_le(x, arg_element(c, "threshold", c->compute)),
                   arg_element(c, "value", c->compute), x);
}

static Value hardshrink(Call *c) {
  Value x = arg_tensor(c, "self");
  return constant_if(ir_le(ir_abs(x), arg_element(c, "lambd", c->dtype)), 0, x);
}

static Value softshrink(Call *c) {
  Value x = arg_tensor(c, "self"), lambda = arg_element(c, "lambd", c->compute);
  check(c, at_least(lambda, 0), "softshrink's lambda cannot be negative");
  return constant_if(ir_le(ir_abs(x), lambda), 0, ir_sub(x, real_copysign(lambda, x)));
}

static Value leaky_relu(Call *c) {
  Value x = arg_tensor(c, "self");
  return leaky(x, arg_scalar(c, "negative_slope", x));
}

// One slope, or one for each channel.
static Value prelu(Call *c) {
  Value x = arg_tensor(c, "self"), weight = arg_tensor(c, "weight");
  if (ir_rank(weight) > 1) return invalid(c, "prelu's weight must be a scalar or a vector");
  if (size_is(ir_numel(weight), 1)) return leaky(x, ir_reshape(weight, (Shape){0}));
  Size channels = ir_rank(x) > 1 ? ir_dim(x, 1) : size_of(1);
  if (!REQUIRE_EQ(c, ir_numel(weight), channels, "prelu needs one weight, or one for each channel"))
    return ir_poison(c->b);
  return leaky(x, ir_broadcast_in(weight, ir_shape(x), AXES(1)));
}

enum { NOISE_DROPPED, NOISE_WRITTEN, NOISE_RETURNED };

// The slope is drawn from [lower, upper) in training, and is otherwise their mean. Training records
// each element's factor as the noise.
static Value rrelu(Call *c) {
  Value x = arg_tensor(c, "self"), noise = arg_tensor(c, "noise");
  double lower = arg_float(c, "lower"), upper = arg_float(c, "upper");
  if (!(lower <= upper)) return invalid(c, "rrelu's lower bound cannot exceed its upper bound");
  Value slope = ir_like(x, (lower + upper) / 2);
  if (arg_bool(c, "training")) {
    Value u = random_uniform(c, c->compute, ir_shape(x));
    slope = widen(cast(ir_offset(ir_scale(u, upper - lower), lower), c->dtype));
    noise = ir_select(at_most(x, 0), slope, ir_like(x, 1));
    if (c->op->variant == NOISE_WRITTEN) write_tensor(c, arg_alias(c, "noise"), noise);
  }
  Value y = leaky(x, slope);
  return c->op->variant == NOISE_RETURNED ? results(c, VALUES(y, noise)) : y;
}

// ---- Smooth

static Value silu(Value x) {
  if (ir_dtype_in(x, COMPLEXES)) return complex_div(x, ir_offset(complex_exp(ir_neg(x)), 1));
  return ir_mul(x, ir_logistic(x));
}

static Value mish(Value x) { return ir_mul(x, ir_tanh(ir_log1p(ir_exp(x)))); }

// scale * (x > 0 ? x : alpha * (exp(input_scale * x) - 1))
static Value exponential_linear(Value x, Value alpha, Value scale, Value input_scale) {
  Value curve = ir_mul(ir_expm1(ir_mul(x, input_scale)), ir_mul(alpha, scale));
  return ir_select(above(x, 0), ir_mul(x, scale), curve);
}

static Value elu(Call *c) {
  Value x = arg_tensor(c, "self");
  return exponential_linear(x, arg_scalar(c, "alpha", x), arg_scalar(c, "scale", x),
                            arg_scalar(c, "input_scale", x));
}

static Value celu(Call *c) {
  Value x = arg_tensor(c, "self"), alpha = arg_scalar(c, "alpha", x);
  check(c, ir_not(equals(alpha, 0)), "celu's alpha cannot be 0");
  return exponential_linear(x, alpha, ir_like(x, 1), ir_reciprocal(alpha));
}

static Value selu(Value x) {
  return exponential_linear(x, ir_like(x, 1.6732632423543772), ir_like(x, 1.0507009873554805),
                            ir_like(x, 1));
}

// log(1 + exp(beta * x)) / beta
static Value softplus(Call *c) {
  Value x = arg_tensor(c, "self"), beta = arg_scalar(c, "beta", x), z = ir_mul(beta, x);
  return ir_select(ir_gt(z, arg_scalar(c, "threshold", x)), x, ir_div(ir_log1p(ir_exp(z)), beta));
}

static Value decay(Value x) { return ir_exp(ir_neg(ir_abs(x))); }

// min(x, 0) - log(1 + exp(-|x|))
static Value log_sigmoid(Value x) { return ir_sub(ir_min(x, ir_like(x, 0)), ir_log1p(decay(x))); }

static Value log_sigmoid_forward(Call *c) {
  Value x = arg_tensor(c, "self");
  return results(c, VALUES(log_sigmoid(x), decay(x)));
}

Gated glu_halves(Call *c) {
  Value x = arg_tensor(c, "self");
  if (!ir_rank(x)) invalid(c, "glu needs at least one dimension");
  int dim = arg_dim(c, "dim", ir_rank(x));
  Size half = size_div(ir_dim(x, dim), 2);
  REQUIRE_EQ(c, size_mod(ir_dim(x, dim), 2), 0, "glu needs a dimension of even size");
  return (Gated){ir_narrow(x, dim, size_of(0), half), ir_logistic(ir_narrow(x, dim, half, half)),
                 dim};
}

static Value glu(Call *c) {
  Gated halves = glu_halves(c);
  return ir_mul(halves.first, halves.gate);
}

static Value gelu(Call *c) {
  Value x = arg_tensor(c, "self");
  return arg_choice(c, "approximate", "none tanh") ? ir_gelu_tanh(x) : ir_gelu(x);
}

// ---- Softmax

// log_softmax(x) = (x - max) - log(sum(exp(x - max))). Along the last dimension, PyTorch keeps the
// sum and its logarithm in the result's dtype.
static Value log_softmax(Value x, int dim, DType dtype) {
  DType kept = dim == ir_rank(x) - 1 ? dtype : ir_dtype(x);
  x = ir_rounded(x);
  Value shifted = ir_sub(x, ir_reduce_keep(x, AXES(dim), &MAXIMUM));
  Value sum = widen(cast(ir_reduce_keep(ir_exp(shifted), AXES(dim), &SUM), kept));
  return ir_sub(shifted, widen(cast(ir_log(sum), kept)));
}

enum { PLAIN, SAFE, LOG };

static Value softmax(Call *c) {
  Value self = arg_tensor(c, "self");
  DType dtype = arg_bool(c, "half_to_float") ? HLOW_FLOAT32 : arg_dtype(c, "dtype", ir_dtype(self));
  if (!dtype_in(dtype, FLOATS))
    return invalid(c, "softmax needs floats, not %s", ir_type_text(self));
  int dim = arg_dim(c, "dim", ir_rank(self));
  Value x = widen(cast(ir_rank(self) ? self : ir_flatten(self), dtype));
  Value y = c->op->variant == LOG ? log_softmax(x, dim, dtype)
                                  : ir_softmax(x, dim, c->op->variant == SAFE);
  return result_strided(c, cast(ir_reshape(y, ir_shape(self)), dtype), (Shape){0});
}

const Op activation_ops[] = {
    {"aten.relu.default", unary_rule, PROMOTE_NO_OPMATH, REALS, .unary = relu},
    {"aten.relu6.default", unary_rule, PROMOTE_NO_OPMATH, REALS, .unary = relu6},
    {"aten._add_relu.Tensor aten._add_relu.Scalar", add_relu, PROMOTE_NO_OPMATH, REALS},
    {"aten.hardsigmoid.default", unary_rule, PROMOTE_DEFAULT, FLOATS, .unary = hardsigmoid},
    {"aten.hardswish.default", unary_rule, PROMOTE_DEFAULT, FLOATS, .unary = hardswish},
    {"aten.hardtanh.default", hardtanh, PROMOTE_NO_OPMATH, REALS},
    {"aten.threshold.default", threshold, PROMOTE_DEFAULT, REALS},
    {"aten.hardshrink.default", hardshrink, PROMOTE_NO_OPMATH, FLOATS},
    {"aten.softshrink.default", softshrink, PROMOTE_DEFAULT, FLOATS},
    {"aten.leaky_relu.default", leaky_relu, PROMOTE_DEFAULT, FLOATS},
    {"aten.prelu.default", prelu, PROMOTE_SAME, FLOATS},
    {"aten._prelu_kernel.default", binary_rule, PROMOTE_SAME, FLOATS, .binary = leaky},
    {"aten.rrelu.default", rrelu, PROMOTE_DEFAULT, FLOATS, .variant = NOISE_DROPPED},
    {"aten.rrelu_with_noise.default", rrelu, PROMOTE_DEFAULT, FLOATS, "self",
     .variant = NOISE_WRITTEN},
    {"aten.rrelu_with_noise_functional.default", rrelu, PROMOTE_DEFAULT, FLOATS, "self",
     .variant = NOISE_RETURNED},
    {"aten.mish.default", unary_rule, PROMOTE_DEFAULT, FLOATS, .unary = mish},
    {"aten.elu.default", elu, PROMOTE_DEFAULT, FLOATS},
    {"aten.celu.default", celu, PROMOTE_DEFAULT, FLOATS},
    {"aten.selu.default", unary_rule, PROMOTE_DEFAULT, FLOATS, .unary = selu},
    {"aten.softplus.default", softplus, PROMOTE_DEFAULT, FLOATS},
    {"aten.log_sigmoid.default", unary_rule, PROMOTE_DEFAULT, FLOATS, .unary = log_sigmoid},
    {"aten.log_sigmoid_forward.default", log_sigmoid_forward, PROMOTE_DEFAULT, FLOATS},
    {"aten.glu.default", glu, PROMOTE_DEFAULT, FLOATS},
    {"aten.silu.default", unary_rule, PROMOTE_DEFAULT, INEXACT, .unary = silu},
    {"aten.gelu.default", gelu, PROMOTE_DEFAULT, FLOATS},
    {"aten.softmax.int aten._softmax.default aten.special_softmax.default", softmax,
     .variant = PLAIN},
    {"aten._safe_softmax.default", softmax, .variant = SAFE},
    {"aten.log_softmax.int aten._log_softmax.default aten.special_log_softmax.default", softmax,
     .variant = LOG},
    {0},
};
