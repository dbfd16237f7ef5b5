"""Eager approximates these gradients, so the reference is a difference of SciPy's quantiles."""

import pytest
import torch
from scipy import special

from harness import assert_same, lowered, on_accelerator

QUANTILES = torch.tensor([1e-4, 0.02, 0.3, 0.5, 0.8, 0.999], dtype=torch.float64)
PARAMETERS = torch.tensor([0.2, 0.9, 1, 2.5, 9, 80, 3000], dtype=torch.float64)
# An accelerator sums in float32: at a = 3000, some 400 terms that each carry as many roundings of
# 6e-8. Eager is good to 2e-3.
DTYPES = [(torch.float64, 1e-6), (torch.float32, 5e-5 if on_accelerator() else 1e-5)]


def slope(function, a):
    return (function(a * (1 + 1e-5)) - function(a * (1 - 1e-5))) / (2e-5 * a)


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
def test_gamma(dtype, tolerance):
    a, u = torch.cartesian_prod(PARAMETERS, QUANTILES).unbind(1)
    args = a.to(dtype), special.gammaincinv(a, u).to(dtype)
    ours = lowered(torch._standard_gamma_grad, *args)(*args)
    expected = slope(lambda a: special.gammaincinv(a, u), a)
    assert_same(ours, expected.to(dtype), rtol=tolerance, atol=0)
    assert_same(ours, torch._standard_gamma_grad(*args), rtol=2e-3, atol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
def test_dirichlet(dtype, tolerance):
    a, b, u = torch.cartesian_prod(PARAMETERS, PARAMETERS[1:], QUANTILES[:-1]).unbind(1)
    x = special.betaincinv(a, b, u).to(dtype)
    args = x, a.to(dtype), (a + b).to(dtype)
    x, a, total = (each.double() for each in args)
    u = special.betainc(a, total - a, x)
    expected = slope(lambda moved: special.betaincinv(moved, total - a, u), a) / (1 - x)
    ours = lowered(torch._dirichlet_grad, *args)(*args)
    # In float32, digammas of about 8 cancel to 3e-4 at a = 3000, which leaves 2e-3 of rounding.
    tolerance = 5e-3 if dtype is torch.float32 and on_accelerator() else tolerance
    assert_same(ours, expected.to(dtype), rtol=tolerance, atol=0)
    assert (ours / torch._dirichlet_grad(*args) - 1).abs().median() < 1e-3
