from math import inf, nan

import pytest
import torch

from harness import FLOATS, assert_same, lowered, matches_eager
from points import both_signs, each, edges, pairs

EXACTLY = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_and_signs(dtype):
    def functions(x):
        return (
            each("floor ceil trunc round frac sign sgn frexp nan_to_num")(x),
            [x.round(decimals=n) for n in (0, 2, -1)],
            x.nan_to_num(2, neginf=-8),
            x[:-1].signbit(),
            x[:-1].trunc().signbit(),
        )

    matches_eager(functions, edges(dtype), **EXACTLY)


def test_integers():
    def functions(*tensors):
        return [each("floor round trunc sign signbit nan_to_num")(x) for x in tensors]

    i = torch.tensor([-(2**62) - 1, -1, 0, 2**53 + 1])
    matches_eager(lambda i, u, b: (functions(i, u), b.sign(), b.signbit()), i, i.byte(), i > 0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter_and_copysign(dtype):
    x, y = pairs(both_signs([0, torch.finfo(dtype).tiny, 1, torch.finfo(dtype).max, inf], dtype))
    matches_eager(each("nextafter"), x, y, **EXACTLY)
    matches_eager(lambda x, y: (x.copysign(y), x.copysign(-0.0)), x, y.nan_to_num(), **EXACTLY)


@pytest.mark.parametrize("dtype", FLOATS)
def test_frexp_of_denormals(dtype):
    tiny = torch.finfo(dtype).tiny
    matches_eager(torch.frexp, both_signs([tiny, tiny * 0.75, tiny / 64], dtype), **EXACTLY)


def test_ldexp_reaches_past_the_range_of_its_power():
    x, n = torch.tensor([2.0**-100, 2.0**100, 0, 3, 3]), torch.tensor([200, -200, 500, 2**40, -2])
    expected = torch.tensor([2.0**100, 2.0**-100, 0, inf, 0.75])
    assert_same(lowered(torch.ldexp, x, n)(x, n), expected, **EXACTLY)


def test_ldexp_of_mixed_dtypes():
    x, n = torch.tensor([1.5, -3, 0]), torch.tensor([2, -1, 5])
    matches_eager(lambda x, n: (x.ldexp(x), n.ldexp(n), n.ldexp(x), x.double().ldexp(x)), x, n)


def test_complex_numbers():
    z = torch.tensor([0, 3 - 4j, 1e-30j, 1e30 + 1e30j])
    bad = torch.complex(torch.tensor([nan, inf]), torch.tensor([-inf, 1]))
    matches_eager(lambda z, bad: (z.sgn(), torch.view_as_real(bad.nan_to_num())), z, bad)
