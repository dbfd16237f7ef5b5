from math import inf, nan

import pytest
import torch

from harness import fails_like_eager, matches_eager, randn
from points import both_signs, each, pairs


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_nan_and_infinities(dtype):
    def functions(x, y):
        return (
            each("eq ne lt le gt ge maximum minimum fmax fmin heaviside isclose")(x, y),
            each("isnan isinf isfinite isposinf isneginf isreal")(x),
            x.isclose(y, rtol=0.1, atol=0, equal_nan=True),
            x.clamp(y, -y),
            x.clamp(max=1.25),
            x.clamp(nan, 1),
            x == 0.1,
        )

    matches_eager(functions, *pairs(both_signs([0, 0.1, 1, 1.05, inf], dtype)))


def test_integers_bools_and_complex_numbers():
    def functions(i, b, z):
        return (
            [each("isnan isinf isfinite isreal")(x) for x in (i, b, z)],
            [each("fmax minimum heaviside isclose lt")(x, x.flip(0)) for x in (i, b)],
            i.isposinf(),
            z.isclose(z + 1e-7),
        )

    i = torch.tensor([-(2**63), 0, 5, 2**63 - 1])
    matches_eager(functions, i, i > 0, torch.tensor([0, 1j, complex(1, inf), complex(nan, 0)]))


def test_python_numbers_out_of_range():
    def functions(*tensors):
        return [(x == n, x < n, x >= n) for x in tensors for n in (-1, 300, 2**40, 43.5)]

    x = torch.tensor([0, 44, 127, 255], dtype=torch.uint8)
    matches_eager(functions, x, x.to(torch.int8), x > 0)


def test_bounds_out_of_range():
    def bounded(x):
        return x.clamp(-1, 300), x.clamp(max=256), torch.nn.functional.hardtanh(x)

    x = torch.tensor([0, 1, 200], dtype=torch.uint8)
    matches_eager(bounded, x)
    fails_like_eager(lambda x: torch.where(x > 0, x, 300), x, match="overflow")


def test_choices_promote():
    def functions(i, mask):
        return i.clamp(-1.5, 2), i.clamp(min=-2), torch.where(mask, i, 0.5), torch.where(mask, 1, 2)

    i = torch.tensor([-9, 2, 2**40 + 1])
    matches_eager(functions, i, i > 0)


def test_masked_fill_refuses_overflow():
    x = randn(3, dtype=torch.float16)
    fails_like_eager(lambda x: x.masked_fill(x > 0, -1e9), x, match="overflow")
