import pytest
import torch
import torch.nn.functional as F

from harness import matches_eager, randn

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.complex128])
def test_plain(dtype):
    def convolve(x, w, b):
        return (
            F.conv2d(x, w, b, padding="same", dilation=(2, 3), groups=2),
            F.conv2d(x[0, :2], w, stride=(3, 2), padding=(0, 4)),
            F.conv2d(x[:0], w, b, groups=2),
            F.conv1d(x[:, :2, 0], w[:, :, 0], b, padding="valid"),
            F.conv3d(x[None], w[:, :, None], b),
        )

    matches_eager(convolve, *(randn(*s, dtype=dtype) for s in [(2, 4, 7, 6), (6, 2, 3, 2), (6,)]))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.complex128])
def test_transposed(dtype):
    def convolve(x, w, b):
        return (
            F.conv_transpose2d(x, w, b, (2, 3), (4, 0), (1, 2), groups=2),
            F.conv_transpose1d(x[0, :, 0], w[:, :, 0], output_padding=2, dilation=3),
        )

    matches_eager(convolve, *(randn(*s, dtype=dtype) for s in [(2, 4, 5, 3), (4, 3, 3, 2), (6,)]))


def test_time_batch_channel():
    matches_eager(torch.conv_tbc, randn(6, 2, 3), randn(3, 3, 4), randn(4), 2)


@pytest.mark.parametrize(
    ("x", "w", "stride", "padding", "dilation", "transposed", "extra", "groups"),
    [
        ((2, 3, 6, 5), (6, 1, 3, 3), [2, 2], [0, 1], [1, 1], False, [0, 0], 3),
        ((2, 4, 9), (6, 2, 2), [4], [5], [3], False, [0], 2),
        ((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), [1, 2, 3], [1, 0, 0], [2, 1, 1], False, [0] * 3, 1),
        ((2, 4, 3, 4), (4, 3, 2, 3), [2, 1], [1, 2], [1, 3], True, [1, 2], 2),
        ((0, 2, 4), (3, 2, 2), [1], [0], [1], False, [0], 1),
    ],
)
def test_gradients(x, w, stride, padding, dilation, transposed, extra, groups):
    x, w, how = randn(*x), randn(*w, seed=1), (stride, padding, dilation, transposed, extra, groups)
    grad = randn(*aten.convolution(x, w, None, *how).shape, seed=2)

    def gradients(grad, x, w):
        return (
            aten.convolution_backward(grad, x, w, [grad.shape[1]], *how, [True] * 3),
            aten.convolution_backward(grad, x, w, None, *how, [False, True, False])[1],
        )

    matches_eager(gradients, grad, x, w)
