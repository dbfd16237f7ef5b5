// Composites for which XLA's CUDA compiler has something better than their plain expansion.
#include <math.h>
#include <string.h>

#include "ir/call.h"
#include "ir/nn.h"
#include "ir/order.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "target/cuda/cuda.h"

// ---- Top-k, along the last dimension

// Where the k largest are, as int32. Among equals the first comes first.
static Value largest_positions(Value x, Size k) {
  Builder *b = x.b;
  Shape shape = shape_with(ir_shape(x), ir_rank(x) - 1, k);
  const Type *types[] = {ir_intern_type(b, ir_dtype(x), shape),
                         ir_intern_type(b, HLOW_INT32, shape)};
  const char *form =
      arena_printf(b->arena, "\"chlo.top_k\"($*) {k = %jd : i64} : $T", (intmax_t)k.value);
  return ir_result(ir_call(b, form, (Values){&x, 1}, types, 2), 1);
}

static Value without_negative_zero(Value x) {
  return ir_select(ir_eq(x, ir_like(x, 0)), ir_like(x, 0), x);
}

// Integers in the order of x, which XLA sorts by their digits.
static Value ordered_keys(Value x) {
  if (!ir_dtype_in(x, FLOATS)) return x;
  DType integer = dtype_integer(dtype_bits(ir_dtype(x)), true);
  Value bits = ir_bitcast(without_negative_zero(x), integer), highest = ir_highest(x.b, integer);
  return ir_select(ir_is_nan(x), highest,
                   ir_select(ir_lt(bits, ir_like(bits, 0)), ir_xor(bits, highest), bits));
}

static Value counts_and_comes_before(const Value *a, const Value *b, const void *descending) {
  Value before =
      *(const bool *)descending ? ir_ranks_below(b[1], a[1]) : ir_ranks_below(a[1], b[1]);
  return ir_and(a[0], ir_or(ir_not(b[0]), before));
}

// XLA's own kernel for a small k takes only floats, and need not order NaN. So it sees NaN as
// infinity, and a second call finds whichever of those two goes first.
static Value few_positions(Value x, Size k, bool descending) {
  int last = ir_rank(x) - 1;
  Value infinity = ir_like(x, INFINITY), number = ir_select(ir_is_nan(x), infinity, x);
  Value wins_tie = descending ? ir_is_nan(x) : ir_eq(x, infinity);
  Value winners = largest_positions(ir_convert(wins_tie, ir_dtype(x)), k);
  Value others = largest_positions(without_negative_zero(descending ? number : ir_neg(number)), k);
  Value counts = ir_concat(
      VALUES(ir_take_along(wins_tie, last, winners), ir_not(ir_take_along(wins_tie, last, others))),
      last);
  Value both = ir_concat(VALUES(winners, others), last);
  Value sorted = ir_sort(VALUES(counts, ir_take_along(x, last, both), both), last,
                         counts_and_comes_before, &descending);
  return ir_narrow(ir_result(sorted, 2), last, size_of(0), k);
}

static Value top_k(Value self) {
  enum { KERNEL_MOST_K = 16, KERNEL_FEWEST = 1024 };
  int dim = (int)ir_attribute_int(self, 0), last = ir_rank(self) - 1;
  bool descending = ir_attribute_int(self, 1);
  Value x = ir_move_dim(ir_operand(self, 0), dim, last), positions;
  Size k = ir_dim(self, dim), length = ir_dim(x, last);
  if (!shape_is_constant(ir_shape(x)) || !size_is_constant(k) || length.value > INT32_MAX)
    return self;
  // The kernel takes a matrix.
  Value rows = ir_reshape(x, SHAPE(size_div(ir_numel(x), length), length));
  if (dtype_widened(ir_dtype(x)) == HLOW_FLOAT32 && k.value <= KERNEL_MOST_K &&
      length.value >= KERNEL_FEWEST)
    positions = few_positions(ir_dtype(x) == HLOW_BFLOAT16 ? rows : ir_convert(rows, HLOW_FLOAT32),
                              k, descending);
  else
    positions = largest_positions(descending ? ordered_keys(rows) : ir_not(ordered_keys(rows)), k);
  positions = ir_reshape(positions, shape_with(ir_shape(x), last, k));
  return ir_tuple(VALUES(ir_move_dim(ir_take_along(x, last, positions), last, dim),
                         ir_move_dim(ir_convert(positions, HLOW_INT64), last, dim)));
}

