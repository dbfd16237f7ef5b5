// Special functions. The long formulas are in lower/math.
#include "lower/math/special.h"

#include "ir/nn.h"
#include "lower/rule.h"

// An elementwise composite, so that passes see one node until it is expanded.
typedef struct {
  Composite composite;
  Value (*unary)(Value x);
  Value (*of_order)(Value x, int n);
  int order;
} Special;

static Value expand(Value self) {
  const Special *f = ir_node(self)->detail;
  return f->unary ? f->unary(ir_operand(self, 0)) : f->of_order(ir_operand(self, 0), f->order);
}

// PyTorch has most special functions only for float32 and float64.
static Value wide_operand(Call *c, const char *name) {
  if (c->dtype == c->compute) return arg_tensor(c, name);
  return invalid(c, "PyTorch does not define this operator for %s", hlow_dtype_name(c->dtype));
}

static Value wide_special(Call *c) {
  return ir_composite(c->op->data, (Node){OPERANDS(wide_operand(c, "0"))});
}

static Value special(Call *c) {
  return ir_composite(c->op->data, (Node){OPERANDS(arg_tensor(c, "0"))});
}

static Value broadcast_pair(BinaryFunction function, Value x, Value y) {
  Shape shape = ir_shape(ir_add(x, y));
  return function(ir_broadcast(x, shape), ir_broadcast(y, shape));
}

static Value igamma(Value a, Value x) { return broadcast_pair(special_igamma, a, x); }
static Value igammac(Value a, Value x) { return broadcast_pair(special_igammac, a, x); }

static Value zeta(Call *c) {
  return broadcast_pair(special_zeta, wide_operand(c, "self"), arg_tensor(c, "other"));
}

// (1 + erf(x / sqrt(2))) / 2, where PyTorch rounds each step to the dtype
static Value ndtr(Call *c) {
  Value t = widen(cast(ir_scale(arg_tensor(c, "self"), M_SQRT1_2), c->dtype));
  return ir_scale(ir_offset(widen(cast(ir_erf(t), c->dtype)), 1), 0.5);
}

// -x log(x)
static Value entr(Value x) {
  return constant_if(below(x, 0), -INFINITY,
                     constant_if(equals(x, 0), 0, ir_neg(ir_mul(x, ir_log(x)))));
}

// sin(x) / x
static Value spherical_j0(Value x) {
  return constant_if(equals(x, 0), 1, constant_if(is_infinite(x), 0, ir_div(ir_sin(x), x)));
}

// (-1)^(n + 1) n! zeta(n + 1, x)
static Value polygamma(Call *c) {
  Value x = arg_tensor(c, "self");
  double n = arg_float(c, "n");
  if (n < 0) return invalid(c, "polygamma's order cannot be negative");
  if (n < 2) return n == 0 ? special_digamma(x) : special_trigamma(x);
  return ir_scale(special_zeta(ir_full_like(x, n + 1), x), (fmod(n, 2) ? 1 : -1) * tgamma(n + 1));
}

// Its arguments are in another order than its twin's, so it is not derived.
static Value polygamma_in_place(Call *c) {
  write_tensor(c, arg_alias(c, "self"), polygamma(c));
  return result_alias(c, arg_alias(c, "self"));
}

// p (p - 1) / 4 log(pi) + the sum of lgamma(x - k / 2) over k < p, with each step rounded
static Value mvlgamma(Call *c) {
  Value x = arg_tensor(c, "self");
  int64_t p = arg_int(c, "p");
  if (p < 1) return invalid(c, "mvlgamma's p must be at least 1");
  Value halves = widen(cast(ir_scale(ir_range(c->b, c->compute, size_of(p)), 0.5), c->dtype));
  Value points = widen(cast(ir_sub(ir_unsqueeze(x, -1), halves), c->dtype));
  Value terms = widen(cast(special_lgamma(points), c->dtype));
  Value sum = widen(cast(ir_reduce(terms, AXES(ir_rank(x)), &SUM), c->dtype));
  return ir_offset(sum, (double)p * (double)(p - 1) * log(M_PI) / 4);
}

#define FUNCTION(names, function) \
  { names, unary_rule, PROMOTE_INT_TO_FLOAT, ORDERED, .unary = (function) }
