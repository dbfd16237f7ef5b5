// The inverse of the error function, and the normal distribution's tails.
#include "ir/nn.h"
#include "lower/math/fit.h"
#include "lower/math/special.h"

// erfinv(x) / x is smooth in w = -log(1 - x^2), and tends to sqrt(w). The caller gives 1 - x^2,
// which it can form without cancelling.
static Value inverse_erf(Value x, Value complement) {
  Value w = ir_neg(ir_log(complement));
  Value tail = ir_mul(ir_sqrt(w), fitted(&FIT_ERFINV_TAIL, ir_log(w)));
  Value ratio = ir_select(below(w, 6.25), fitted(&FIT_ERFINV_CENTRE, w), tail);
  return ir_mul(x, constant_if(equals(complement, 0), INFINITY, ratio));
}

Value special_erfinv(Value x) { return inverse_erf(x, ir_mul(one_minus(x), ir_offset(x, 1))); }

// sqrt(2) erfinv(2p - 1)
Value special_ndtri(Value p) {
  Value twice = ir_add(p, p), complement = ir_mul(twice, ir_sub(ir_like(p, 2), twice));
  return ir_scale(inverse_erf(ir_offset(twice, -1), complement), M_SQRT2);
}

// log(erfc(-t) / 2), with t = x / sqrt(2). On the left, erfcx keeps it from underflowing.
Value special_log_ndtr(Value x) {
  Value t = ir_scale(x, M_SQRT1_2);
  Value left = ir_sub(ir_log(ir_scale(ir_erfcx(ir_neg(t)), 0.5)), ir_square(t));
  return ir_select(below(x, -1), left, ir_log1p(ir_scale(ir_erfc(t), -0.5)));
}
