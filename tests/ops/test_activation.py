from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import FLOATS, matches_eager, randn

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", FLOATS)
def test_relu_silu_gelu(dtype):
    x = torch.tensor([-6e4, -100, -5, -1, -1e-3, 0, 0.5, 3, 100, nan], dtype=dtype)
    matches_eager(lambda x: (x.relu(), F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh")), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax(dtype):
    def softmaxes(x, scalar, empty):
        return (
            [(x.softmax(dim), x.log_softmax(dim), aten._safe_softmax(x, dim)) for dim in (0, -1)],
            x.softmax(1, dtype=torch.float64),
            scalar.softmax(0),
            empty.softmax(1),
        )

    x = randn(3, 5, dtype=dtype)
    x[1] = -inf
    matches_eager(softmaxes, x, randn(dtype=dtype), randn(2, 0, dtype=dtype))


def test_softmax_of_huge_products():
    matches_eager(lambda x: ((x * 0.3).softmax(1), (x * 0.3).log_softmax(1)), randn(4, 9) * 1e11)
