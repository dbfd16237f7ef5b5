"""Rewrites that XLA would make, and values that it would get wrong, if the lowering let it."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from consumer import run_text, to_numpy, to_torch
from harness import assert_same, lowered, matches_eager, randn

EXACTLY = {"rtol": 0, "atol": 0}


def is_guarded(function, *args, **tolerances):
    """Compares with eager on the plugin, and as text in jaxlib's XLA, under its default options."""
    program, expected = lowered(function, *args), function(*args)
    assert_same(program(*args), expected, **tolerances)
    results = run_text(program.stablehlo(weights="inline"), *map(to_numpy, args))
    assert_same([*map(to_torch, results)], expected, **tolerances)


def test_division_by_a_constant_is_not_a_product():
    def quotients(x, huge):
        return (x / 41).floor(), x / 41, huge / 3e38

    is_guarded(quotients, torch.arange(300.0) * 41, torch.tensor([3e38]), **EXACTLY)


def test_division_by_a_broadcast_is_not_a_product():
    def quotients(x, s):
        repeated = s.expand(300), torch.arange(300) * 41.0
        return x / s, x / x.amax(), x[:, None] / x, (x > 0) / s, [each / s for each in repeated]

    is_guarded(quotients, torch.arange(300.0) * 41, torch.tensor(41.0), **EXACTLY)


def test_constants_that_a_loop_carries():
    def looped(x, rounds):
        def step(i, quotient, moved, c, big):
            return i + 1, quotient / c, moved + big * 2 - big * 2, c.clone(), big.clone()

        start = torch.tensor(0), x, x.clone(), torch.full((64,), 41.0), torch.full((64,), 1e9)
        return list(torch.while_loop(lambda i, *_: i < rounds, step, start)[1:3])

    is_guarded(looped, torch.arange(64.0) * 41, torch.tensor(1), **EXACTLY)


def test_reductions_and_convolutions_round_their_results():
    def differences(x, same, z):
        scaled = F.conv1d(x[None, None, :, 0], torch.full((1, 1, 1), 0.3))
        return x.prod(1) - same.prod(1), scaled - z

    x = randn(64, 2)
    is_guarded(differences, x, x.clone(), x[:, 0] * 0.3, **EXACTLY)
    is_guarded(lambda x: [x.sum(0).sum()], torch.tensor([[1e8, 1], [-1e8, 1]]), **EXACTLY)
    is_guarded(lambda x: [1 / x.relu().abs()], torch.tensor([-0.0, 2.0]), **EXACTLY)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_arithmetic_rounds_its_results(dtype):
    def differences(x):
        return x.diff() * x.diff().flip(0), x.diff(n=3)

    is_guarded(differences, randn(8, 9).to(dtype), **EXACTLY)


def test_products_that_cannot_be_nan_are_rounded_too():
    def sums(x):
        factors = (x * 9).long(), x.where(x > 0, 1.0), x.nan_to_num(), torch.arange(200)
        return [y + x for factor in factors for y in (factor * 0.3, factor * 0.3 * 41)]

    is_guarded(sums, randn(200), **EXACTLY)


def test_inline_weights_are_constants_too():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.arange(1.0, 301), requires_grad=False)

        def forward(self, x):
            return x / self.weight, x * self.weight * 0.3, x * 1e-3 + self.weight - self.weight

    is_guarded(Scaled(), torch.arange(1.0, 301) * 41, **EXACTLY)


def test_constants_are_not_merged():
    def chains(x):
        return (x + 1e8) - 1e8, x * 1e30 * 1e-30, x * 0.3 * 0.3, (x * 1e30) * (x * 1e-30), x / 3 / 7

    is_guarded(chains, torch.cat([randn(50), torch.tensor([1e10, 1e-5])]), **EXACTLY)


def test_products_are_not_regrouped():
    def chains(x, y, s):
        flipped = (x * 0.01).flip(0).flip(0)
        return (
            x * 1e20 * s,
            (x * 0.01 * s).floor(),
            flipped * s,
            x[:, None] * 0.01 * y,
            x / 2 + y / 2,
        )

    x = torch.cat([torch.arange(200.0), torch.tensor([1e-30, 3e38])])
    for s in 100.0, 1e25:
        is_guarded(chains, x, x.clone(), torch.tensor(s), **EXACTLY)


def test_quotients_are_not_merged():
    def chains(x, y):
        return x / y / y, x / (y / x), 1 / y.sqrt(), x / y.sqrt()

    y = torch.cat([torch.arange(1.0, 60) ** 2, torch.tensor([2.0**100])])
    is_guarded(chains, y * 1.7, y, **EXACTLY)


def test_overflow_in_between_is_kept():
    def chains(x):
        e = x.exp()
        return e.log(), e * (-x).exp(), (x * 1e30).square().sqrt(), x.rsqrt() * x.rsqrt(), e**0.3

    is_guarded(chains, torch.tensor([-200.0, -4, 1, 200]))


def test_a_mask_does_not_erase_nan():
    x = torch.tensor([nan, inf, -inf, -1, 1])
    is_guarded(lambda x, keep: (x * keep, keep.float() * x[:, None]), x, torch.arange(5) > 3)


