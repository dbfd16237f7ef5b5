// How a gamma or a Dirichlet sample moves with its parameter, while its quantile stays the same.
//
// That is -(dF/da) / f, for the distribution function F and the density f. dF/da is the integral of
// f (d log f / da) over either tail. The tail away from the mode is a smooth, falling function of
// s, the distance from the sample in log x or in logit x.
#include "lower/math/special.h"
#include "lower/rule.h"

// The integral over s > 0 by the double-exponential rule of Ooura and Mori: s = exp(u - exp(-u)),
// at even steps of u. The nodes span 1e-16 to 5e3 times the distance over which the tail falls.
typedef struct {
  Value s, weights;  // Along a new last dimension.
} Nodes;

static Nodes nodes_for(Value rate) {
  enum { COUNT = 192, PER_UNIT = 16 };
  Value u =
      ir_offset(ir_scale(ir_range(rate.b, ir_dtype(rate), size_of(COUNT)), 1.0 / PER_UNIT), -3.5);
  Value decay = ir_exp(ir_neg(u)), s = ir_div(ir_exp(ir_sub(u, decay)), rate);
  return (Nodes){s, ir_mul(s, ir_scale(ir_offset(decay, 1), 1.0 / PER_UNIT))};
}

static Value integral(const Nodes *nodes, Value factor, Value log_density) {
  Value terms = ir_mul(ir_mul(factor, nodes->weights), ir_exp(log_density));
  return ir_reduce(terms, AXES(ir_rank(terms) - 1), &SUM);
}

// Large parameters cancel in the density's logarithm.
static Value operand(Call *c, const char *name) {
  Value x = ir_unsqueeze(arg_tensor(c, name), -1);
  return has_fast_float64(c) ? ir_convert(x, HLOW_FLOAT64) : x;
}

static Value finished(Call *c, Value x, Value area) {
  x = ir_squeeze(x, ir_rank(x) - 1);
  return ir_convert(zero_unless(ir_not(equals(x, 0)), ir_mul(x, area)), c->compute);
}

// With t = x exp(r), the density of log t is that at x times exp(a r - x (exp(r) - 1)).
static Value gamma_gradient(Call *c) {
  Value a = operand(c, "self"), x = operand(c, "output"), is_lower = ir_lt(x, a);
  Nodes nodes = nodes_for(ir_add(ir_abs(ir_sub(a, x)), ir_sqrt(x)));
  Value r = negated_if(is_lower, nodes.s);
  Value slope = ir_add(ir_sub(ir_log(x), special_digamma(a)), r);
  Value fall = ir_sub(ir_mul(a, r), ir_mul(x, ir_expm1(r)));
  return finished(c, x, integral(&nodes, negated_if(is_lower, slope), fall));
}

// x follows Beta(a, total - a). The upper tail is the lower one of 1 - x, which is then p.
static Value dirichlet_gradient(Call *c) {
  Value x = operand(c, "x"), a = operand(c, "alpha"), total = operand(c, "total");
  Value mean = ir_mul(total, x), is_lower = ir_lt(mean, a), rest = one_minus(x);
  Nodes nodes = nodes_for(ir_add(ir_abs(ir_sub(a, mean)), ir_sqrt(ir_mul(mean, rest))));
  Value p = ir_select(is_lower, x, rest), q = ir_select(is_lower, rest, x), r = ir_neg(nodes.s);
  Value change = ir_mul(p, ir_expm1(r));
  Value shrink = ir_select(above(change, -0.5), ir_log1p(change),
                           ir_log(ir_add(q, ir_mul(p, ir_exp(r)))));  // log(q + p exp(r))
  Value log_t = ir_sub(ir_add(ir_log(x), zero_unless(is_lower, r)), shrink);
  Value slope = ir_sub(log_t, ir_sub(special_digamma(a), special_digamma(total)));
  Value fall = ir_sub(ir_mul(ir_select(is_lower, a, ir_sub(total, a)), r), ir_mul(total, shrink));
  return finished(c, x, integral(&nodes, negated_if(is_lower, slope), fall));
}

const Op sampling_backward_ops[] = {
    {"aten._standard_gamma_grad.default", gamma_gradient, PROMOTE_SAME, FLOATS},
    {"aten._dirichlet_grad.default", dirichlet_gradient, PROMOTE_SAME, FLOATS},
    {0},
};
