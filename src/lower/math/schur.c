// Eigenvalues of general matrices, from the complex Schur form a = z t z^H with t triangular.
//
// Plane rotations make the matrix Hessenberg, and then drive the shifted QR iteration. They work on
// `w`, which is the matrix with z, if that is wanted, stacked below it.
#include "lower/math/elementary.h"
#include "lower/math/factor.h"

enum { MOST_SWEEPS = 30 };  // For each eigenvalue, as in LAPACK. About 3 are usual.

// In a matrix whose largest entry is near 1, entries below this have squares that underflow.
static double negligible(Value a) { return 2 / sqrt(dtype_max(dtype_real(ir_dtype(a)))); }

static Value entry_at(Value a, Value i, Value j) { return column_at(row_at(a, i), j); }
static Value top_square(Value w) { return leading_block(w, ir_dim(w, -1), ir_dim(w, -1)); }

// The slices k and k + 1 along `dim`, p and q, become c p + s q and conj(c) q - conj(s) p.
static Value rotate_pair(Value w, int dim, Value k, Value c, Value s) {
  Value p = ir_dynamic_narrow(w, dim, k, size_of(1));
  Value q = ir_dynamic_narrow(w, dim, ir_offset(k, 1), size_of(1));
  Value first = ir_add(ir_mul(c, p), ir_mul(s, q));
  Value second = ir_sub(ir_mul(ir_conj(c), q), ir_mul(ir_conj(s), p));
  return ir_dynamic_update_dim(w, ir_concat(VALUES(first, second), dim), dim, k);
}

// g w g^H, where g rotates the rows k and k + 1 so as to take (x, y) to (r, 0).
static Value rotate_away(Value w, Value k, Value x, Value y) {
  Value r = ir_abs(ir_complex(ir_abs(x), ir_abs(y))), turns = ir_ne(y, ir_like(y, 0));
  Value c = ir_select(turns, over_real(x, r), ir_like(x, 1));
  Value s = zero_unless(turns, over_real(y, r));
  w = rotate_pair(w, ir_rank(w) - 2, k, ir_conj(c), ir_conj(s));
  return rotate_pair(w, ir_rank(w) - 1, k, c, s);
}

// Clears each column below the subdiagonal, from the bottom up.
static Value hessenberg(Value w) {
  Size n = ir_dim(w, -1);
  Loop columns = ir_for(size_sub(n, 2), VALUES(w));
  Value j = columns.index;
  Loop rows = ir_while(VALUES(columns.state[0], ir_size(w.b, HLOW_INT64, size_sub(n, 2))));
  ir_do(&rows, ir_gt(rows.state[1], j));
  w = rows.state[0];
  Value k = rows.state[1];
  w = rotate_away(w, k, entry_at(w, k, j), entry_at(w, ir_offset(k, 1), j));
  ir_end_while(&rows, (Value[]){w, ir_offset(k, -1)});
  ir_end_for(&columns, rows.state);
  return columns.state[0];
}

// h[i + down, i + right] in row i, or 0 outside the matrix.
static Value band(Value h, int down, int right) {
  Value on = ir_eq(ir_offset(row_numbers(h), right - down), column_numbers(h));
  Value entries = reduce_each_row(zero_unless(on, h), &SUM);
  return ir_pad_dim(entries, ir_like(h, 0), ir_rank(h) - 2, size_of(-down), size_of(down));
}

// The eigenvalue of [[a, b], [c, d]], the block that ends at row `last`, that is nearer to d. Every
// tenth shift is a different one, to break cycles such as a permutation matrix has.
static Value wilkinson_shift(Value h, Value last, Value sweep) {
  Value a = entry_in_row(band(h, -1, -1), last), b = entry_in_row(band(h, -1, 0), last);
  Value c = entry_in_row(band(h, 0, -1), last), d = entry_in_row(band(h, 0, 0), last);
  Value half = ir_scale(ir_sub(a, d), 0.5), bc = ir_mul(b, c), size = ir_abs(c);
  Value root = ir_sqrt(ir_add(ir_square(half), bc));
  Value opposed = ir_lt(ir_real(ir_mul(ir_conj(half), root)), ir_like(size, 0));
  Value sum = ir_add(half, ir_select(opposed, ir_neg(root), root));
  Value nearer = ir_sub(d, zero_unless(ir_ne(sum, ir_like(sum, 0)), ir_div(bc, sum)));
  Value tenth = ir_eq(ir_rem(sweep, ir_like(sweep, 10)), ir_like(sweep, 9));
  return ir_select(tenth, ir_add(d, ir_convert(ir_scale(size, 0.75), ir_dtype(d))), nearer);
}