// ---- Cholesky

static Region *branch_to(Region *region, Value results) {
  ir_close(results.b, VALUES(ir_result(results, 0), ir_result(results, 1)));
  return region;
}

// XLA's works in blocks, but fills a matrix that fails with NaN. Only then is the plain one needed,
// to tell the column.
static Value cholesky(Value self) {
  Builder *b = self.b;
  Value a = ir_operand(self, 0);
  if (!shape_is_constant(ir_shape(a))) return self;
  int rank = ir_rank(a);
  // Only the real part of the diagonal counts.
  Value row = ir_iota(b, HLOW_INT32, ir_shape(a), rank - 2),
        column = ir_iota(b, HLOW_INT32, ir_shape(a), rank - 1);
  Value is_diagonal = ir_eq(row, column);
  a = ir_select(is_diagonal, ir_convert(ir_real(a), ir_dtype(a)), a);
  Value l = ir_call(b, "stablehlo.cholesky $*, lower = true : $R", (Values){&a, 1},
                    ir_node(self)->types, 1);
  l = ir_select(ir_ge(row, column), l, ir_like(l, 0));
  Value is_good = ir_and(ir_is_finite(l),
                         ir_or(ir_not(is_diagonal), ir_gt(ir_real(l), ir_like(ir_real(l), 0))));
  Value succeeded = ir_reduce(is_good, axes_range(0, rank), &MINIMUM);
  Value no_info = ir_full(b, HLOW_INT64, ir_node(self)->types[1]->shape, 0);
  Region *quick = ir_open(b, false);
  branch_to(quick, ir_tuple(VALUES(l, no_info)));
  Region *plain = ir_open(b, false);
  branch_to(plain, ((const Composite *)ir_node(self)->detail)->expand(self));
  return ir_if(succeeded, quick, plain);
}

// ---- Norms

// x * rsqrt(mean(x^2) + epsilon), as language models spell it, would be three kernels.
static Value as_rms_norm(Value product) {
  Value x = ir_operand(product, 0), spread = ir_operand(product, 1), mean;
  if (ir_dtype(x) != HLOW_FLOAT32 || !ir_is(spread, IR_BROADCAST) ||
      !shape_is_constant(ir_shape(x)))
    return product;
  Value root = ir_operand(spread, 0);
  Shape rows = shape_with(ir_shape(x), ir_rank(x) - 1, size_of(1));
  double epsilon;
  bool matches = ir_is(root, IR_RSQRT) && shape_eq(ir_shape(root), rows) == YES &&
                 ir_same(ir_broadcast(root, ir_shape(x)), spread) &&
                 match_constant(without_reshapes(ir_operand(root, 0)), IR_ADD, &mean, &epsilon) &&
                 is_mean_square(mean, x);
  return matches ? ir_rms_norm(x, ir_absent(x.b), ir_like(x, epsilon), 1) : product;
}

// ---- All

static Value choose_form(Value x, void *context) {
  (void)context;
  if (ir_is(x, IR_MUL) && ir_rank(x)) return as_rms_norm(x);
  if (ir_is_composite(x, &TOP_K)) return top_k(x);
  return ir_is_composite_named(x, CHOLESKY_NAME) ? cholesky(x) : x;
}

void cuda_rewrite(Module *module) {
  ir_rewrite(module, choose_form, NULL);
  pass_attention_in_blocks(module);
}
