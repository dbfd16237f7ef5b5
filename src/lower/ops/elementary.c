// Roots, exponentials, logarithms and trigonometry.
#include "ir/nn.h"
#include "lower/rule.h"

#define FLOAT_FUNCTION(names, function, dtypes) \
  { names, unary_rule, PROMOTE_INT_TO_FLOAT, dtypes, .unary = (function) }

const Op elementary_ops[] = {
    FLOAT_FUNCTION("aten.reciprocal.default", ir_reciprocal, ANY_DTYPE),
    FLOAT_FUNCTION("aten.sqrt.default", ir_sqrt, ANY_DTYPE),
    FLOAT_FUNCTION("aten.rsqrt.default", ir_rsqrt, ANY_DTYPE),
    FLOAT_FUNCTION("aten.exp.default", ir_exp, ANY_DTYPE),
    FLOAT_FUNCTION("aten.log.default", ir_log, ANY_DTYPE),
    FLOAT_FUNCTION("aten.sin.default", ir_sin, ANY_DTYPE),
    FLOAT_FUNCTION("aten.cos.default", ir_cos, ANY_DTYPE),
    FLOAT_FUNCTION("aten.tanh.default", ir_tanh, ANY_DTYPE),
    FLOAT_FUNCTION("aten.sigmoid.default aten.special_expit.default", ir_logistic, ANY_DTYPE),
    FLOAT_FUNCTION("aten.erf.default aten.special_erf.default", ir_erf, ORDERED),
    FLOAT_FUNCTION("aten.erfc.default aten.special_erfc.default", ir_erfc, ORDERED),
    {0},
};
