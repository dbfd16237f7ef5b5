from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import FLOATS, matches_eager, randn

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_uneven_windows(dtype):
    def pool(x):
        return [
            (F.adaptive_avg_pool2d(x, size), F.adaptive_max_pool2d(x, size, return_indices=True))
            for size in [(3, 4), (13, 1), (2, 11), (1, 1), (0, 2)]
        ]

    x = randn(2, 2, 6, 11, dtype=dtype).round()
    x[0, 0] = -inf
    x[1, 0, 2, 2:4] = nan
    x[1, 1, 0, 0] = inf
    matches_eager(pool, x)


def test_gradients():
    def gradients(x, grad):
        indices = aten.adaptive_max_pool2d(x, [3, 9])[1]
        return (
            aten._adaptive_avg_pool2d_backward(grad, x),
            aten._adaptive_avg_pool3d_backward(grad[:, :1], x),
            aten.adaptive_max_pool2d_backward(grad, x, indices),
        )

    matches_eager(gradients, randn(2, 2, 5, 7), randn(2, 2, 3, 9))


@pytest.mark.parametrize("dtype", FLOATS)
def test_fractional(dtype):
    def pool(x, u):
        y, indices = aten.fractional_max_pool2d(x, [2, 3], [5, 7], u[..., :2])
        return (
            (y, indices),
            aten.fractional_max_pool2d_backward(y, x, [2, 3], [5, 7], indices),
            aten.fractional_max_pool2d(x[0], [3, 1], [1, 17], u[:1, :, :2]),
            aten.fractional_max_pool3d(x, [1, 2, 3], [2, 4, 6], u[:1, :2]),
        )

    samples = torch.rand(2, 3, 3, generator=torch.Generator().manual_seed(0)).to(dtype)
    matches_eager(pool, randn(2, 3, 9, 17, dtype=dtype), samples)