// One QR step on the rows from `first` to `last`: the shift makes a bulge, which is chased down.
static Value chase(Value w, Value first, Value last, Value shift) {
  Loop loop = ir_for(size_sub(ir_dim(w, -1), 1), VALUES(w));
  w = loop.state[0];
  Value k = loop.index, next = ir_offset(k, 1), before = ir_offset(k, -1), opens = ir_eq(k, first);
  Value x = ir_select(opens, ir_sub(entry_at(w, k, k), shift), entry_at(w, k, before));
  Value y = ir_select(opens, entry_at(w, next, k), entry_at(w, next, before));
  y = zero_unless(ir_and(ir_ge(k, first), ir_lt(k, last)), y);
  ir_end_for(&loop, (Value[]){rotate_away(w, k, x, y)});
  return loop.state[0];
}

static Value last_true_row(Value column) {
  return reduce_each_column(zero_unless(column, row_numbers(column)), &MAXIMUM);
}

// Each sweep drops the negligible entries below the diagonal, and works on the lowest block left.
static Value triangularise(Value w, Value *converged) {
  enum { MATRIX, SWEEP, UNFINISHED };
  Builder *b = w.b;
  Size n = ir_dim(w, -1);
  double epsilon = dtype_epsilon(ir_dtype(w));
  Loop loop = ir_while(VALUES(w, ir_int(b, HLOW_INT64, 0), ir_int(b, HLOW_BOOL, true)));
  Value most = ir_size(b, HLOW_INT64, size_mul(size_max(n, 10), MOST_SWEEPS));
  ir_do(&loop, ir_and(loop.state[UNFINISHED], ir_lt(loop.state[SWEEP], most)));
  w = loop.state[MATRIX];
  Value h = top_square(w), sizes = pivot_magnitude(h);
  Value neighbours = ir_add(band(sizes, 0, 0), band(sizes, -1, -1));
  Value coupled =
      ir_gt(band(sizes, 0, -1), ir_offset(ir_scale(neighbours, epsilon), negligible(h)));
  Value last = last_true_row(coupled), rows = row_numbers(h);
  Value first = last_true_row(ir_and(ir_not(coupled), ir_le(rows, last)));

  h = zero_unless(ir_ge(column_numbers(h), ir_sub(rows, ir_convert(coupled, HLOW_INT64))), h);
  w = ir_dynamic_update_dim(w, h, ir_rank(w) - 2, ir_like(rows, 0));
  w = chase(w, first, last, wilkinson_shift(h, last, loop.state[SWEEP]));
  ir_end_while(&loop, (Value[]){w, ir_offset(loop.state[SWEEP], 1),
                                ir_reduce(coupled, axes_range(0, ir_rank(h)), &MAXIMUM)});
  *converged = ir_not(loop.state[UNFINISHED]);
  return loop.state[MATRIX];
}

