// Triangular systems, and Cholesky's factorisation.
//
// StableHLO has operations for both, but XLA solves by inverting blocks, which is less accurate
// than substitution, and its Cholesky does not say which column failed.
#include "lower/math/elementary.h"
#include "lower/math/factor.h"

// x[i] = (b[i] - a[i, solved] x[solved]) / a[i, i]
Value solve_by_substitution(Value a, Value b, Triangle triangle, bool unit) {
  if (ir_is_empty(b)) return b;
  Size n = ir_dim(a, -1);
  Loop loop = ir_for(n, VALUES(ir_full_like(b, 0)));
  Value x = loop.state[0], last = ir_size(a.b, HLOW_INT64, size_sub(n, 1));
  Value i = triangle == LOWER ? loop.index : ir_sub(last, loop.index), row = row_at(a, i);
  Value solved = (triangle == LOWER ? ir_lt : ir_gt)(column_numbers(a), i);
  Value rest = ir_sub(row_at(b, i), ir_matmul(zero_unless(solved, row), x));
  if (!unit) rest = ir_div(rest, column_at(row, i));
  ir_end_for(&loop, (Value[]){ir_dynamic_update_dim(x, rest, ir_rank(x) - 2, i)});
  return loop.state[0];
}

Value zero_diagonal_info(Value a) {
  Value first = first_true_row(ir_eq(diagonal_column(a), ir_like(a, 0)));
  Value found = ir_lt(first, ir_size(a.b, HLOW_INT64, matrix_diagonal_length(a)));
  return zero_unless(found, ir_offset(first, 1));
}

// Column k is a[:, k] - l[:, :k] l[k, :k]^H, over the root of its diagonal entry. If that entry is
// not positive, it is stored and the rest of the matrix is left as it was, as in LAPACK.
static Value expand_cholesky(Value self) {
  Value a = ir_operand(self, 0), info = ir_full(a.b, HLOW_INT64, ir_node(self)->types[1]->shape, 0);
  Loop loop = ir_for(ir_dim(a, -1), VALUES(lower_triangle(a), info));
  Value l = loop.state[0], k = loop.index, rows = row_numbers(a), old = column_at(l, k);
  Value done = zero_unless(ir_lt(column_numbers(a), k), ir_mul(l, ir_conj(row_at(l, k))));
  Value column = ir_sub(old, reduce_each_row(done, &SUM));
  Value square = ir_real(row_at(column, k)), root = ir_sqrt(square);

  Value running = ir_eq(loop.state[1], ir_like(info, 0));
  Value positive = ir_gt(square, ir_like(square, 0));
  Value diagonal = ir_convert(ir_select(positive, root, square), ir_dtype(a));
  Value below = ir_select(ir_and(positive, ir_gt(rows, k)), over_real(column, root), old);
  column = ir_select(running, ir_select(ir_eq(rows, k), diagonal, below), old);
  info = ir_select(ir_and(running, ir_not(positive)), ir_offset(k, 1), loop.state[1]);
  ir_end_for(&loop, (Value[]){with_column(l, k, column), info});
  return ir_tuple(loop.state, 2);
}

static const Composite CHOLESKY = {CHOLESKY_NAME, expand_cholesky, .expands_early = true};

Cholesky cholesky_factor(Value a) {
  Value info = ir_full(a.b, HLOW_INT64, matrix_shape(a, size_of(1), size_of(1)), 0);
  if (ir_is_empty(a)) return (Cholesky){a, info};
  const Type *types[] = {ir_type(a), ir_type(info)};
  Value both = ir_composite(&CHOLESKY, (Node){OPERANDS(a), .types = types, .type_count = 2});
  return (Cholesky){ir_result(both, 0), ir_result(both, 1)};
}
