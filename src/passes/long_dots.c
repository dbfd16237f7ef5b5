// XLA's CPU code adds up a dot product's terms one after another, and past a few million the sum
// hardly grows any more. Its reductions are trees. So a long contraction is cut into blocks, whose
// results are then reduced.
#include "passes/passes.h"

enum {
  LONGEST_KEPT = 1 << 15,  // Its error is about 3e-6, and few layers of a network are longer.
  BLOCK = 4096,
  // With more rows and more columns than this, the blocks' results would rival the operands in
  // size.
  MOST_ACROSS = 512,
};

static bool is_thin(Value x, Axes batch, Axes contract) {
  return size_le(shape_numel(shape_drop(ir_shape(x), axes_join(batch, contract))), MOST_ACROSS) ==
         YES;
}

// [batch..., terms, others...]
static Value terms_in_one_dim(Value x, Axes batch, Axes contract) {
  Axes used = axes_join(batch, contract), others = axes_others(used, ir_rank(x));
  Shape shape = ir_shape(x), leading = shape_pick(shape, batch);
  shape_push(&leading, shape_numel(shape_pick(shape, contract)));
  return ir_reshape(ir_transpose(x, axes_join(used, others)),
                    shape_join(leading, shape_pick(shape, others)));
}

static Value in_blocks(Value x, int dim, int64_t start, int64_t count, int64_t length) {
  Shape shape = shape_insert(shape_with(ir_shape(x), dim, size_of(length)), dim, size_of(count));
  return ir_reshape(ir_narrow(x, dim, size_of(start), size_of(count * length)), shape);
}

// The sum over `count` blocks of `length` terms, from `start` along `dim`.
static Value dot_of_blocks(const Value sides[2], int dim, int64_t start, int64_t count,
                           int64_t length) {
  Axes batch = axes_range(0, dim + 1);
  Value parts = ir_dot(in_blocks(sides[0], dim, start, count, length),
                       in_blocks(sides[1], dim, start, count, length),
                       (DotDims){batch, batch, AXES(dim + 1), AXES(dim + 1)});
  return ir_reduce(parts, AXES(dim), &SUM);
}

static Value split(Value x, void *context) {
  (void)context;
  if (!ir_is(x, IR_DOT) || dtype_real(ir_dtype(x)) != HLOW_FLOAT32) return x;
  Value lhs = ir_operand(x, 0), rhs = ir_operand(x, 1);
  DotDims dims = ir_dot_dims_of(x);
  Size terms = shape_numel(shape_pick(ir_shape(lhs), dims.lhs_contract));
  if (!size_is_constant(terms) || terms.value <= LONGEST_KEPT ||
      !(is_thin(lhs, dims.lhs_batch, dims.lhs_contract) ||
        is_thin(rhs, dims.rhs_batch, dims.rhs_contract)))
    return x;
  Value sides[] = {terms_in_one_dim(lhs, dims.lhs_batch, dims.lhs_contract),
                   terms_in_one_dim(rhs, dims.rhs_batch, dims.rhs_contract)};
  int dim = dims.lhs_batch.count;
  int64_t rest = terms.value % BLOCK;
  Value sum = dot_of_blocks(sides, dim, 0, terms.value / BLOCK, BLOCK);
  return rest ? ir_add(sum, dot_of_blocks(sides, dim, terms.value - rest, 1, rest)) : sum;
}

void pass_split_long_dots(Module *module) {
  if (ir_may_have(module, IR_DOT)) ir_rewrite(module, split, NULL);
}
