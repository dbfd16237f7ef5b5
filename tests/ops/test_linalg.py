from math import inf, nan

import pytest
import torch
from torch import linalg

import hlow
from harness import assert_call_matches, assert_same, lowered, matches_eager, randn
from opinfo.properties.linalg import (
    assert_decomposes,
    assert_eigenvectors,
    assert_within_rounding,
    hermitian_from,
    matched,
)

WIDE = [torch.float64, torch.complex128]


def awkward(m, n, dtype):
    """Random, zero, of rank 1 and 2, with repeated values, graded, tiny and huge."""
    a = randn(m, n, dtype=dtype)
    limit = torch.finfo(dtype).max ** 0.8
    return torch.stack(
        [
            a,
            torch.zeros_like(a),
            torch.ones_like(a),
            a[:, :2] @ a[:2],
            torch.eye(m, n, dtype=dtype).flip(0),
            a * 0.01 ** torch.arange(n).clamp(max=15),
            a / limit,
            a * limit,
        ]
    )


def test_complex_solves():
    def solves(a, b):
        lu, pivots = linalg.lu_factor(a)
        return (
            (lu, pivots, torch.lu_unpack(lu, pivots), linalg.slogdet(a), linalg.det(a), a.logdet()),
            linalg.lu_solve(lu, pivots, b.mT, left=False),
            linalg.lu_solve(lu, pivots, b, adjoint=True),
            linalg.solve(a, b[:, 0]),
            linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
        )

    dtype = torch.complex128
    matches_eager(solves, randn(2, 9, 9, dtype=dtype), randn(9, 3, dtype=dtype, seed=1))


def test_singular_matrices_have_an_info():
    def factors(a):
        return (
            (linalg.lu_factor_ex(a), linalg.inv_ex(a).info, linalg.slogdet(a), linalg.det(a)),
            (linalg.cholesky_ex(a), linalg.ldl_factor_ex(a), linalg.cond(a, 1)),
        )

    a = [[[4.0, 2, 2], [2, 1, 1], [2, 1, 5]], [[4, 2, 2], [2, -1, 3], [2, 3, 6]], [[0] * 3] * 3]
    matches_eager(factors, torch.tensor(a))


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (linalg.inv, 0, "singular: diagonal element 2"),
        (lambda a: linalg.solve_ex(a, a, check_errors=True), 0, "singular"),
        (torch.cholesky_inverse, 0, "singular"),
        (linalg.cholesky, -1, "minor of order 2"),
        (linalg.cholesky, nan, "minor of order 2"),
        (linalg.svdvals, nan, "failed to converge"),
        (lambda a: torch.lu_unpack(a, a.diag().int()), 4, "pivot 4"),
    ],
)
def test_fails_where_eager_raises(function, bad, message):
    good, a = torch.eye(3), torch.tensor([1.0, bad, 1]).diag()
    program = lowered(function, good)
    assert_call_matches(program, function, (good,))
    with pytest.raises(RuntimeError):
        function(a)
    with pytest.raises(hlow.Error, match=message):
        program(a)


def test_decomposed_forms():
    def everything(a):
        u, s, vh = linalg.svd(a)
        values, vectors = linalg.eigh(a, "U")
        return (
            (linalg.det(a), linalg.slogdet(a), linalg.solve(a, a[0]), linalg.cholesky(a @ a.T)),
            (u * s @ vh, linalg.svdvals(a), values, vectors.abs(), linalg.eigvalsh(a)),
        )

    matches_eager(everything, randn(3, 3, dtype=torch.float64), core=True)


@pytest.mark.parametrize(
    ("dtype", "hermitian"),
    [(torch.float64, False), (torch.complex128, False), (torch.complex128, True)],
)
def test_ldl_of_indefinite_matrices(dtype, hermitian):
    def solves(a, b):
        factors = linalg.ldl_factor(a, hermitian=hermitian)
        return factors, linalg.ldl_solve(*factors, b, hermitian=hermitian)

    a = randn(12, 7, 7, dtype=dtype)
    a = a + (a.mH if hermitian else a.mT)
    a[:4].diagonal(dim1=1, dim2=2).zero_()
    assert (linalg.ldl_factor(a, hermitian=hermitian).pivots < 0).any()
    matches_eager(solves, a, randn(12, 7, 2, dtype=dtype, seed=1))


def test_ldl_solve_refuses_pivots_that_no_factorisation_gives():
    args = torch.eye(3), torch.tensor([1, 2, 1], dtype=torch.int32), randn(3, 1)
    with pytest.raises(hlow.Error, match="pivot 1 does not name its own row"):
        lowered(linalg.ldl_solve, *args)(*args)


