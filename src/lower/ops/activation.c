// Activation functions.
#include "ir/nn.h"
#include "lower/rule.h"

static Value relu(Value x) { return ir_max(x, ir_like(x, 0)); }
static Value silu(Value x) { return ir_mul(x, ir_logistic(x)); }

static Value gelu(Call *c) {
  Value x = arg_tensor(c, "self");
  return arg_choice(c, "approximate", "none tanh") ? ir_gelu_tanh(x) : ir_gelu(x);
}

// ---- Softmax

// log_softmax(x) = (x - max) - log(sum(exp(x - max)))
static Value log_softmax(Value x, int dim) {
  x = ir_rounded(x);
  Value shifted = ir_sub(x, ir_reduce_keep(x, AXES(dim), &MAXIMUM));
  return ir_sub(shifted, ir_log(ir_reduce_keep(ir_exp(shifted), AXES(dim), &SUM)));
}

enum { PLAIN, SAFE, LOG };

static Value softmax(Call *c) {
  Value self = arg_tensor(c, "self");
  DType dtype = arg_bool(c, "half_to_float") ? HLOW_FLOAT32 : arg_dtype(c, "dtype", ir_dtype(self));
  if (!dtype_in(dtype, FLOATS))
    return invalid(c, "softmax needs floats, not %s", ir_type_text(self));
  int dim = arg_dim(c, "dim", ir_rank(self));
  Value x = widen(cast(ir_rank(self) ? self : ir_flatten(self), dtype));
  Value y =
      c->op->variant == LOG ? log_softmax(x, dim) : ir_softmax(x, dim, c->op->variant == SAFE);
  return result_strided(c, cast(ir_reshape(y, ir_shape(self)), dtype), (Shape){0});
}

const Op activation_ops[] = {
    {"aten.relu.default", unary_rule, PROMOTE_NO_OPMATH, REALS, .unary = relu},
    {"aten.silu.default", unary_rule, PROMOTE_DEFAULT, INEXACT, .unary = silu},
    {"aten.gelu.default", gelu, PROMOTE_DEFAULT, FLOATS},
    {"aten.softmax.int aten._softmax.default aten.special_softmax.default", softmax,
     .variant = PLAIN},
    {"aten._safe_softmax.default", softmax, .variant = SAFE},
    {"aten.log_softmax.int aten._log_softmax.default aten.special_log_softmax.default", softmax,
     .variant = LOG},
    {0},
};
