"""Rewrites that XLA would make, and values that it would get wrong, if the lowering let it."""

from math import inf, nan

import torch

from harness import matches_eager, randn

EXACTLY = {"rtol": 0, "atol": 0}


def test_division_by_a_constant_is_not_a_product():
    def quotients(x, huge):
        return (x / 41).floor(), x / 41, huge / 3e38

    matches_eager(quotients, torch.arange(300.0) * 41, torch.tensor([3e38]), **EXACTLY)


def test_constants_are_not_merged():
    def chains(x):
        return (x + 1e8) - 1e8, x * 1e30 * 1e-30, x * 0.3 * 0.3, (x * 1e30) * (x * 1e-30), x / 3 / 7

    matches_eager(chains, torch.cat([randn(50), torch.tensor([1e10, 1e-5])]), **EXACTLY)


def test_quotients_are_not_merged():
    def chains(x, y):
        return x / y / y, x / (y / x), 1 / y.sqrt(), x / y.sqrt()

    y = torch.cat([torch.arange(1.0, 60) ** 2, torch.tensor([2.0**100])])
    matches_eager(chains, y * 1.7, y, **EXACTLY)


def test_overflow_in_between_is_kept():
    def chains(x):
        e = x.exp()
        return e.log(), e * (-x).exp(), (x * 1e30).square().sqrt(), x.rsqrt() * x.rsqrt(), e**0.3

    matches_eager(chains, torch.tensor([-200.0, -4, 1, 200]))


def test_a_mask_does_not_erase_nan():
    x = torch.tensor([nan, inf, -inf, -1, 1])
    matches_eager(lambda x, keep: (x * keep, keep.float() * x[:, None]), x, torch.arange(5) > 3)


def test_a_product_is_the_same_in_each_use():
    def differences(x):
        p = x * 0.3
        return p - p.amax(1, keepdim=True), p - p.floor()

    matches_eager(differences, randn(4, 9) * 1e11, **EXACTLY)


def test_signed_zeros():
    def signs(x):
        zeros = x + 0, 0.0 + x, x - 0.0, x - -0.0, x + -0.0, 0 - x, -x, x * -0.0, x.abs(), x.sign()
        return [1 / zero for zero in zeros]

    matches_eager(signs, torch.tensor([0.0, -0.0, 2]))


def test_nan_passes_through_maximum_and_not_through_sign():
    def functions(x):
        r = x.sqrt()
        return x.maximum(r), r.maximum(x), x.minimum(r), x.clamp(max=r), r.relu(), r.sign()

    matches_eager(functions, torch.tensor([4.0, -9.0]))


def test_complex_parts_keep_their_signs_and_digits():
    def parts(cut, tiny):
        return [torch.view_as_real(z) for z in (cut.sqrt(), cut**0.5, tiny.sin(), tiny.sinh())]

    cut = torch.complex(torch.tensor([-1.0, -1.0]), torch.tensor([0.0, -0.0]))
    matches_eager(parts, cut, torch.tensor([1e-20 + 1e-20j]), rtol=1e-6, atol=0)


def test_integer_powers_wrap():
    matches_eager(lambda n: (2**n, 3**n), torch.tensor([0, 39, 63, 64, 65, 200]))


def test_gelu_vanishes_far_to_the_left():
    matches_eager(torch.nn.functional.gelu, torch.tensor([-1e6, -1e30]), **EXACTLY)