@pytest.mark.parametrize("dtype", WIDE)
def test_qr_has_lapacks_signs(dtype):
    def factors(a):
        return linalg.qr(a, "complete"), torch.geqrf(a.mT)

    a = randn(6, 4, dtype=dtype)
    matches_eager(factors, torch.stack([a, a.triu(), 0 * a, a * 1e-200, a * 1e200, -a.tril(-1)]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_qr_with_a_column_of_denormals(dtype):
    a = randn(5, 3, dtype=dtype)
    a[:, 0] *= torch.finfo(dtype).tiny / 1024
    matches_eager(lambda a: tuple(linalg.qr(a)), a)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_spectra_of_awkward_matrices(dtype):
    def spectra(a):
        return linalg.svd(a), linalg.eigh(a[:, :21])

    a = awkward(30, 21, dtype)
    (u, s, vh), (values, vectors) = lowered(spectra, a)(a)
    assert_decomposes(a, u, s, vh.mH)
    assert_decomposes(hermitian_from(a[:, :21], "L"), vectors, values, vectors)
    assert_within_rounding(s[:, None], linalg.svdvals(a)[:, None], 30)
    assert_within_rounding(values[:, None], linalg.eigvalsh(a[:, :21])[:, None], 21)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_general_eigenvalues(dtype):
    identity = torch.eye(9, dtype=dtype)
    cycle, jordan = identity.roll(1, 0), identity + identity.roll(1, 1).triu()
    a = torch.cat([awkward(9, 9, dtype), torch.stack([cycle, jordan, jordan.T - identity])])
    values, vectors = lowered(linalg.eig, a)(a)
    assert_eigenvectors(a, values, vectors)
    simple = [0, 4, 8]  # The other matrices' eigenvalues are ill-conditioned or badly scaled.
    values, expected = values[simple], linalg.eigvals(a[simple])
    assert_same(matched(values, expected), expected)
    if not dtype.is_complex:
        assert_same(matched(values, expected).imag == 0, expected.imag == 0)
        assert torch.equal(values[values.imag > 0].conj(), values.roll(-1, 1)[values.imag > 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_eigenvalues_that_need_balancing(dtype):
    scales, order = 1e4 ** torch.arange(6.0), torch.tensor([3, 0, 5, 1, 4, 2])
    graded = randn(6, 6, dtype=dtype) * scales / scales[:, None]
    triangular = torch.arange(1.0, 7).diag() + 1e3 * randn(6, 6, dtype=dtype).tril(-1)
    blocks = torch.block_diag(1e8 * randn(3, 3, dtype=dtype), 1e-6 * randn(3, 3, dtype=dtype))
    a = torch.stack([graded, triangular, triangular[order][:, order], blocks])
    values, vectors = lowered(linalg.eig, a)(a)
    expected = linalg.eigvals(a.cdouble()).cfloat()
    # About 100 eps: these eigenvalues' condition numbers, after balancing, are up to about 10.
    assert_same(matched(values, expected), expected, rtol=1e-5, atol=0)
    residuals = a.cfloat() @ vectors - vectors * values[:, None]
    assert (residuals.abs() <= 1e-5 * (a.abs() @ vectors.abs()).amax(1, keepdim=True)).all()


def test_infinity_gives_nan():
    a = randn(4, 4)
    a[2, 1] = inf
    matches_eager(lambda a: (linalg.svdvals(a), linalg.eigvalsh(a), linalg.matrix_exp(a)), a)


def test_rank_and_pseudo_inverse():
    def inverses(a, tolerances):
        return (
            (linalg.pinv(a), linalg.pinv(a, atol=tolerances), linalg.pinv(a, 0.5)),
            (linalg.matrix_rank(a), linalg.matrix_rank(a, tolerances)),
            linalg.matrix_rank(a, atol=1e-9, rtol=0.5),
            [linalg.matrix_norm(a, order, (2, 0), True) for order in (-1, inf, "fro")],
        )

    matches_eager(inverses, awkward(4, 6, torch.float64)[:5], torch.linspace(0.5, 2.1, 5))


@pytest.mark.parametrize("dtype", WIDE)
def test_powers_and_exponential(dtype):
    def powers(a):
        scaled = torch.stack([a * scale for scale in (0, 1e-9, 0.2, 1, 30)])
        return scaled.matrix_exp(), a.matrix_power(-5), torch.vander(a[0], 3), torch.vander(a[0], 0)

    matches_eager(powers, randn(4, 4, dtype=dtype))


def test_float32_exponential_is_near_float64s():
    a = randn(3, 6, 6) * torch.tensor([0.1, 1, 3]).view(3, 1, 1)
    expected = a.double().matrix_exp().float()
    assert_within_rounding(lowered(linalg.matrix_exp, a)(a), expected, 6)


def test_exponential_of_narrow_floats_is_refused():
    a = randn(3, 3, dtype=torch.bfloat16)
    with pytest.raises(hlow.Error, match="convert to float32"):
        lowered(linalg.matrix_exp, a)(a)


def test_empty_matrices():
    def everything(square, flat):
        return (
            (linalg.det(square), linalg.slogdet(square), linalg.inv(square), linalg.eigh(square)),
            (linalg.svd(flat), linalg.qr(flat.mT, "complete"), linalg.lu(flat), linalg.pinv(flat)),
            (linalg.matrix_rank(flat), linalg.matrix_norm(flat, 2), linalg.cond(flat)),
        )

    square, flat = torch.ones(2, 0, 0), torch.ones(2, 0, 3)
    assert_same(lowered(everything, square, flat)(square, flat), everything(square, flat))
