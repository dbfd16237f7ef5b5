"""Singular vectors and eigenvectors are unique only up to phases, and up to rotations where values
repeat. The values must match eager's; the vectors must be orthonormal and rebuild the matrix.
The eigenvalues of a general matrix come in no promised order."""

import itertools

import torch


def assert_within_rounding(actual, expected, size):
    """A backward stable factorisation errs by a small multiple of size * epsilon * the norm.

    LAPACK's own tests allow 30 to 50 times that; here it is 4.
    """
    norm = torch.linalg.matrix_norm(expected, 2, keepdim=True)
    bound = 4 * size * torch.finfo(actual.dtype).eps * norm
    assert ((actual - expected).abs() <= bound).all(), f"off by {(actual - expected).abs().max()}"


def assert_orthonormal(q):
    identity = torch.eye(q.shape[-1], dtype=q.dtype)
    assert_within_rounding(q.mH @ q, identity, q.shape[-2])


def assert_decomposes(a, u, values, v):
    """a = u diag(values) v^H, where u and v may have further columns."""
    assert_orthonormal(u)
    assert_orthonormal(v)
    k = values.shape[-1]
    rebuilt = (u[..., :k] * values.unsqueeze(-2)) @ v[..., :k].mH
    assert_within_rounding(rebuilt, a, max(a.shape[-2:]))


def hermitian_from(a, uplo):
    below = (a if uplo == "L" else a.mH).tril(-1)
    return below + below.mH + a.diagonal(dim1=-2, dim2=-1).real.diag_embed()


def eigh(case, sample, actual):
    values, vectors = actual
    case.assert_close(values, sample.expected[0])
    a = hermitian_from(sample.args[0], sample.kwargs.get("UPLO", "L"))
    assert_decomposes(a, vectors, values, vectors)


def svd(case, sample, actual):
    u, values, v = actual
    case.assert_close(values, sample.expected[1])
    assert_decomposes(sample.args[0], u, values, v.mH if case.name == "linalg.svd" else v)


def matched(values, expected):
    """The values, each used once, in the order of the expected ones nearest to them."""
    ordered = values.clone()
    for index in itertools.product(*map(range, values.shape[:-1])):
        left = values[index].tolist()
        for i, wanted in enumerate(expected[index].tolist()):
            distances = [abs(value - wanted) for value in left]
            ordered[index][i] = left.pop(distances.index(min(distances)))
    return ordered


def assert_eigenvectors(a, values, vectors):
    a, norms = a.to(vectors.dtype), torch.linalg.vector_norm(vectors, dim=-2)
    torch.testing.assert_close(norms, torch.ones_like(norms))
    assert_within_rounding(a + (a @ vectors - vectors * values.unsqueeze(-2)), a, a.shape[-1])


def eig(case, sample, actual):
    case.assert_close(matched(actual[0], sample.expected[0]), sample.expected[0])
    if case.name == "linalg.eig":
        assert_eigenvectors(sample.args[0], *actual)


CHECKS = {
    "linalg.eig": eig,
    "linalg.eigvals": eig,
    "linalg.eigh": eigh,
    "linalg.svd": svd,
    "svd": svd,
}
