// Matrix and vector products.
#include "ir/grouped.h"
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

// An out_dtype of float32 keeps the digits that a narrow float's product is accumulated with.
static Value in_out_dtype(Call *c, Value y) {
  DType dtype = arg_dtype(c, "out_dtype", c->dtype);
  if (dtype != c->dtype && dtype != c->compute)
    return invalid(c, "out_dtype must be the operands' dtype, or float32 for narrower floats");
  c->dtype = dtype;
  return y;
}

static Value mm(Call *c) { return in_out_dtype(c, ranked_product(c, "0", "1")); }

static Value times(Call *c, const char *factor, Value x) {
  Value number = arg_scalar(c, factor, x);
  return ir_is_splat_of(number, 1) ? x : ir_mul(x, number);
}

// Whether eager hands a product of `terms` terms to BLAS. Its own loops take 16-bit floats, complex
// vectors, and batches of small matrices.
static Value goes_to_blas(Call *c, Value y, Size terms) {
  enum { SMALL_MATRIX_WORK = 400 };
  bool is_complex_vector = ir_rank(y) == 1 && ir_dtype_in(y, COMPLEXES);
  if (c->dtype != c->compute || is_complex_vector) return ir_int(c->b, HLOW_BOOL, false);
  if (ir_rank(y) < 3) return ir_int(c->b, HLOW_BOOL, true);
  Size work = size_mul(terms, size_mul(ir_dim(y, 1), ir_dim(y, 2)));
  return ir_ge(ir_size(c->b, HLOW_INT64, work), ir_int(c->b, HLOW_INT64, SMALL_MATRIX_WORK));
}

// beta * self + alpha * y. A beta of 0 ignores self, NaN included. In BLAS an alpha of 0 ignores y,
// and with no terms alpha itself is ignored.
static Value added_to_self(Call *c, Value y, Size terms) {
  Value self = widen(arg_tensor(c, "self")), zero = ir_like(y, 0);
  Value addend = ir_select(ir_eq(arg_scalar(c, "beta", y), zero), zero, times(c, "beta", self));
  Value no_alpha = ir_eq(arg_scalar(c, "alpha", y), zero), product = times(c, "alpha", y);
  if (size_is(terms, 0)) product = y;
  if (!ir_is_splat_of(no_alpha, false))
    product = ir_select(ir_and(no_alpha, goes_to_blas(c, y, terms)), zero, product);
  return ir_add(product, ir_broadcast(addend, ir_shape(y)));
}

static Value addmm(Call *c) {
  Size terms = ir_dim(arg_tensor(c, "1"), -1);
  return in_out_dtype(c, added_to_self(c, ranked_product(c, "1", "2"), terms));
}

static Value addmm_activation(Call *c) {
  return aten(c, arg_bool(c, "use_gelu") ? "aten.gelu.default" : "aten.relu.default",
              ARGS(as_tensor(cast(addmm(c), c->dtype))));
}

// The batch's products are summed too.
static Value addbmm(Call *c) {
  Value a = arg_tensor(c, "batch1"), b = arg_tensor(c, "batch2");
  if (ir_rank(a) != 3 || ir_rank(b) != 3) return invalid(c, "the batches must have 3 dimensions");
  DotDims dims = {.lhs_contract = AXES(0, 2), .rhs_contract = AXES(0, 1)};
  return added_to_self(c, ir_dot(a, b, dims), size_mul(ir_dim(a, 0), ir_dim(a, 2)));
}

static Value linear(Call *c) {
  Value x = arg_tensor(c, "input"), weight = arg_tensor(c, "weight"), bias = arg_tensor(c, "bias");
  if (ir_rank(weight) > 2)
    return invalid(c, "the weight must be a matrix, not %s", ir_type_text(weight));
  DotDims dims = {.lhs_contract = AXES(ir_rank(x) - 1), .rhs_contract = AXES(ir_rank(weight) - 1)};
  Value y = ir_dot(x, weight, dims);
  return result_strided(c, cast(ir_present(bias) ? ir_add(y, bias) : y, c->dtype), (Shape){0});
}

// ---- Chains of matrices

enum { LONGEST_CHAIN = 256 };  // Planning takes cubic time.

// For the matrices from i to j, at [i * count + j]: the cheapest product's cost, and where the left
// factor of its last multiplication ends.
typedef struct {
  double cost;
  int split;
} ChainSplit;

static double least_size(Value x, int dim) { return (double)size_range(ir_dim(x, dim)).min; }

