// Balances a matrix before its eigenvalues are sought, as LAPACK's gebal does. Their errors grow
// with the matrix's norm, which a similarity can shrink by many orders without any rounding.
#include "lower/math/elementary.h"
#include "lower/math/factor.h"

// Whether a chain of nonzero entries leads from row i to row j. Each round doubles its length.
static Value reachable(Value a) {
  Size n = ir_dim(a, -1);
  Value linked = ir_or(ir_not(equals(a, 0)), ir_eq(row_numbers(a), column_numbers(a)));
  Loop loop = ir_while(VALUES(linked, ir_int(a.b, HLOW_INT64, 1)));
  Value has_gaps = ir_reduce(ir_not(loop.state[0]), axes_range(0, ir_rank(a)), &MAXIMUM);
  ir_do(&loop, ir_and(has_gaps, ir_lt(loop.state[1], ir_size(a.b, HLOW_INT64, n))));
  Value ones = ir_convert(loop.state[0], HLOW_FLOAT32);
  ir_end_while(&loop, (Value[]){above(ir_matmul(ones, ones), 0), ir_scale(loop.state[1], 2)});
  return loop.state[0];
}

static Value permuted(Value a, Value order) {
  return matrix_transpose(rows_in_order(matrix_transpose(rows_in_order(a, order)), order));
}

// The order that makes a matrix block upper triangular. A block is a set of rows that reach each
// other, and a row reaches more rows than any that it leads to in another block.
static Value block_order(Value reaches, Value same_block) {
  Value first = matrix_transpose(first_true_row(same_block));
  Value order = sort_column(&first, ir_lt);
  Value counts = rows_in_order(reduce_each_row(ir_convert(reaches, HLOW_INT64), &SUM), order);
  return rows_in_order(order, sort_column(&counts, ir_gt));
}

// The powers of two d for which each row of d^-1 sizes d has about the norm of its column.
static Value even_scales(Value sizes) {
  enum { SIZES, SCALES, CHANGED };
  Builder *b = sizes.b;
  Size n = ir_dim(sizes, -1);
  double most = sqrt(dtype_max(ir_dtype(sizes))), widest = most * sqrt(most);
  Value ones = ir_full(b, ir_dtype(sizes), matrix_shape(sizes, n, size_of(1)), 1);
  Loop sweeps = ir_while(VALUES(sizes, ones, ir_int(b, HLOW_BOOL, true)));
  ir_do(&sweeps, sweeps.state[CHANGED]);
  Loop loop = ir_for(n, VALUES(sweeps.state[SIZES], sweeps.state[SCALES], ir_int(b, HLOW_BOOL, 0)));
  Value a = loop.state[SIZES], i = loop.index;
  Value column = column_norms(column_at(a, i)), row = column_norms(matrix_transpose(row_at(a, i)));
  Value ideal = ir_min(ir_div(ir_sqrt(row), ir_sqrt(column)), ir_like(a, most));
  Value f = power_of_two_below(ir_scale(ideal, M_SQRT2));
  Value scale = ir_mul(row_at(loop.state[SCALES], i), f);
  Value helps =
      ir_lt(ir_add(ir_mul(column, f), ir_div(row, f)), ir_scale(ir_add(column, row), 0.95));
  helps = ir_and(ir_and(helps, above(ir_min(column, row), 0)),
                 ir_and(below(scale, widest), above(scale, 1 / widest)));
  Value d = ir_select(ir_and(helps, ir_eq(row_numbers(a), i)), f, ir_like(f, 1));
  Value changed = ir_or(loop.state[CHANGED], ir_reduce(helps, axes_range(0, ir_rank(a)), &MAXIMUM));
  ir_end_for(&loop, (Value[]){ir_mul(a, ir_div(matrix_transpose(d), d)),
                              ir_mul(loop.state[SCALES], d), changed});
  ir_end_while(&sweeps, loop.state);
  return sweeps.state[SCALES];
}

Balanced balance(Value a) {
  Value reaches = reachable(a), same_block = ir_and(reaches, matrix_transpose(reaches));
  Value order = block_order(reaches, same_block);
  Value scales = even_scales(zero_unless(same_block, ir_abs(a)));
  Value ratios = ir_div(matrix_transpose(scales), scales);
  Value scaled = ir_select(equals(a, 0), a, times_real(a, ratios));
  // Scales that suit the blocks can make an entry between two of them overflow.
  Value fits = reduce_each_matrix(ir_is_finite(scaled), &MINIMUM);
  return (Balanced){permuted(ir_select(fits, scaled, a), order), order,
                    ir_select(fits, scales, ir_like(scales, 1))};
}

Value unbalanced_vectors(Balanced b, Value vectors) {
  return times_real(rows_in_order(vectors, sort_column(&b.order, ir_lt)), b.scales);
}
