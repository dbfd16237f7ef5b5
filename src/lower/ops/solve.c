// Square systems of linear equations, and inverses.
//
// A system x a = b is solved as a^H x^H = b^H.
#include "lower/ops/linalg.h"

#define SINGULAR "the matrix is singular: diagonal element {} of its factor is zero"

bool is_vector_side(Value a, Value b) {
  Shape vectors = shape_range(ir_shape(a), 0, ir_rank(a) - 1);
  return ir_rank(b) == 1 || shape_eq(ir_shape(b), vectors) == YES;
}

static Value in_batch_of(Value model, Value a) {
  return ir_broadcast(a, matrix_shape(model, ir_dim(a, -2), ir_dim(a, -1)));
}

void match_sides(Call *c, Value *a, Value *b) {
  Shape batch;
  if (ir_dtype(*a) != ir_dtype(checked_matrix(c, *b)) ||
      !shape_broadcast(matrix_batch(*a), matrix_batch(*b), &batch) ||
      size_eq(ir_dim(*a, -2), ir_dim(*b, -2)) == NO) {
    invalid(c, "%s and %s do not form a system of equations", ir_type_text(*a), ir_type_text(*b));
    return;
  }
  *a = ir_broadcast(*a, shape_join(batch, SHAPE(ir_dim(*a, -2), ir_dim(*a, -1))));
  *b = in_batch_of(*a, *b);
}

static Value adjoint_if(bool condition, Value a) { return condition ? matrix_adjoint(a) : a; }
static Value identity_like(Value a) { return matrix_identity(a, ir_dim(a, -1), ir_dim(a, -1)); }

// ---- Triangular matrices

static Value solve_triangular(Call *c) {
  bool right = !arg_bool(c, "left");
  Value a = adjoint_if(right, arg_square(c, "self")), b = adjoint_if(right, arg_matrix(c, "B"));
  match_sides(c, &a, &b);
  Triangle triangle = arg_bool(c, "upper") != right ? UPPER : LOWER;
  return adjoint_if(right, solve_by_substitution(a, b, triangle, arg_bool(c, "unitriangular")));
}

// The older form also returns its matrix.
static Value triangular_solve(Call *c) {
  Value a = arg_square(c, "A"), b = arg_tensor(c, "self");
  match_sides(c, &a, &b);
  bool transposed = arg_bool(c, "transpose");
  Triangle triangle = arg_bool(c, "upper") != transposed ? UPPER : LOWER;
  result(c, solve_by_substitution(transposed ? matrix_transpose(a) : a, b, triangle,
                                  arg_bool(c, "unitriangular")));
  return a;
}

// x in l l^H x = b
static Value cholesky_substitute(Value l, Value b) {
  Value y = solve_by_substitution(l, b, LOWER, false);
  return solve_by_substitution(matrix_adjoint(l), y, UPPER, false);
}

static Value cholesky_solve(Call *c) {
  Value l = adjoint_if(arg_bool(c, "upper"), arg_square(c, "1")), b = arg_tensor(c, "0");
  match_sides(c, &l, &b);
  return cholesky_substitute(l, b);
}

// (l l^H)^-1 = (l^-1)^H l^-1
static Value cholesky_inverse(Call *c) {
  Value l = adjoint_if(arg_bool(c, "upper"), arg_square(c, "self"));
  Value inverse = solve_by_substitution(l, identity_like(l), LOWER, false);
  result(c, from_lower_triangle(ir_matmul(matrix_adjoint(inverse), inverse), true));
  return result_info(c, zero_diagonal_info(l), SINGULAR);
}

// ---- General matrices

static Value solve_with(Call *c, Lu lu, Value b, bool left, bool adjoint) {
  b = adjoint_if(!left, b);
  match_sides(c, &lu.packed, &b);
  lu.swaps = in_batch_of(b, lu.swaps);
  return adjoint_if(!left, lu_substitute(lu, b, adjoint == left));
}

static Value lu_solve(Call *c) {
  bool old = arg_given(c, "LU_data");
  Lu lu = old ? arg_lu(c, "LU_data", "LU_pivots") : arg_lu(c, "LU", "pivots");
  checked_square(c, lu.packed);
  return solve_with(c, lu, arg_matrix(c, old ? "self" : "B"), old || arg_bool(c, "left"),
                    arg_bool(c, "adjoint"));
}