// Back substitution in (t - t[j, j]) x[:, j] = 0 with x[j, j] = 1. Equal eigenvalues are moved
// apart by a rounding error, and columns are scaled down as they grow.
static Value triangular_eigenvectors(Value t) {
  Size n = ir_dim(t, -1);
  double epsilon = dtype_epsilon(ir_dtype(t));
  Value values = matrix_transpose(diagonal_column(t));
  Value least = ir_offset(ir_scale(pivot_magnitude(values), epsilon), negligible(t));
  Loop loop = ir_for(n, VALUES(matrix_identity(t, n, n)));
  Value x = loop.state[0], i = ir_sub(ir_size(t.b, HLOW_INT64, size_sub(n, 1)), loop.index);
  Value later = ir_gt(column_numbers(t), i), gap = ir_sub(values, column_at(values, i));
  gap = ir_select(ir_lt(pivot_magnitude(gap), least), ir_convert(least, ir_dtype(t)), gap);
  Value row = ir_div(ir_matmul(zero_unless(later, row_at(t, i)), x), gap);
  x = ir_select(ir_and(later, ir_eq(row_numbers(t), i)), row, x);
  Value growth = ir_max(pivot_magnitude(zero_unless(later, row)), ir_like(least, 1));
  ir_end_for(&loop, (Value[]){over_real(x, growth)});
  return loop.state[0];
}

static Value first_row_of_least(Value a) {
  return first_true_row(ir_eq(a, reduce_each_column(a, &MINIMUM)));
}

// Turns each column so that its largest entry is real, as LAPACK does.
static Value with_real_peak(Value v) {
  Value peak = entry_in_row(v, first_row_of_least(ir_neg(squared_modulus(v))));
  return ir_mul(v, ir_conj(peak));
}

// A real matrix's eigenvalues are real or in conjugate pairs, which complex arithmetic blurs. This
// makes them so again, with each pair together and its positive imaginary part first.
static Spectrum with_conjugate_pairs(Spectrum s) {
  Value rows = row_numbers(s.values);
  Value distances = pivot_magnitude(ir_sub(s.values, matrix_adjoint(s.values)));
  Value partners = matrix_transpose(first_row_of_least(distances));
  Value mutual = ir_eq(rows_in_order(partners, partners), rows);
  Value mean = ir_scale(ir_add(s.values, ir_conj(rows_in_order(s.values, partners))), 0.5);
  s.values = ir_select(mutual, mean, s.values);

  Value imag = ir_imag(s.values), zero = ir_like(imag, 0);
  Value places = ir_add(ir_scale(ir_select(mutual, ir_min(rows, partners), rows), 2),
                        ir_convert(ir_lt(imag, zero), HLOW_INT64));
  Value order = sort_column(&places, ir_lt);
  s.values = rows_in_order(s.values, order);
  if (!ir_present(s.u)) return s;
  Value vectors = matrix_transpose(s.u);
  vectors = ir_select(ir_eq(imag, zero), ir_convert(ir_real(vectors), ir_dtype(vectors)), vectors);
  s.u = matrix_transpose(rows_in_order(vectors, order));
  return s;
}

Spectrum general_spectrum(Value a, bool vectors) {
  Size n = ir_dim(a, -1);
  int rows = ir_rank(a) - 2;
  bool iterates = !ir_is_empty(a) && !size_is(n, 1);
  Balanced balanced = iterates ? balance(a) : (Balanced){a};
  a = balanced.matrix;
  Value unit = power_of_two_below(reduce_each_matrix(pivot_magnitude(a), &MAXIMUM));
  Value w = ir_convert(over_real(a, unit), dtype_complex(ir_dtype(a)));
  if (vectors) w = ir_concat(VALUES(w, matrix_identity(w, n, n)), rows);
  Spectrum s = {
      .u = ir_absent(a.b), .v = ir_absent(a.b), .converged = ir_int(a.b, HLOW_BOOL, true)};
  if (iterates) w = triangularise(hessenberg(w), &s.converged);

  Value t = top_square(w);
  s.values = diagonal_column(t);
  if (vectors) s.u = ir_narrow(w, rows, n, n);
  if (vectors && iterates) {
    Value u = unbalanced_vectors(balanced, ir_matmul(s.u, triangular_eigenvectors(t)));
    s.u = with_real_peak(over_real(u, column_norms(u)));
  }
  if (ir_dtype_in(a, FLOATS)) s = with_conjugate_pairs(s);
  s.values = times_real(s.values, unit);
  if (vectors) s.u = over_real(s.u, column_norms(s.u));
  return s;
}
