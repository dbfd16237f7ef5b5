from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import FLOATS, matches_eager, randn

aten = torch.ops.aten

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("sizes", [(3, 6), (1, 4, 3)])
def test_every_mode_far_from_the_image(dtype, sizes):
    def sample(x, grid):
        return [
            F.grid_sample(x, grid, mode, padding, align_corners=(i + j) % 2 == 0)
            for i, mode in enumerate(MODES)
            for j, padding in enumerate(PADDINGS)
        ]

    grid = randn(2, *[3] * len(sizes), len(sizes), dtype=dtype)
    grid[1] *= 4
    matches_eager(sample, randn(2, 2, *sizes, dtype=dtype), grid)


@pytest.mark.parametrize("count", [2, 3])
def test_points_that_are_not_finite(count):
    grid = torch.zeros(1, *[1] * (count - 1), 3, count)
    grid[..., 0] = torch.tensor([nan, inf, -inf])
    matches_eager(
        lambda x, grid: [F.grid_sample(x, grid, m, p, False) for m in MODES[:2] for p in PADDINGS],
        randn(1, 1, *[3] * count),
        grid,
    )


def test_halfway_points_and_padding_beside_infinity():
    x = randn(1, 1, 3, 5)
    x[0, 0, 0, 0] = inf
    grid = torch.tensor([[[[-0.75, -0.5], [-0.25, 0.5], [0.25, 1], [-3, -3]]]])
    matches_eager(lambda x, g: [F.grid_sample(x, g, m, align_corners=True) for m in MODES], x, grid)


@pytest.mark.parametrize("dtype", FLOATS)
def test_affine_grid(dtype):
    height = 1 if dtype.itemsize > 2 else 2  # Eager has no 16-bit grid of height 1.

    def grids(plane, volume, grad):
        return [
            (
                F.affine_grid(plane, [2, 1, 7, 4], align),
                aten.affine_grid_generator(volume, [1, 1, 3, height, 6], align),
                aten.affine_grid_generator_backward(grad, [2, 1, 3, 4], align),
            )
            for align in (False, True)
        ]

    matches_eager(grids, *(randn(*s, dtype=dtype) for s in [(2, 2, 3), (1, 3, 4), (2, 3, 4, 2)]))
