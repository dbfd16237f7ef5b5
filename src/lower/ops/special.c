// Special functions.
#include "ir/nn.h"
#include "lower/rule.h"

const Op special_ops[] = {
    {"aten.erf.default aten.special_erf.default", unary_rule, PROMOTE_INT_TO_FLOAT, ORDERED,
     .unary = ir_erf},
    {"aten.erfc.default aten.special_erfc.default", unary_rule, PROMOTE_INT_TO_FLOAT, ORDERED,
     .unary = ir_erfc},
    {0},
};
