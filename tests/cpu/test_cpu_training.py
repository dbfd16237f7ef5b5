"""The CPU kernels that backward passes and narrow weights need, against eager PyTorch.

Inputs are small integers where they can be, so that every sum is exact whatever its order.
"""

import math

import pytest
import torch
import torch.nn.functional as F

import hlow
from cpu.test_cpu import Net, check, matches, seeded_with_kernels  # noqa: F401

aten = torch.ops.aten


def integers(*shape, dtype=torch.float32):
    return torch.randint(-2, 3, shape).to(dtype)


# The shapes of the input and the weight; then stride, padding, dilation and groups.
CONVOLUTIONS = {
    "stem": ((2, 3, 17, 18), (20, 3, 7, 7), 2, 3, 1, 1),
    "strided": ((2, 20, 9, 10), (24, 20, 3, 3), 2, 1, 1, 1),
    "shortcut": ((2, 20, 9, 10), (24, 20, 1, 1), 2, 0, 1, 1),
    "pointwise": ((2, 20, 5, 6), (24, 20, 1, 1), 1, 0, 1, 1),
    "summed_in_parts": ((3, 16, 30, 25), (16, 16, 3, 2), 1, 1, 1, 1),
    "dilated": ((2, 5, 19, 20), (6, 5, 3, 2), 4, 5, 2, 1),
    "grouped": ((2, 12, 9, 8), (40, 6, 3, 3), 3, 1, 2, 2),
    "depthwise": ((3, 20, 61, 50), (20, 1, 3, 3), 2, 1, 1, 20),
    "multiplier": ((2, 6, 9, 8), (12, 1, 3, 3), 1, 0, 1, 6),
    "one_dimension": ((2, 18, 41), (17, 18, 5), 3, 2, 1, 1),
    "three_dimensions": ((2, 17, 5, 6, 7), (18, 17, 3, 2, 3), 2, 1, 1, 1),
}