static const ChainSplit *plan_chain(Values chain) {
  int n = chain.count;
  ChainSplit *plans = NEW_ARRAY(chain.at[0].b->arena, ChainSplit, (size_t)n * n);
  for (int i = n - 2; i >= 0; i--) {
    for (int j = i + 1; j < n; j++) {
      ChainSplit *best = &plans[i * n + j];
      for (int k = i; k < j; k++) {
        double cost =
            plans[i * n + k].cost + plans[(k + 1) * n + j].cost +
            least_size(chain.at[i], 0) * least_size(chain.at[k], 1) * least_size(chain.at[j], 1);
        // PyTorch breaks a tie the other way when there are three matrices.
        if (k == i || cost < best->cost || (n == 3 && cost == best->cost))
          *best = (ChainSplit){cost, k};
      }
    }
  }
  return plans;
}

static Value chain_product(Call *c, Values chain, const ChainSplit *plans, int i, int j) {
  if (i == j) return chain.at[i];
  int k = plans[i * chain.count + j].split;
  Value left = chain_product(c, chain, plans, i, k);
  Value right = chain_product(c, chain, plans, k + 1, j);
  return widen(cast(ir_matmul(left, right), c->dtype));
}

// The variant is the fewest operands allowed. In multi_dot the first and last may be vectors.
static Value multi_dot(Call *c) {
  Values chain = arg_tensors(c, "0");
  if (chain.count < c->op->variant) return invalid(c, "there are too few matrices");
  if (chain.count > LONGEST_CHAIN) return unsupported(c, "more than %d matrices", LONGEST_CHAIN);
  Value *first = &chain.at[0], *last = &chain.at[chain.count - 1];
  Shape shape = shape_join(shape_range(ir_shape(*first), 0, ir_rank(*first) - 1),
                           shape_range(ir_shape(*last), 1, ir_rank(*last)));
  if (ir_rank(*first) == 1) *first = ir_unsqueeze(*first, 0);
  if (ir_rank(*last) == 1) *last = ir_unsqueeze(*last, 1);
  for (int i = 0; i < chain.count; i++)
    if (ir_rank(chain.at[i]) != 2) return invalid(c, "operand %d must be a matrix", i);
  return ir_reshape(chain_product(c, chain, plan_chain(chain), 0, chain.count - 1), shape);
}

// ---- Groups, as in a mixture of experts

// Rows past the last group, which PyTorch leaves unset, are 0.
static Value rows_by_group(Call *c, Value a, Value matrices, Value ends) {
  REQUIRE_EQ(c, ir_dim(ends, 0), ir_dim(matrices, 0), "offs must have one item for each matrix");
  REQUIRE_EQ(c, ir_dim(a, 1), ir_dim(matrices, 1), "the matrices cannot be multiplied");
  return ir_rows_by_group(a, matrices, ends);
}

// A group that ends before it starts is empty.
static Value rising(Value ends) {
  return ir_is_empty(ends) ? ends : ir_scan(ir_max(ends, ir_like(ends, 0)), 0, &MAXIMUM);
}

// `offs` cuts an operand with two dimensions into groups: its rows, its columns or, if both
// operands have two, the dimension that is summed.
static Value grouped_mm(Call *c) {
  Value a = arg_tensor(c, "self"), b = arg_tensor(c, "mat2"), ends = arg_tensor(c, "offs");
  if (arg_given(c, "bias") || arg_dtype(c, "out_dtype", c->dtype) != c->dtype)
    return invalid(c, "this operator takes neither a bias nor another out_dtype");
  if (!ir_present(ends)) return ranked_product(c, "self", "mat2");
  if (ir_rank(ends) != 1 || ir_dtype(ends) != HLOW_INT32)
    return invalid(c, "offs must be a vector of int32");
  ends = rising(ends);
  if (ir_rank(a) == 2 && ir_rank(b) == 3) return rows_by_group(c, a, b, ends);
  if (ir_rank(a) == 3 && ir_rank(b) == 2)
    return ir_swap_dims(rows_by_group(c, ir_swap_dims(b, 0, 1), ir_swap_dims(a, 1, 2), ends), 0, 1);
  if (ir_rank(a) != 2 || ir_rank(b) != 2) return invalid(c, "offs needs a matrix to cut");
  REQUIRE_EQ(c, ir_dim(a, 1), ir_dim(b, 0), "the matrices cannot be multiplied");
  return ir_sums_by_group(ir_swap_dims(a, 0, 1), b, ends);
}

// ---- Quantised operands

