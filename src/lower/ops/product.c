// Matrix and vector products.
#include "lower/rule.h"

// torch.matmul. A vector acts as one row on the left, or as one column on the right.
static Value product(Value a, Value b) {
  // XLA's dot adds up one term after another, which is far less accurate than its reduction.
  if (ir_rank(a) == 1 && ir_rank(b) == 1 && size_eq(ir_dim(a, 0), ir_dim(b, 0)) != NO)
    return ir_reduce(ir_mul(a, b), AXES(0), &SUM);
  Value y =
      ir_matmul(ir_rank(a) == 1 ? ir_unsqueeze(a, 0) : a, ir_rank(b) == 1 ? ir_unsqueeze(b, 1) : b);
  if (ir_rank(a) == 1) return ir_squeeze(y, ir_rank(y) - 2);
  return ir_rank(b) == 1 ? ir_squeeze(y, ir_rank(y) - 1) : y;
}

static Value matmul(Call *c) {
  return result_strided(c, cast(product(arg_tensor(c, "0"), arg_tensor(c, "1")), c->dtype),
                        (Shape){0});
}

// The ranks that an operator insists on, as a row's variant.
#define RANKS(left, right) ((left)*4 + (right))

static Value ranked_product(Call *c, const char *left, const char *right) {
  Value a = arg_tensor(c, left), b = arg_tensor(c, right);
  if (ir_rank(b) > 3 || RANKS(ir_rank(a), ir_rank(b)) != c->op->variant ||
      (ir_rank(a) == 3 && size_eq(ir_dim(a, 0), ir_dim(b, 0)) == NO))
    return invalid(c, "%s and %s cannot be multiplied by this operator", ir_type_text(a),
                   ir_type_text(b));
  return product(a, b);
}

static Value mm(Call *c) { return ranked_product(c, "0", "1"); }

static Value times(Call *c, const char *factor, Value x) {
  Value number = arg_scalar(c, factor, x);
  return ir_is_splat_of(number, 1) ? x : ir_mul(x, number);
}

// beta * self + alpha * product. A beta of 0 ignores self, NaN included.
static Value addmm(Call *c) {
  Value y = times(c, "alpha", ranked_product(c, "1", "2"));
  Value self = arg_tensor(c, "self"), ignored = ir_eq(arg_scalar(c, "beta", y), ir_like(y, 0));
  Value addend = ir_select(ignored, ir_like(y, 0), times(c, "beta", self));
  return ir_add(y, ir_broadcast(addend, ir_shape(y)));
}

static Value linear(Call *c) {
  Value x = arg_tensor(c, "input"), weight = arg_tensor(c, "weight"), bias = arg_tensor(c, "bias");
  if (ir_rank(weight) > 2)
    return invalid(c, "the weight must be a matrix, not %s", ir_type_text(weight));
  DotDims dims = {.lhs_contract = AXES(ir_rank(x) - 1), .rhs_contract = AXES(ir_rank(weight) - 1)};
  Value y = ir_dot(x, weight, dims);
  return result_strided(c, cast(ir_present(bias) ? ir_add(y, bias) : y, c->dtype), (Shape){0});
}

const Op product_ops[] = {
    {"aten.matmul.default aten.linalg_matmul.default", matmul, PROMOTE_SAME, NUMBERS},
    {"aten.dot.default", mm, PROMOTE_SAME, NUMBERS, .variant = RANKS(1, 1)},
    {"aten.mv.default", mm, PROMOTE_SAME, NUMBERS, .variant = RANKS(2, 1)},
    {"aten.mm.default", mm, PROMOTE_SAME, NUMBERS, .variant = RANKS(2, 2)},
    {"aten.bmm.default", mm, PROMOTE_SAME, NUMBERS, .variant = RANKS(3, 3)},
    {"aten.addmv.default", addmm, PROMOTE_SAME, NUMBERS, .variant = RANKS(2, 1)},
    {"aten.addmm.default", addmm, PROMOTE_SAME, NUMBERS, .variant = RANKS(2, 2)},
    {"aten.baddbmm.default", addmm, PROMOTE_SAME, NUMBERS, .variant = RANKS(3, 3)},
    {"aten.linear.default", linear, PROMOTE_SAME, NUMBERS},
    {0},
};
