from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import fails_like_eager, matches_eager, randn

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, torch.float32])
def test_average_divisors(dtype):
    def pool(x):
        return (
            [
                F.avg_pool2d(x, (3, 4), (2, 3), (1, 2), ceil, include)
                for ceil in (False, True)
                for include in (False, True)
            ],
            F.avg_pool2d(x, (2, 3), (4, 2), ceil_mode=True),
            F.avg_pool2d(x[0], 2, divisor_override=-3),
            F.avg_pool1d(x[0], 4, 2, 2, count_include_pad=False),
            F.avg_pool2d(x[:0], 2),
        )

    matches_eager(pool, randn(2, 3, 6, 8, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bfloat16, torch.float32])
def test_maxima_with_ties_nans_and_lowest_values(dtype):
    x = randn(2, 2, 6, 7).round().to(dtype)
    if dtype.is_floating_point:
        x[0, 0] = -inf
        x[1, 0, 2, 2:4] = nan
    matches_eager(
        lambda x: (
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.max_pool2d(x, 2, 3, ceil_mode=True),
            F.max_pool3d(x, 2, 1, 1, (1, 2, 3), return_indices=True),
        ),
        x,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients(dtype):
    def gradients(x):
        window = [3, 2], [2, 3], [1, 1]
        y, indices = aten.max_pool2d_with_indices(x, *window, [1, 2], True)
        cube = [2, 3, 3], [1, 2, 2], [0, 1, 0], True, False
        return (
            aten.max_pool2d_with_indices_backward(y, x, *window, [1, 2], True, indices),
            [
                aten.avg_pool2d_backward(aten.avg_pool2d(x, *window, *how), x, *window, *how)
                for how in [(True, True, None), (True, False, None), (False, True, 5)]
            ],
            aten.avg_pool3d_backward(aten.avg_pool3d(x, *cube), x, *cube, None),
        )

    matches_eager(gradients, randn(2, 3, 6, 8, dtype=dtype))


def test_unpooling_and_power_averages():
    def pool(x):
        return (
            F.max_unpool2d(*F.max_pool2d(x, 3, 1, return_indices=True), 3, 1),
            F.max_unpool1d(*F.max_pool1d(x[0], 2, return_indices=True), 2, output_size=[7]),
            F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, output_size=(3, 6, 7)),
            F.lp_pool2d(x, 2, 3, 2, ceil_mode=True),
        )

    matches_eager(pool, randn(2, 3, 6, 7))


def test_unpooling_refuses_an_index_outside_the_plane():
    indices = torch.tensor([[[0, 8]]])
    fails_like_eager(lambda x, i: F.max_unpool2d(x, i, 2), randn(1, 1, 2), indices, match="index 8")