#define COMPOSITE(names, rule, name, ...)                                  \
  {                                                                        \
    names, rule, PROMOTE_INT_TO_FLOAT, ORDERED, .data = &(const Special) { \
      {name, expand, true}, __VA_ARGS__                                    \
    }                                                                      \
  }
#define UNARY(names, rule, function) COMPOSITE(names, rule, #function, function)
#define BESSEL(names, rule, function, n) COMPOSITE(names, rule, #function #n, NULL, function, n)

const Op special_ops[] = {
    FUNCTION("aten.erf.default aten.special_erf.default prims.erf.default", ir_erf),
    FUNCTION("aten.erfc.default aten.special_erfc.default prims.erfc.default", ir_erfc),
    UNARY("aten.special_erfcx.default prims.erfcx.default", wide_special, ir_erfcx),
    UNARY("aten.erfinv.default aten.special_erfinv.default prims.erf_inv.default", special,
          special_erfinv),
    {"aten.special_ndtr.default", ndtr, PROMOTE_INT_TO_FLOAT, ORDERED},
    UNARY("aten.special_ndtri.default prims.ndtri.default", wide_special, special_ndtri),
    UNARY("aten.special_log_ndtr.default", wide_special, special_log_ndtr),
    FUNCTION("aten.special_entr.default", entr),

    UNARY("aten.lgamma.default aten.special_gammaln.default prims.lgamma.default", special,
          special_lgamma),
    {"aten.mvlgamma.default aten.special_multigammaln.default", mvlgamma, PROMOTE_INT_TO_FLOAT,
     REALS},
    UNARY("aten.digamma.default aten.special_digamma.default aten.special_psi.default "
          "prims.digamma.default",
          special, special_digamma),
    {"aten.polygamma.default aten.special_polygamma.default", polygamma, PROMOTE_INT_TO_FLOAT,
     ORDERED},
    {"aten.polygamma_.default", polygamma_in_place, PROMOTE_DEFAULT, FLOATS},
    {"aten.special_zeta.default aten.special_zeta.self_scalar aten.special_zeta.other_scalar "
     "prims.zeta.default",
     zeta, PROMOTE_INT_TO_FLOAT, ORDERED},
    {"aten.igamma.default aten.special_gammainc.default prims.igamma.default", binary_rule,
     PROMOTE_DEFAULT, FLOATS, .binary = igamma},
    {"aten.igammac.default aten.special_gammaincc.default prims.igammac.default", binary_rule,
     PROMOTE_DEFAULT, FLOATS, .binary = igammac},

    BESSEL("aten.special_bessel_j0.default prims.bessel_j0.default", wide_special, bessel_j, 0),
    BESSEL("aten.special_bessel_j1.default prims.bessel_j1.default", wide_special, bessel_j, 1),
    BESSEL("aten.special_bessel_y0.default", wide_special, bessel_y, 0),
    BESSEL("aten.special_bessel_y1.default", wide_special, bessel_y, 1),
    BESSEL("aten.i0.default aten.special_i0.default prims.bessel_i0.default", special, bessel_i, 0),
    BESSEL("aten.special_i1.default prims.bessel_i1.default", special, bessel_i, 1),
    BESSEL("aten.special_i0e.default prims.bessel_i0e.default", special, bessel_i_scaled, 0),
    BESSEL("aten.special_i1e.default prims.bessel_i1e.default", special, bessel_i_scaled, 1),
    BESSEL("aten.special_modified_bessel_i0.default", wide_special, bessel_i, 0),
    BESSEL("aten.special_modified_bessel_i1.default", wide_special, bessel_i, 1),
    BESSEL("aten.special_modified_bessel_k0.default", wide_special, bessel_k, 0),
    BESSEL("aten.special_modified_bessel_k1.default", wide_special, bessel_k, 1),
    BESSEL("aten.special_scaled_modified_bessel_k0.default", wide_special, bessel_k_scaled, 0),
    BESSEL("aten.special_scaled_modified_bessel_k1.default", wide_special, bessel_k_scaled, 1),
    UNARY("aten.special_spherical_bessel_j0.default prims.spherical_bessel_j0.default",
          wide_special, spherical_j0),
    UNARY("aten.special_airy_ai.default", wide_special, special_airy_ai),
    {0},
};