@pytest.mark.parametrize("transposed", [False, True], ids=["plain", "transposed"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_and_its_gradients(name, transposed):
    x, w, *sizes, groups = CONVOLUTIONS[name]
    x, w = integers(*x), integers(*w)
    stride, padding, dilation, none = ([size] * (x.dim() - 2) for size in (*sizes, 0))
    if transposed:
        x = integers(
            *aten.convolution(x, w, None, stride, padding, dilation, False, none, groups).shape
        )
    options = stride, padding, dilation, transposed, none, groups
    gradient = integers(*aten.convolution(x, w, None, *options).shape)

    def function(m, gradient, x, w):
        back = aten.convolution_backward(gradient, x, w, [gradient.size(1)], *options, [True] * 3)
        return aten.convolution(x, m.w, None, *options), *back

    matches(Net(function, w=w.clone()), gradient, x, w)


def test_winograd_with_weights_that_change():
    def function(x, w):
        return F.conv2d(x, w, padding=1), F.conv_transpose2d(x, w, padding=1)

    x, w = torch.randn(3, 40, 22, 19), torch.randn(40, 40, 3, 3) / 40
    program = hlow.export(function, (x, w))
    for weights in (w, w.flip(0)):
        torch.testing.assert_close(program(x, weights), function(x, weights))


@pytest.mark.parametrize("spoiler", [0.0, math.inf])
def test_winograd_for_the_gradient_of_weights(spoiler):
    def function(x, gradient):
        return torch.nn.grad.conv2d_weight(x, (70, 40, 3, 3), gradient, padding=1)

    x, gradient = torch.randn(5, 40, 22, 19), torch.randn(5, 70, 22, 19) / 46
    x[1, 2, 7, 9] = spoiler
    expected = function(x.double(), gradient.double()).float()
    torch.testing.assert_close(hlow.export(function, (x, gradient))(x, gradient), expected)


@pytest.mark.parametrize("pixel", [(7, 9), (0, 0)], ids=["masked", "outside_some_taps"])
def test_winograd_keeps_an_outlier_from_the_taps_that_miss_it(pixel):
    def function(x, gradient):
        return torch.nn.grad.conv2d_weight(x, (70, 40, 3, 3), gradient, padding=1)

    x, gradient = torch.randn(5, 40, 22, 19), torch.randn(5, 70, 22, 19) / 46
    x[1, 2, *pixel], gradient[1, :, 6:9, 8:11] = 1e9, 0
    expected = function(x.double(), gradient.double()).float()
    torch.testing.assert_close(hlow.export(function, (x, gradient))(x, gradient), expected)


def test_winograd_lets_no_outlier_hide_another():
    def function(x, gradient):
        return torch.nn.grad.conv2d_weight(x, (70, 40, 3, 3), gradient, padding=1)

    x, gradient = torch.randn(5, 40, 22, 19), torch.randn(5, 70, 22, 19) / 46
    x[1, 2, 0, 0] = x[1, 3, 7, 9] = 1e9
    expected = function(x.double(), gradient.double()).float()
    got = hlow.export(function, (x, gradient))(x, gradient)
    torch.testing.assert_close(got[:, 2], expected[:, 2])


POOLINGS = {
    "overlapping": (F.max_pool2d, (2, 20, 9, 10), {"kernel_size": 3, "stride": 2, "padding": 1}),
    "overhanging": (
        F.max_pool2d,
        (2, 9, 9, 10),
        {"kernel_size": 2, "dilation": 2, "ceil_mode": True},
    ),
    "one_dimension": (F.max_pool1d, (2, 300, 11), {"kernel_size": 3, "padding": 1}),
    "three_dimensions": (F.max_pool3d, (2, 8, 5, 6, 7), {"kernel_size": 2, "padding": 1}),
    "unbatched": (F.max_pool2d, (9, 10, 11), {"kernel_size": 2}),
}


@pytest.mark.parametrize("name", POOLINGS)
def test_positions_of_maxima(name):
    pool, shape, options = POOLINGS[name]
    x = integers(*shape)
    x[torch.rand(shape) < 0.1] = math.nan
    x[:, 1] = -math.inf
    check(lambda x: pool(x, return_indices=True, **options), x)


def test_reductions():
    def function(x, y, spoilt):
        choices = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
        sums = [(x.sum(dims), (x * y).sum(dims)) for dims in choices]
        return sums, (x * y[0]).sum(1), spoilt.amax(1), spoilt.amax(2)

    x = integers(3, 1100, 37)
    check(function, x, integers(*x.shape), torch.where(torch.rand(x.shape) < 1e-3, math.nan, x - 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_argmax_of_long_rows(dtype):
    x = torch.randint(-999, 1000, (5, 5000)).to(dtype)
    x[1], x[2, 77::1000], x[3, 4999], x[4] = -math.inf, math.nan, math.inf, 0.0
    x[4, :9] = -0.0
    check(lambda x: (x.argmax(-1), (x[0] * 0.3 + 0.1).argmax(), x.argmin(-1)), x)


def test_writes_to_a_bfloat16_cache():
    def function(m, at, slices):
        before = m.cache.clone()
        m.cache.index_copy_(1, at, slices)
        return before, m.cache[:, :, :3] + 1, before.index_add(1, at, slices)

    net = Net(function)
    net.register_buffer("cache", integers(3, 9, 20, dtype=torch.bfloat16))
    slices = integers(3, 2, 20, dtype=torch.bfloat16)
    program = hlow.export(net, (torch.tensor([0, 1]), slices))
    for at in torch.tensor([[8, 2], [2, 0]]):
        torch.testing.assert_close(program(at, slices), net(at, slices))
    with pytest.raises(hlow.Error, match="out of"):
        program(torch.tensor([1, 9]), slices)
    torch.testing.assert_close(program.state_dict()["cache"], net.cache)


def test_transposes():
    def function(x):
        orders = [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0), (0, 2, 1, 3), (1, 0, 3, 2)]
        return [x.permute(order) + 1 for order in orders], x[:, 1:, :, 2:].mT + 1

    check(function, torch.randn(3, 10, 13, 141))


def test_batch_norm_gradient_between_convolutions():
    def function(gradient, x, y, w, mean, inverse):
        gradient = aten.threshold_backward(F.conv_transpose2d(gradient, w), y, 0)
        back = aten.native_batch_norm_backward(
            gradient, x, None, None, None, mean, inverse, True, 0, [True] * 3
        )
        return F.conv_transpose2d(back[0], w), *back[1:]

    maps = [integers(4, 16, 8, 8) for _ in range(3)]
    check(function, *maps, integers(16, 16, 1, 1) / 8, integers(16), torch.full((16,), 0.5))


# ---- Narrow weights


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8])
def test_narrow_weights(dtype):
    def function(m, x, w):
        sides = m.w, w, w.t().contiguous().t(), w.repeat_interleave(2, 1)[::2, ::2]
        return [F.linear(x[:rows], side.float()) for rows in (1, 13) for side in sides]

    net = Net(function)
    net.register_buffer("w", integers(300, 37, dtype=dtype))
    matches(net, integers(13, 37), integers(300, 37, dtype=dtype))


@pytest.mark.parametrize("extreme", [1.0, 3e38, math.inf])
def test_bfloat16_weights_take_every_bit_of_the_input(extreme):
    """A matrix unit splits the input in three, and must not multiply infinity by a zero part."""
    net = Net(lambda m, x: F.linear(x, m.w.float()))
    net.register_buffer("w", torch.eye(48, dtype=torch.bfloat16))
    net.w[5, 5] = extreme
    x = torch.randn(20, 48) * torch.logspace(-20, 15, 48)
    x[0] = 1
    got = hlow.export(net, (x,))(x)
    torch.testing.assert_close(got, net(x), rtol=0, atol=0, equal_nan=True)


DEQUANTIZED = {
    "scaled": lambda w, rows, columns: w.float() * rows,
    "scaled_alike": lambda w, rows, columns: 0.25 * w.float(),
    "zero_points": lambda w, rows, columns: (w.float() - rows) * rows,
    # These vary along the sum, or come in another order.
    "scaled_by_input": lambda w, rows, columns: w.float() * columns,
    "shifted_by_input": lambda w, rows, columns: (w.float() - columns) * rows,
    "shifted_last": lambda w, rows, columns: w.float() * rows - rows,
    "subtracted": lambda w, rows, columns: rows - w.float(),
}


@pytest.mark.parametrize("name", DEQUANTIZED)
def test_dequantized_weights(name):
    def function(m, x, w):
        sides = [DEQUANTIZED[name](each, m.rows, m.columns) for each in (m.w, w)]
        return [F.linear(x[:rows], side, m.bias).relu() for rows in (2, 9) for side in sides]

    net = Net(function, rows=integers(70, 1) / 2, columns=integers(37), bias=integers(70))
    net.register_buffer("w", torch.randint(-128, 128, (70, 37), dtype=torch.int8))
    matches(net, integers(9, 37), net.w.flip(0))
