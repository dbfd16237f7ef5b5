from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import FLOATS, fails_like_eager, lowered, matches_eager, randn
from points import each, edges

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", FLOATS)
def test_relu_silu_gelu(dtype):
    x = torch.tensor([-6e4, -100, -5, -1, -1e-3, 0, 0.5, 3, 100, nan], dtype=dtype)
    matches_eager(lambda x: (x.relu(), F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh")), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_other_activations(dtype):
    def activations(x):
        names = """relu6 hardsigmoid hardswish hardtanh hardshrink softshrink leaky_relu rrelu mish
            elu celu selu softplus logsigmoid softsign tanhshrink"""
        return (
            each(names, F)(x),
            F.threshold(x, 0.5, -9),
            F.hardtanh(x, -0.25, 2),
            F.celu(x, -2),
            aten.elu(x, 1.5, 2, 0.5),
            F.softplus(x, beta=-2, threshold=3),
        )

    matches_eager(activations, edges(dtype))


def test_integer_activations_stay_integers():
    x = torch.tensor([-9, 0, 2, 2**40])
    matches_eager(lambda x: (F.relu6(x), F.hardtanh(x, -2.5, 2.5), F.threshold(x, 2.5, -1.5)), x)


@pytest.mark.parametrize("core", [False, True])
def test_prelu_and_glu(core):
    def activations(x, slopes):
        return F.prelu(x, slopes), F.prelu(x[0, 0], slopes[:1]), F.glu(x, 0), F.glu(x)

    matches_eager(activations, randn(2, 3, 4), randn(3), core=core)


def test_rrelu_draws_slopes_in_training():
    x = torch.tensor([-1.0, 2.0]).repeat(4000, 1)
    y = lowered(lambda x: F.rrelu(x, 0.2, 0.6, training=True), x)(x)
    slopes = -y[:, 0]
    assert (y[:, 1] == 2).all() and 0.2 <= slopes.min() < 0.21 and 0.59 < slopes.max() <= 0.6
    assert abs(slopes.mean() - 0.4) < 0.01  # Five standard errors.


def test_hardtanh_refuses_bounds_that_overflow():
    fails_like_eager(lambda x: F.hardtanh(x, -1e9, 1e9), torch.ones(2).half(), match="overflow")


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
