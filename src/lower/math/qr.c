// QR by Householder reflections.
#include "lower/math/elementary.h"
#include "lower/math/factor.h"

// (I - tau v v^H) b
static Value reflect(Value b, Value v, Value tau) {
  return ir_sub(b, ir_mul(v, ir_mul(tau, reduce_each_column(ir_mul(ir_conj(v), b), &SUM))));
}

// Zeros above row k, then 1, then the rest of the column.
static Value reflection_vector(Value column, Value k) {
  Value rows = row_numbers(column);
  return ir_select(ir_gt(rows, k), column, ir_convert(ir_eq(rows, k), ir_dtype(column)));
}

// Step k takes the column from its entry alpha down to (beta, 0, ..., 0), where beta is real and
// has the opposite sign, so that alpha - beta does not cancel. A column that already has that form
// is left alone. It is scaled first, as one of denormal numbers would give too coarse a reflection.
Qr qr_factor(Value a) {
  Size steps = matrix_diagonal_length(a);
  Value taus = ir_full(a.b, ir_dtype(a), matrix_shape(a, steps, size_of(1)), 0);
  if (ir_is_empty(a)) return (Qr){a, taus};
  Loop loop = ir_for(steps, VALUES(a, taus));
  a = loop.state[0];
  Value k = loop.index, rows = row_numbers(a), columns = column_numbers(a);
  Value column = zero_unless(ir_ge(rows, k), column_at(a, k)), zero = ir_like(a, 0);
  Value unit = power_of_two_below(reduce_each_column(pivot_magnitude(column), &MAXIMUM));
  column = over_real(column, unit);
  Value alpha = row_at(column, k),
        norm = ir_sqrt(reduce_each_column(squared_modulus(column), &SUM));
  Value negative = ir_lt(ir_real(alpha), ir_like(norm, 0));
  Value beta = ir_convert(ir_select(negative, norm, ir_neg(norm)), ir_dtype(a));

  Value needed = reduce_each_column(ir_and(ir_gt(rows, k), ir_ne(column, zero)), &MAXIMUM);
  needed = ir_or(needed, ir_ne(ir_imag(alpha), ir_like(norm, 0)));
  Value tau = zero_unless(needed, over_real(ir_sub(beta, alpha), ir_real(beta)));
  Value v = reflection_vector(ir_div(column, ir_sub(alpha, beta)), k);
  Value packed = ir_select(ir_eq(columns, k), ir_select(ir_eq(rows, k), times_real(beta, unit), v),
                           reflect(a, v, ir_conj(tau)));
  Value changes = ir_and(needed, ir_and(ir_ge(rows, k), ir_ge(columns, k)));
  taus = ir_select(ir_eq(row_numbers(taus), k), tau, loop.state[1]);
  ir_end_for(&loop, (Value[]){ir_select(changes, packed, a), taus});
  return (Qr){loop.state[0], loop.state[1]};
}

Value qr_multiply(Qr qr, Value b, bool adjoint) {
  if (ir_is_empty(b) || ir_is_empty(qr.tau)) return b;
  Size count = ir_dim(qr.tau, -2);
  Loop loop = ir_for(count, VALUES(b));
  Value last = ir_size(b.b, HLOW_INT64, size_sub(count, 1));
  Value k = adjoint ? loop.index : ir_sub(last, loop.index), tau = row_at(qr.tau, k);
  Value v = reflection_vector(column_at(qr.packed, k), k);
  ir_end_for(&loop, (Value[]){reflect(loop.state[0], v, adjoint ? ir_conj(tau) : tau)});
  return loop.state[0];
}

Value qr_columns(Qr qr, Size count) {
  return qr_multiply(qr, matrix_identity(qr.packed, ir_dim(qr.packed, -2), count), false);
}
