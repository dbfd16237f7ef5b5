// Factorisations of batches of real or complex matrices, as loops of plain StableHLO.
//
// Packed forms, pivots and signs are LAPACK's, as PyTorch's are on a CPU. Operands of one call have
// the same batch. Vectors are columns, [..., k, 1]. An `info` is int64[..., 1, 1]: the number, from
// 1, of the first column that failed, or 0.
#pragma once

#include "lower/math/matrix.h"

// ---- triangular.c

typedef enum { LOWER, UPPER } Triangle;
// x in a x = b. Only the given triangle of `a` is read, and with `unit` its diagonal counts as 1.
Value solve_by_substitution(Value a, Value b, Triangle triangle, bool unit);
Value zero_diagonal_info(Value a);

typedef struct {
  Value l, info;
} Cholesky;
Cholesky cholesky_factor(Value a);  // a = l l^H, from the lower triangle.

// ---- lu.c

// p a = l u. `packed` holds u, and l below the diagonal. Step k exchanged the rows k and swaps[k],
// which count from 0.
typedef struct {
  Value packed, swaps;
} Lu;
Lu lu_factor(Value a);
// The order of `count` rows after those exchanges, and the order that undoes them.
Value order_after_swaps(Value swaps, Size count);
Value order_undoing_swaps(Value swaps, Size count);
Value lu_substitute(Lu lu, Value b, bool adjoint);  // x in a x = b, or in a^H x = b

// ---- ldl.c

// a = l d l^T, or l d l^H, from the lower triangle. `pivots` count from 1, and are negative for
// the two rows of a block of d.
typedef struct {
  Value packed, pivots, info;
} Ldl;
Ldl ldl_factor(Value a, bool hermitian);
Value ldl_substitute(Ldl ldl, Value b, bool hermitian);

// ---- qr.c

// a = q r, where q is the product of the reflections I - tau[k] v v^H. `packed` holds r, and each v
// below the diagonal, without its leading 1.
typedef struct {
  Value packed, tau;
} Qr;
Qr qr_factor(Value a);
Value qr_multiply(Qr qr, Value b, bool adjoint);  // q b, or q^H b
Value qr_columns(Qr qr, Size count);              // The first columns of q.

// ---- balance.c

// `matrix` is d^-1 a d, for the diagonal d of `scales`, with its rows and columns in `order`.
typedef struct {
  Value matrix, order, scales;
} Balanced;
Balanced balance(Value a);
Value unbalanced_vectors(Balanced b, Value vectors);  // Eigenvectors of `matrix`, to those of a.

// ---- jacobi.c and schur.c. Without `vectors` only `values` and `converged` are set.

// a = u diag(values) v^H. `converged` is a bool scalar.
typedef struct {
  Value u, values, v, converged;
} Spectrum;
// From the lower triangle. The values ascend, and v is u.
Spectrum hermitian_spectrum(Value a, bool vectors);
// The values descend. With `full`, u and v are square.
Spectrum singular_spectrum(Value a, bool vectors, bool full);
// Here a u = u diag(values), both are complex, and the values have no order. There is no v.
Spectrum general_spectrum(Value a, bool vectors);