static Value matrix_as(Call *c, const char *name, DTypes classes, DType dtype) {
  Value x = arg_tensor(c, name);
  if (ir_rank(x) != 2 || !ir_dtype_in(x, classes) || dtype_bits(ir_dtype(x)) != 8)
    return invalid(c, "'%s' must be a matrix of an 8-bit dtype, not %s", name, ir_type_text(x));
  return ir_convert(x, dtype);
}

static Value int_mm(Call *c) {
  return ir_matmul(matrix_as(c, "self", INTEGERS, HLOW_INT32),
                   matrix_as(c, "mat2", SIGNED, HLOW_INT32));
}

// (self @ mat2.T) * scales
static Value int8_weight_mm(Call *c) {
  Value weight = ir_swap_dims(matrix_as(c, "mat2", SIGNED, c->compute), 0, 1);
  return ir_mul(ir_matmul(arg_tensor(c, "self"), weight), arg_tensor(c, "scales"));
}

// The scale of a float8 matrix: one number, or one for each position along `dim`.
static Value scale_of(Call *c, Value x, const char *scale_name, int dim) {
  Values scales = arg_tensors(c, scale_name);
  Shape along = shape_with(shape_filled(2, 1), dim, ir_dim(x, dim));
  if (scales.count == 1 && size_is(ir_numel(scales.at[0]), 1))
    return ir_reshape(scales.at[0], (Shape){0});
  if (scales.count == 1 && shape_eq(ir_shape(scales.at[0]), along) == YES) return scales.at[0];
  return unsupported(c, "scales for blocks of a matrix; use one for the tensor or for each row");
}

// PyTorch ignores scale_result.
static Value scaled_mm(Call *c) {
  if (arg_list(c, "contraction_dim").count) return unsupported(c, "a choice of contraction_dim");
  Value a = matrix_as(c, "self", FLOATS, HLOW_FLOAT32),
        b = matrix_as(c, "mat2", FLOATS, HLOW_FLOAT32);
  Value y =
      ir_mul(ir_mul(ir_matmul(a, b), scale_of(c, a, "scale_a", 0)), scale_of(c, b, "scale_b", 1));
  Value bias = arg_tensor(c, "bias");
  return cast(ir_present(bias) ? ir_add(y, widen(bias)) : y, arg_dtype(c, "out_dtype", c->dtype));
}

const Op product_ops[] = {
    {"aten.matmul.default aten.linalg_matmul.default", matmul, PROMOTE_SAME, NUMBERS},
    {"aten.dot.default", mm, PROMOTE_SAME, NUMBERS, .variant = RANKS(1, 1)},
    {"aten.mv.default", mm, PROMOTE_SAME, NUMBERS, .variant = RANKS(2, 1)},
    {"aten.mm.default aten.mm.dtype", mm, PROMOTE_SAME, NUMBERS, .variant = RANKS(2, 2)},
    {"aten.bmm.default aten.bmm.dtype", mm, PROMOTE_SAME, NUMBERS, .variant = RANKS(3, 3)},
    {"aten.addmv.default", addmm, PROMOTE_SAME, NUMBERS, .variant = RANKS(2, 1)},
    {"aten.addmm.default", addmm, PROMOTE_SAME, NUMBERS, .variant = RANKS(2, 2)},
    {"aten.baddbmm.default", addmm, PROMOTE_SAME, NUMBERS, .variant = RANKS(3, 3)},
    {"aten.linear.default", linear, PROMOTE_SAME, NUMBERS},
    {"aten.addmm.dtype", addmm, PROMOTE_SAME, NUMBERS, "mat1 mat2", .variant = RANKS(2, 2)},
    {"aten.baddbmm.dtype", addmm, PROMOTE_SAME, NUMBERS, "batch1 batch2", .variant = RANKS(3, 3)},
    {"aten._addmm_activation.default", addmm_activation, PROMOTE_SAME, REALS,
     .variant = RANKS(2, 2)},
    {"aten.addbmm.default", addbmm, PROMOTE_SAME, NUMBERS},
    {"aten.linalg_multi_dot.default", multi_dot, PROMOTE_SAME, NUMBERS, .variant = 2},
    {"aten.chain_matmul.default", multi_dot, PROMOTE_SAME, NUMBERS, .variant = 1},
    {"aten._grouped_mm.default", grouped_mm, PROMOTE_SAME, FLOATS, "self mat2",
     .variant = RANKS(3, 3)},
    {"aten._int_mm.default", int_mm},
    {"aten._weight_int8pack_mm.default", int8_weight_mm, PROMOTE_SAME, FLOATS, "self scales"},
    {"aten._scaled_mm.default aten._scaled_mm_v2.default", scaled_mm},
    {0},
};
