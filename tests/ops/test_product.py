from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import assert_same, lowered, matches_eager, randn

aten = torch.ops.aten


def whole(*shape, dtype, seed=0):
    """Small whole numbers, whose products sum exactly in any order."""
    x = randn(*shape, dtype=torch.complex128 if dtype.is_complex else torch.float64, seed=seed)
    x = torch.complex(x.real.round(), x.imag.round()) if dtype.is_complex else x.round()
    return x.to(dtype) if dtype.is_signed else x.long().to(dtype)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.float16, torch.float64, torch.complex64]
)
def test_products(dtype):
    def products(a, b, v, batch):
        return (
            (a @ b, v @ b, a @ v, v @ v, batch @ b, a @ batch.mT, a[:, :0] @ b[:0]),
            (F.linear(batch, a, a[:, 0]), F.linear(v, a), F.linear(a, v)),
            torch.addmm(v[:2], a, b, beta=2, alpha=3),
            torch.addmv(a[:, 0], a, v, alpha=2),
            torch.baddbmm(v[:3], batch, batch.mT, beta=2),
            torch.addbmm(v[:3], batch, batch.mT, alpha=2),
            torch.addr(v, a[:, 0], v, beta=2, alpha=3),
            (torch.vdot(v, a[0]), torch.outer(v, v), torch.kron(batch, b), torch.kron(v[0], a)),
            torch.linalg.cross(batch, a[None, :, :1], dim=1),
            torch.linalg.multi_dot([v, b, b.T, a.T, a, v]),
            F.bilinear(a[:, :3], a, batch, v[:2]),
        )

    shapes = (3, 4), (4, 2), (4,), (2, 3, 4)
    matches_eager(products, *(whole(*s, dtype=dtype, seed=i) for i, s in enumerate(shapes)))


def test_beta_of_zero_ignores_self():
    def products(bad, a):
        return (
            torch.addmm(bad, a, a, beta=0),
            torch.addmv(bad, a, a[0], beta=0),
            torch.addbmm(bad, a[None], a[None], beta=0),
            torch.addr(bad, a[0], a[1], beta=0),
        )

    matches_eager(products, torch.tensor([nan, inf]), randn(2, 2))


def test_mixed_dtypes_promote():
    def products(mask, whole, real):
        return (
            (torch.outer(mask, mask), torch.outer(whole, real), torch.kron(mask, whole)),
            (torch.addr(mask, mask, ~mask, beta=False), torch.inner(real[0], whole)),
            (torch.einsum("i,j", whole, real), torch.einsum("i->", whole)),
        )

    matches_eager(products, randn(3, dtype=torch.bool), randn(3, dtype=torch.int8), randn(3))


@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16, torch.complex64])
def test_einsum(dtype):
    def sums(a, cube, batch):
        return (
            [torch.einsum(e, cube) for e in ("iii", "iji->ji", "bBa", "...j->j...", "i...->")],
            torch.einsum("...ij, ...jk", batch, cube),
            torch.einsum("a...j,...j->a", batch, cube[:, :1]),
            torch.einsum("ij,ij->i", a[:, :1], a),
            torch.einsum("ij,jk,kl,li->", a, a, a, a),
            torch.einsum("ij,kj->ik", a[:, :0], a[:, :0]),
            torch.einsum(",iik->k", a[0, 0], cube),
            aten.einsum("ij,jk,kl->il", [a, a, a], path=[2, 1, 0, 1]),
            torch.tensordot(batch, cube, ([3, 1], [0, 2])),
            torch.tensordot(a, a, 0),
            torch.inner(batch, a),
        )

    shapes = (3, 3), (3, 3, 3), (2, 1, 4, 3)
    matches_eager(sums, *(whole(*s, dtype=dtype, seed=i) for i, s in enumerate(shapes)))


def test_einsum_of_one_operand_is_a_view():
    def write_through(x):
        torch.einsum("ii->i", x).mul_(2)
        torch.einsum("ij->ji", x)[0] += 1
        return x + 0

    matches_eager(write_through, randn(3, 3))


def test_long_dots_are_accurate():
    def dots(x):
        return x @ x, torch.vdot(x, x), torch.inner(x, x), torch.einsum("i,i", x, x)

    x = torch.full((1_000_000,), 0.1)
    assert_same(lowered(dots, x)(x), [dot.float() for dot in dots(x.double())])


def test_bilinear_decomposed():
    matches_eager(F.bilinear, randn(2, 5, 3), randn(2, 5, 4), randn(6, 3, 4), randn(6), core=True)


def test_out_dtype_keeps_the_digits():
    def products(c, a):
        wide = torch.float32
        return torch.mm(a, a, wide), torch.bmm(a[None], a[None], wide), torch.addmm(c, a, a, wide)

    c, a = randn(4), randn(4, 4, dtype=torch.bfloat16)
    square = a.float() @ a.float()  # Eager has these operators only on a GPU.
    assert_same(lowered(products, c, a)(c, a), (square, square[None], square + c))


def test_quantised_and_fused_products():
    def products(x, weight, scales):
        small = x.to(torch.float8_e4m3fn)
        return (
            torch._int_mm(weight, weight.T),
            torch._weight_int8pack_mm(x, weight, scales),
            torch._scaled_mm(small, small.T, scales[0], scales[1], out_dtype=torch.float32),
            [torch._addmm_activation(scales, x, x, use_gelu=gelu) for gelu in (False, True)],
        )

    x, weight = whole(16, 16, dtype=torch.float32), 9 * randn(16, 16, dtype=torch.int8)
    matches_eager(products, x, weight, randn(16))


def test_grouped_mm():
    def products(a, b, ends):
        pairs = (a[0], b.mT), (a, b[0].T), (a[0], b[0].T)
        return [torch._grouped_mm(x, y, ends) for x, y in pairs], torch._grouped_mm(a, b.mT)

    a, b = (whole(3, 8, 8, dtype=torch.bfloat16, seed=seed) for seed in (0, 1))
    matches_eager(products, a, b, torch.tensor([3, 3, 8], dtype=torch.int32))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_a_factor_of_zero_hides_nan_where_it_does_in_eager(dtype):
    def sums(c, a, b):
        return [
            (
                torch.addmm(c, a[0], b[0], **factors),
                torch.addmm(c, a[0, :, :0], b[0, :0], **factors),
                torch.addmv(c[0], a[0], b[0, 0], **factors),
                torch.addr(c, a[0, 0], b[0, 0], **factors),
                torch.addbmm(c, a, b, **factors),
                torch.baddbmm(c, a, b, **factors),
                torch.baddbmm(c, a[..., :6], b[:, :6], **factors),
            )
            for factors in ({"alpha": 0}, {"alpha": 0, "beta": 0}, {"beta": 0})
        ]

    c, a, b = torch.ones(8, 8), torch.ones(2, 8, 8), torch.ones(2, 8, 8)
    c[0, 5] = a[0, 0, 0] = nan
    matches_eager(sums, c.to(dtype), a.to(dtype), b.to(dtype))
