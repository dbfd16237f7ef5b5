from math import inf, nan

import pytest
import torch
from torch import special

from harness import assert_same, fails_like_eager, lowered, matches_eager
from points import both_signs, each, edges, pairs

WIDE = [torch.float32, torch.float64]


def across_the_pieces(dtype):
    steps = torch.arange(1, 130, dtype=torch.float64) * 0.0937
    return torch.cat([both_signs([*steps.tolist(), 27, 28, 60], dtype), edges(dtype)])


@pytest.mark.parametrize("dtype", WIDE)
def test_error_and_gamma_functions(dtype):
    names = "erf erfc erfcx erfinv ndtr ndtri log_ndtr entr gammaln digamma"
    matches_eager(each(names, special), across_the_pieces(dtype))


@pytest.mark.parametrize("dtype", WIDE)
def test_bessel_functions(dtype):
    names = """bessel_j0 bessel_j1 bessel_y0 bessel_y1 i0 i1 i0e i1e modified_bessel_k0
        modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0
        airy_ai"""
    matches_eager(each(names, special), across_the_pieces(dtype))


@pytest.mark.parametrize("dtype", WIDE)
def test_far_tails_keep_their_digits(dtype):
    def functions(p, x):
        return (
            special.ndtri(p),
            p.erfinv(),
            (1 - p).erfinv(),
            special.log_ndtr(-x),
            special.erfcx(x),
        )

    p = torch.tensor([torch.finfo(dtype).tiny * 8, 1e-20, 1e-7, 1e-3, 0.2], dtype=dtype)
    matches_eager(functions, p, 1 / p.sqrt(), rtol=16 * torch.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("dtype", WIDE)
def test_polygamma_and_zeta(dtype):
    def functions(x, s, q):
        orders = [x.polygamma(n) for n in (1, 2, 5)]
        return orders, x.clone().polygamma_(3), x.abs().add(1.1).mvlgamma(3), special.zeta(s, q)

    x = both_signs([0, 0.1, 0.7, 1, 2.3, 40.2], dtype)
    matches_eager(functions, x, *pairs(both_signs([0, 0.3, 1, 1.01, 2, 3, 7.25, 30], dtype)))


def test_polygamma_where_its_poles_cancel():
    x = torch.tensor([-0.5, -1.5, -2.5, -9.5, -100.5])[:, None] + torch.tensor(
        [0, -1e-6, -1e-4, 0.1]
    )

    def functions(x):
        return x.polygamma(2), x[:3].polygamma(8), special.zeta(3, x)

    # Eager rounds its first term to float32, and polygamma(12, -2.5) is 1e-5 off even in float64.
    # There the reflection formula gives the truth.
    actual = lowered(lambda x: (*functions(x), x[:, 0].polygamma(12)), x)(x)
    expected = *functions(x.double()), (1 - x[:, 0].double()).polygamma(12)
    assert_same(actual, expected, rtol=2e-6, atol=0, check_dtype=False)


@pytest.mark.parametrize("dtype", WIDE)
def test_incomplete_gamma(dtype):
    values = [nan, -1, 0, 1e-4, 0.5, 1, 3, 8.5, 30, 190, 200, 230, 1e5, 1e5 + 200, inf]
    matches_eager(each("igamma igammac"), *pairs(torch.tensor(values, dtype=dtype)))


def test_other_dtypes_and_shapes():
    def functions(*tensors):
        return [(each("lgamma i0")(x), special.zeta(x.float(), 2)) for x in tensors]

    x = torch.tensor([0, 1, 4])
    matches_eager(functions, x, x > 0, x.bfloat16(), torch.tensor(2.5), torch.ones(0, 2))


def test_half_precision_is_refused_where_eager_lacks_it():
    fails_like_eager(special.bessel_j0, torch.ones(2, dtype=torch.bfloat16), match="bfloat16")
