// Parts of matrices, for the factorisations.
#include "lower/math/matrix.h"

#include <math.h>

#include "lower/math/elementary.h"

Shape matrix_batch(Value a) { return shape_range(ir_shape(a), 0, ir_rank(a) - 2); }

Shape matrix_shape(Value a, Size rows, Size columns) {
  return shape_join(matrix_batch(a), SHAPE(rows, columns));
}

Size matrix_diagonal_length(Value a) { return size_min(ir_dim(a, -2), ir_dim(a, -1)); }

Value matrix_identity(Value a, Size rows, Size columns) {
  Value zeros = ir_full(a.b, ir_dtype(a), matrix_shape(a, rows, columns), 0);
  return ir_select(ir_eq(row_numbers(zeros), column_numbers(zeros)), ir_like(a, 1), zeros);
}

Value matrix_transpose(Value a) { return ir_swap_dims(a, -2, -1); }
Value matrix_adjoint(Value a) { return ir_conj(matrix_transpose(a)); }
Value matrix_hermitian_part(Value a) { return ir_scale(ir_add(a, matrix_adjoint(a)), 0.5); }

// ---- Rows and columns

Value row_numbers(Value a) { return ir_iota(a.b, HLOW_INT64, SHAPE(ir_dim(a, -2), size_of(1)), 0); }

Value column_numbers(Value a) {
  return ir_iota(a.b, HLOW_INT64, SHAPE(size_of(1), ir_dim(a, -1)), 1);
}

Value row_at(Value a, Value i) { return ir_dynamic_narrow(a, ir_rank(a) - 2, i, size_of(1)); }
Value column_at(Value a, Value j) { return ir_dynamic_narrow(a, ir_rank(a) - 1, j, size_of(1)); }

Value with_column(Value a, Value j, Value column) {
  return ir_dynamic_update_dim(a, column, ir_rank(a) - 1, j);
}

Value leading_block(Value a, Size rows, Size columns) {
  return ir_slice(a, shape_filled(ir_rank(a), 0), matrix_shape(a, rows, columns),
                  shape_filled(ir_rank(a), 1));
}

Value rows_in_order(Value a, Value order) {
  int dim = ir_rank(a) - 2;
  if (dim < 0) return ir_fail(a.b, HLOW_INTERNAL, "%s has no rows", ir_type_text(a));
  Shape shape = shape_range(ir_shape(a), 0, dim + 1);
  Value indices[SHAPE_CAPACITY];
  for (int d = 0; d < dim; d++) indices[d] = ir_iota(a.b, HLOW_INT64, shape, d);
  indices[dim] = ir_squeeze(order, ir_rank(order) - 1);
  return ir_gather(a, axes_range(0, dim + 1), indices);
}

Value exchanged(Value numbers, Value p, Value q) {
  return ir_select(ir_eq(numbers, p), q, ir_select(ir_eq(numbers, q), p, numbers));
}

static Value in_order(const Value *a, const Value *b, const void *comparison) {
  return (*(const BinaryFunction *)comparison)(a[0], b[0]);
}

Value sort_column(Value *values, BinaryFunction before) {
  Value rows = ir_broadcast(row_numbers(*values), ir_shape(*values));
  Value sorted = ir_sort(VALUES(*values, rows), ir_rank(rows) - 2, in_order, &before);
  *values = ir_result(sorted, 0);
  return ir_result(sorted, 1);
}

// ---- Triangles

Value lower_triangle(Value a) { return zero_unless(ir_ge(row_numbers(a), column_numbers(a)), a); }
Value upper_triangle(Value a) { return zero_unless(ir_le(row_numbers(a), column_numbers(a)), a); }

Value from_lower_triangle(Value a, bool hermitian) {
  Value rows = row_numbers(a), columns = column_numbers(a);
  Value diagonal = hermitian ? ir_convert(ir_real(a), ir_dtype(a)) : a;
  Value above = hermitian ? matrix_adjoint(a) : matrix_transpose(a);
  return ir_select(ir_eq(rows, columns), diagonal, ir_select(ir_gt(rows, columns), a, above));
}

Value diagonal_column(Value a) {
  a = leading_block(a, matrix_diagonal_length(a), matrix_diagonal_length(a));
  return reduce_each_row(zero_unless(ir_eq(row_numbers(a), column_numbers(a)), a), &SUM);
}

// ---- Reductions

Value reduce_each_row(Value a, const Monoid *monoid) {
  return ir_reduce_keep(a, AXES(ir_rank(a) - 1), monoid);
}

Value reduce_each_column(Value a, const Monoid *monoid) {
  return ir_reduce_keep(a, AXES(ir_rank(a) - 2), monoid);
}

Value reduce_each_matrix(Value a, const Monoid *monoid) {
  return ir_reduce_keep(a, AXES(ir_rank(a) - 2, ir_rank(a) - 1), monoid);
}

Value entry_in_row(Value column, Value i) {
  return reduce_each_column(zero_unless(ir_eq(row_numbers(column), i), column), &SUM);
}

Value first_true_row(Value column) {
  Value none = ir_size(column.b, HLOW_INT64, ir_dim(column, -2));
  return ir_min(reduce_each_column(ir_select(column, row_numbers(column), none), &MINIMUM), none);
}

// ---- Magnitudes

static Value on_parts(BinaryFunction f, Value x, Value real) {
  return ir_dtype_in(x, COMPLEXES) ? ir_complex(f(ir_real(x), real), f(ir_imag(x), real))
                                   : f(x, real);
}

Value times_real(Value x, Value factor) { return on_parts(ir_mul, x, factor); }
Value over_real(Value x, Value divisor) { return on_parts(ir_div, x, divisor); }

static Value sum_of_parts(Value (*f)(Value), Value x) {
  return ir_dtype_in(x, COMPLEXES) ? ir_add(f(ir_real(x)), f(ir_imag(x))) : f(x);
}

Value squared_modulus(Value x) { return sum_of_parts(ir_square, x); }
Value pivot_magnitude(Value x) { return sum_of_parts(ir_abs, x); }

// Infinity's bits are those of the exponent.
Value power_of_two_below(Value x) {
  DType bits = dtype_integer(dtype_bits(ir_dtype(x)), true);
  Value exponent = ir_and(ir_bitcast(x, bits), ir_bitcast(ir_like(x, INFINITY), bits));
  Value least = ir_select(ir_eq(x, ir_like(x, 0)), ir_like(x, 1),
                          ir_like(x, dtype_smallest_normal(ir_dtype(x))));
  return ir_select(ir_eq(exponent, ir_like(exponent, 0)), least, ir_bitcast(exponent, ir_dtype(x)));
}

Value column_norms(Value a) {
  Value unit = power_of_two_below(reduce_each_column(pivot_magnitude(a), &MAXIMUM));
  return ir_mul(unit, ir_sqrt(reduce_each_column(squared_modulus(over_real(a, unit)), &SUM)));
}
