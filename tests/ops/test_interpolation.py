from math import inf

import pytest
import torch
import torch.nn.functional as F

import hlow
from harness import FLOATS, assert_same, lowered, matches_eager, randn

aten = torch.ops.aten

ANTIALIASED = [{"mode": m, "antialias": True} for m in ("bilinear", "bicubic", "lanczos")]
WEIGHTED = [{"mode": "bilinear"}, {"mode": "bicubic"}, *ANTIALIASED]
TARGETS = [{"size": (3, 31)}, {"size": (1, 4)}, {"scale_factor": (1.05, 0.7)}]


def image(dtype, *shape):
    x = randn(*shape, dtype=torch.float64)
    return (x * 90 + 128).clamp(0, 255).to(dtype) if dtype == torch.uint8 else x.to(dtype)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
def test_nearest_picks_the_same_pixels(dtype):
    def resize(line, plane, volume):
        return [
            [F.interpolate(line, size, mode=mode) for size in (1, 14, 46, 82, 574)]
            + [F.interpolate(plane, scale_factor=s, mode=mode) for s in (1.1, 2.1, 4, (30, 1.1))]
            + [F.interpolate(volume, scale_factor=(1.1, 2.1, 0.6), mode=mode)]
            for mode in ("nearest", "nearest-exact")
        ]

    shapes = (1, 2, 14), (1, 2, 5, 4), (1, 1, 3, 4, 5)
    matches_eager(resize, *(image(dtype, *shape) for shape in shapes), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64])
def test_weighted_modes(dtype):
    def resize(x):
        return (
            [F.interpolate(x, **mode, **target) for mode in WEIGHTED for target in TARGETS],
            [F.interpolate(x, (1, 20), align_corners=True, **mode) for mode in WEIGHTED[:4]],
        )

    matches_eager(resize, image(dtype, 1, 2, 11, 13))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64])
def test_inter_area(dtype):
    targets = [*TARGETS, {"size": (11, 5)}, {"size": (23, 13)}, {"scale_factor": 0.45}]
    matches_eager(
        lambda x: [F.interpolate(x, mode="inter-area", **target) for target in targets],
        image(dtype, 1, 2, 11, 13),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_lines_round_coordinates_as_eager_does(dtype):
    def resize(x):
        return (
            F.interpolate(x, 1301, mode="linear"),
            F.interpolate(x, 333, mode="linear", align_corners=True),
            F.interpolate(x[None], (2, 1301), mode="bilinear"),
            F.interpolate(x[None], (2, 100), mode="bilinear"),
            F.interpolate(x[None], (2, 1301), mode="bicubic"),
            F.interpolate(x[None, None], (1, 3, 50), mode="trilinear"),
        )

    matches_eager(resize, randn(1, 2, 700, dtype=dtype))


def test_infinity_reaches_only_its_neighbours():
    x = randn(1, 1, 20, 20)
    x[0, 0, 0, 0] = x[0, 0, 11, 7] = inf
    matches_eager(lambda x: [F.interpolate(x, (7, 9), **mode) for mode in WEIGHTED[:3]], x)


def test_empty_batch_and_core_aten():
    def resize(x, empty):
        modes = ("nearest", "bilinear")
        return [F.interpolate(t, scale_factor=1.7, mode=m) for t in (x, empty) for m in modes]

    matches_eager(resize, randn(1, 2, 3, 4), randn(0, 2, 3, 4), core=True)


def test_gradients():
    def gradients(g):
        sizes = [5, 9], [1, 2, 8, 4]
        weighted = (
            aten.upsample_bilinear2d_backward,
            aten.upsample_bicubic2d_backward,
            aten._upsample_bilinear2d_aa_backward,
            aten._upsample_bicubic2d_aa_backward,
            aten._upsample_lanczos2d_aa_backward,
        )
        return (
            [op(g, *sizes, False, 0.7, 2.3) for op in weighted],
            aten.upsample_nearest2d_backward(g, *sizes, 0.7, 2.3),
            aten._upsample_nearest_exact2d_backward(g, *sizes),
            aten.upsample_nearest1d_backward(g[0], [9], [2, 5, 9], 1.1),
            aten.upsample_linear1d_backward(g[0], [9], [2, 5, 4], True),
            aten.upsample_trilinear3d_backward(g[None], [2, 5, 9], [1, 1, 3, 5, 2], False),
        )

    matches_eager(gradients, randn(1, 2, 5, 9))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nearest_pixels_of_channels_last_images(mode, dtype):
    def resized(*images):
        return [
            F.interpolate(x, scale_factor=k, mode=mode) for x in images for k in (1.005, 2.005, 1.1)
        ]

    image = randn(1, 4, 3, 150, dtype=dtype).to(memory_format=torch.channels_last)
    volume = randn(1, 4, 2, 2, 150, dtype=dtype).to(memory_format=torch.channels_last_3d)
    few_channels = image[:, :3].contiguous(memory_format=torch.channels_last)
    matches_eager(resized, image, volume, few_channels, image.contiguous(), rtol=0, atol=0)


@pytest.mark.parametrize("leading", [(2, 4), (2, 4, 3), (2, 4, 3, 2)])
def test_nearest_pixels_under_compile(leading):
    def resized(x):
        return F.interpolate(x, scale_factor=2.005)

    compiled = torch.compile(resized, backend="hlow", dynamic=True, fullgraph=True)
    for width in 50, 150:
        x = randn(*leading, width).requires_grad_()
        ys = compiled(x), resized(x)
        assert_same(*((y, torch.autograd.grad(y.square().sum(), x)) for y in ys))


def test_a_layout_that_would_change_the_pixels_is_refused():
    x = randn(1, 4, 3, 150)
    program = lowered(lambda x: F.interpolate(x, scale_factor=2.005), x)
    with pytest.raises(hlow.Error, match="strides"):
        program(x.to(memory_format=torch.channels_last))


def test_16_bit_weights_of_channels_last_images():
    x = randn(1, 4, 9, 100, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
    matches_eager(lambda x: F.interpolate(x, (13, 131), mode="bilinear"), x)


def test_inter_area_has_float32_weights_in_float64():
    x = torch.eye(10, dtype=torch.float64)[None, :, None]
    matches_eager(lambda x: F.interpolate(x, (1, 3), mode="inter-area"), x, rtol=0, atol=0)
