from math import inf

import pytest
import torch

from harness import FLOATS, assert_same, fails_like_eager, lowered, matches_eager, randn
from points import both_signs, each, edges, pairs


def divisions(x, y):
    return x / y, x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc")


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(dtype):
    def functions(x, y):
        return divisions(x, y), each("add sub mul pow float_power")(x, y)

    matches_eager(functions, *pairs(both_signs([0, 0.1, 0.5, 1, 3, 7.5, inf], dtype)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64])
def test_integers(dtype):
    def functions(x, y):
        return divisions(x, y | 1), each("gcd lcm pow")(x, y), x.square(), x**5, 3**y, x + 300

    matches_eager(functions, *pairs(torch.tensor([-127, -12, -1, 0, 1, 2, 18, 64]).to(dtype)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_scalar_exponents(dtype):
    matches_eager(lambda x: [x**n for n in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 2.5, 5)], edges(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_python_numbers_round_as_in_eager(dtype):
    def functions(x):
        sums = x + 0.3, x - 0.3, 0.3 - x, x.add(x * 3, alpha=0.3)
        return sums, x * 0.3, x / 0.3, x // 0.3, x % 0.3, x * 1e-6 * 1e6

    matches_eager(functions, randn(64, dtype=dtype), rtol=0, atol=0)


def test_mixed_dtypes():
    def functions(b, i, h, zero_dim):
        return b + b, b * b, b.square(), b + 1, i + b, i * 2.5, i / i, h + i, h * zero_dim, i + 1j

    i = torch.tensor([3, -2], dtype=torch.int8)
    matches_eager(functions, i > 0, i, i.bfloat16(), torch.tensor(1.5, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_three_operands(dtype):
    def functions(x, y, z):
        return x.addcmul(y, z, value=-2), x.addcdiv(y, z, value=0.3), x.lerp(y, z), x.lerp(y, 0.7)

    matches_eager(functions, randn(3, 1, dtype=dtype), *randn(2, 4, dtype=dtype, seed=1).clone())


def test_lerp_ends_exactly():
    x, y = torch.tensor([1e10, 0.1]), torch.tensor([0.1, 1e10])
    matches_eager(lambda x, y: (x.lerp(y, 0), x.lerp(y, 1)), x, y, rtol=0, atol=0)


def test_refusals():
    i = torch.tensor([4, 0])
    fails_like_eager(lambda i: i // i, i, match="division by zero")
    fails_like_eager(lambda i: i % i, i, match="division by zero")
    fails_like_eager(lambda i: i**-1, i, match="negative powers")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_an_exponent_that_changes(dtype):
    def powers(x, exponent):
        y = x ** exponent.item()
        return y, y.signbit() & (y == 0)

    x = torch.tensor([-inf, -2, -0.0, 0, 3, inf], dtype=dtype)
    program = lowered(powers, x, torch.tensor(0.5))
    for n in torch.tensor([0.5, -0.5, 0, 1, 2, 3, -1, -2, 1.5]):
        assert_same(program(x, n), powers(x, n))