def test_a_product_is_the_same_in_each_use():
    def differences(x):
        p = x * 0.3
        return p - p.amax(1, keepdim=True), p - p.floor()

    is_guarded(differences, randn(4, 9) * 1e11, **EXACTLY)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_product_is_rounded_before_it_is_added(dtype):
    def sums(x, y):
        z = x * 0.3
        through_views = z[:, None] - z[None], z.diff(), z.flatten() - z.amin(), z.T - z.flip(0).T
        pairs = torch.stack([x * y, -y * x]).sum(0), torch.complex(z.float(), z.float()) - z
        return through_views, pairs, x * 0.1 - 0.3, torch.where(y > 0, x * y, y) - 1

    x = randn(4, 9).repeat_interleave(4, 1).to(dtype)
    is_guarded(sums, x, x.flip(0), **EXACTLY)


def test_kernels_round_their_products_too():
    def fused(x, w, scale, shift, cos, sin):
        turned = torch.cat([-x[:, 16:], x[:, :16]], 1)
        opposite = (torch.cat([x, x], 1) * torch.cat([cos, -cos], 1)).view(-1, 2, 32).sum(1)
        return (x @ w) * scale + shift, x * cos + turned * sin, opposite

    x, w = torch.randint(-9, 9, (2, 128, 32)).float()  # Their sums are exact in any order.
    matches_eager(fused, x, w[:32], *randn(2, 32), *randn(2, 128, 32), **EXACTLY)


def test_only_a_second_operand_of_one_element_keeps_its_digits():
    def products(x, s, n):
        return s * x, x * s, s / x, x / s, x * n, x / n, n * x

    x = randn(64).bfloat16()
    is_guarded(products, x, torch.tensor(1599.3), torch.tensor([1599]), **EXACTLY)


def test_nan_is_not_taken_for_nonnegative():
    def tests(x):
        return x.abs() >= 0, x * x >= 0, x.exp() >= 0, x.relu() >= 0, torch.zeros(2) <= x.abs()

    is_guarded(tests, torch.tensor([nan, -1.0]))


def test_signed_zeros():
    def signs(x):
        zeros = x + 0, 0.0 + x, x - 0.0, x - -0.0, x + -0.0, 0 - x, -x, x * -0.0, x.abs(), x.sign()
        return [1 / zero for zero in zeros]

    is_guarded(signs, torch.tensor([0.0, -0.0, 2]))


def test_nan_passes_through_maximum_and_not_through_sign():
    def functions(x):
        r = x.sqrt()
        return x.maximum(r), r.maximum(x), x.minimum(r), x.clamp(max=r), r.relu(), r.sign()

    is_guarded(functions, torch.tensor([4.0, -9.0]))


def test_complex_parts_keep_their_signs_and_digits():
    def parts(cut, tiny):
        return [torch.view_as_real(z) for z in (cut.sqrt(), cut**0.5, tiny.sin(), tiny.sinh())]

    cut = torch.complex(torch.tensor([-1.0, -1.0]), torch.tensor([0.0, -0.0]))
    matches_eager(parts, cut, torch.tensor([1e-20 + 1e-20j]), rtol=1e-6, atol=0)


def test_integer_powers_wrap():
    matches_eager(lambda n: (2**n, 3**n), torch.tensor([0, 39, 63, 64, 65, 200]))


def test_gelu_vanishes_far_to_the_left():
    matches_eager(torch.nn.functional.gelu, torch.tensor([-1e6, -1e30]), **EXACTLY)


# ---- Long programs and long sums


@pytest.mark.parametrize(  # As one fusion, each took longer than anyone waited.
    "steps, end",
    [(320, sum), (60, torch.stack), (60, lambda v: v[0][1:] * v[1][:-1] - v[2].flip(0)[1:])],
    ids=["sum", "stack", "slices"],
)
def test_an_unrolled_loop_returns(steps, end):
    def lorenz(a, b, c):
        for _ in range(steps):
            a, b, c = (
                a + 0.01 * (b - a),
                b + 1e-3 * (a * (28 - c) - b),
                c + 1e-3 * (a * b - 2.6 * c),
            )
        return [end([a, b, c])]

    is_guarded(lorenz, *[randn(64) for _ in range(3)], **EXACTLY)


def test_networks_and_random_numbers_stay_in_one_piece():
    layers = [torch.nn.TransformerEncoderLayer(16, 2, 16) for _ in range(6)]
    x = randn(4, 2, 16)
    for function in (
        torch.nn.Sequential(*layers).train(),
        torch.randn_like,
        torch.digamma,
        lambda x: x.var(-1),
    ):
        assert "stablehlo.while" not in lowered(function, x).stablehlo()


@pytest.mark.parametrize("kernels", ["1", "0"])
def test_long_products_keep_their_digits(kernels, monkeypatch):
    def products(x):
        row, two = x[0, None], x.T
        return row @ row.T, F.linear(x[0], row), x[:, None] @ x[..., None], row @ two, x @ two

    monkeypatch.setenv("HLOW_CPU_KERNELS", kernels)
    x = torch.rand(2, 1_000_003)
    program, expected = lowered(products, x), [y.float() for y in products(x.double())]
    for results in program(x), [*map(to_torch, run_text(program.stablehlo(), x))]:
        assert_same(results, expected, rtol=1e-5, atol=0)  # One accumulator is off by 2e-4.
