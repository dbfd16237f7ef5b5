import pytest
import torch

from harness import matches_eager, randn
from points import both_signs, each

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_gradients_at_and_between_the_corners(dtype):
    def gradients(g, x):
        plain = "sigmoid tanh silu mish gelu hardswish hardsigmoid logit"
        return (
            each(" ".join(f"{name}_backward" for name in plain.split()), aten)(g, x),
            aten.gelu_backward(g, x, approximate="tanh"),
            aten.threshold_backward(g, x, 0.5),
            aten.hardtanh_backward(g, x, -1, 3),
            aten.hardshrink_backward(g, x, 0.5),
            aten.softshrink_backward(g, x, 0.5),
            aten.leaky_relu_backward(g, x, 0.1, False),
            [aten.rrelu_with_noise_backward(g, x, x, 0.1, 0.3, t, False) for t in (False, True)],
            aten._prelu_kernel_backward(g, x, g),
            [aten.elu_backward(g, 1.5, 2, 0.5, is_result, x) for is_result in (False, True)],
            aten.softplus_backward(g, x, 2, 5),
            aten.logit_backward(g, x, 0.3),
            aten.log_sigmoid_backward(g, x, aten.log_sigmoid_forward(x)[1]),
            aten.glu_backward(g[:8], x, 0),
            aten.native_dropout_backward(g, x > 0, 1.25),
        )

    x = both_signs([0, 0.25, 0.5, 0.75, 1, 2, 3, 30], dtype)[:-1]
    matches_eager(gradients, randn(16, dtype=dtype), x)


def test_complex_gradients_are_conjugated():
    z = randn(2, 5, dtype=torch.complex64)
    matches_eager(each("sigmoid_backward tanh_backward", aten), z[0].clone(), z[1].clone())


def test_softmax_gradients():
    def gradients(*tensors):
        return [
            (
                aten._softmax_backward_data(x.cos(), x.softmax(dim), dim, x.dtype),
                aten._log_softmax_backward_data(x.cos(), x.log_softmax(dim), dim, x.dtype),
            )
            for x in tensors
            for dim in (0, -1)
        ]

    matches_eager(gradients, randn(3, 4), randn(), randn(2, 0))