// The variant tells whether the factors are returned too.
static Value solve(Call *c) {
  Value a = arg_square(c, "A"), b = arg_tensor(c, "B");
  bool vectors = is_vector_side(a, b), left = arg_bool(c, "left");
  if (vectors && !left) return invalid(c, "with left=False, B must hold matrices, not vectors");
  Lu lu = lu_factor(a);
  Value x = solve_with(c, lu, vectors ? ir_unsqueeze(b, -1) : b, left, false);
  result(c, vectors ? as_vector(x) : x);
  if (c->op->variant) result_lu(c, lu);
  return result_info(c, zero_diagonal_info(lu.packed), SINGULAR);
}

static Value inv(Call *c) {
  Lu lu = lu_factor(arg_square(c, "0"));
  result(c, lu_substitute(lu, identity_like(lu.packed), false));
  return result_info(c, zero_diagonal_info(lu.packed), SINGULAR);
}

static Value ldl_solve(Call *c) {
  Value packed = arg_square(c, "LD"), pivots = arg_pivots(c, "pivots", packed);
  Value b = arg_tensor(c, "B"), row = ir_abs(pivots);
  Value rows = ir_size(c->b, HLOW_INT64, ir_dim(packed, -1));
  check_values(c, ir_and(ir_gt(row, row_numbers(row)), ir_le(row, rows)), pivots,
               "the pivot {} does not name its own row or a later one");
  match_sides(c, &packed, &b);
  return ldl_substitute((Ldl){packed, in_batch_of(b, pivots)}, b, arg_bool(c, "hermitian"));
}

// ---- Tensors as matrices

// The dimensions before `split` become the rows.
static Value as_square(Call *c, Value x, int split) {
  Size rows = shape_numel(shape_range(ir_shape(x), 0, split));
  Size columns = shape_numel(shape_range(ir_shape(x), split, ir_rank(x)));
  return checked_square(c, ir_reshape(x, SHAPE(rows, columns)));
}

static Value tensorinv(Call *c) {
  Value x = arg_tensor(c, "self");
  int64_t split = arg_int(c, "ind");
  if (split < 1 || split > ir_rank(x))
    return invalid(c, "ind must lie between 1 and the number of dimensions");
  Shape shape = shape_join(shape_range(ir_shape(x), (int)split, ir_rank(x)),
                           shape_range(ir_shape(x), 0, (int)split));
  Value a = as_square(c, x, (int)split);
  return ir_reshape(aten(c, "aten.linalg_inv.default", ARGS(as_tensor(a))), shape);
}

static Value tensorsolve(Call *c) {
  Value x = arg_tensor(c, "self"), b = arg_tensor(c, "other");
  Axes last = arg_dims(c, "dims", ir_rank(x));
  x = ir_transpose(x, axes_join(axes_others(last, ir_rank(x)), last));
  Value solution = aten(c, "aten.linalg_solve.default",
                        ARGS(as_tensor(as_square(c, x, ir_rank(b))), as_tensor(ir_flatten(b))));
  return ir_reshape(solution, shape_range(ir_shape(x), ir_rank(b), ir_rank(x)));
}

const Op solve_ops[] = {
    {"aten.linalg_solve_triangular.default", solve_triangular},
    {"aten.triangular_solve.default", triangular_solve},
    {"aten.cholesky_solve.default aten._cholesky_solve_helper.default", cholesky_solve},
    {"aten.cholesky_inverse.default", cholesky_inverse},
    {"aten.linalg_lu_solve.default aten.lu_solve.default", lu_solve},
    {"aten.linalg_solve.default aten.linalg_solve_ex.default", solve},
    {"aten._linalg_solve_ex.default", solve, .variant = true},
    {"aten.linalg_inv.default aten.linalg_inv_ex.default aten.inverse.default", inv},
    {"aten.linalg_ldl_solve.default", ldl_solve},
    {"aten.linalg_tensorinv.default", tensorinv},
    {"aten.linalg_tensorsolve.default", tensorsolve},
    {0},
};
