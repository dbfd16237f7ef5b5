from math import inf, nan

import pytest
import torch

from harness import assert_same, lowered, matches_eager, randn, runs_and_exports_like_eager

ONE_ULP = {"rtol": 2**-23, "atol": 0}


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.float16, torch.complex64])
def test_running_totals_and_differences(dtype):
    def scans(x):
        return (
            [(t.cumsum(-1), t.cumprod(0)) for t in (x, x[0, 0], x[:0])],
            x.diff(n=2, prepend=x),
            x.diff(n=9),
        )

    matches_eager(scans, randn(2, 5, dtype=dtype))


def test_a_long_bfloat16_sum():
    matches_eager(lambda x: x.cumsum(0), torch.ones(2000, dtype=torch.bfloat16))


def test_logcumsumexp():
    x = torch.tensor([[-inf, -inf, 1, nan, 1], [inf, inf, 0, -inf, 1], [1e4, 1e4, -1e4, 2e4, 0]])
    z = 3 * randn(2, 40, dtype=torch.complex64)
    tensors = x, z, randn(500), randn(), randn(0)
    runs_and_exports_like_eager(lambda *xs: [x.logcumsumexp(-1) for x in xs], *tensors)


def test_logcumsumexp_keeps_its_digits():
    tensors = randn(20000) + 3, torch.tensor([0.0, -30, -20, -10])
    # The second's results are exp(x), where XLA's exp is up to 5 ulp off.
    runs_and_exports_like_eager(
        lambda *xs: [x.logcumsumexp(0) for x in xs], *tensors, rtol=6e-7, atol=0
    )


def test_sums_are_as_accurate_as_in_float64():
    rows = [
        [1e8, 1, -1e8, 1],
        [3e38, 3e38, -3e38, -3e38],
        [1e-35, 1e-35, 3e38, 1],
        [1, inf, 1, -inf],
        [-3e38, -3e38, inf, 1],
        [1, nan, 2, 3],
    ]
    across_blocks = torch.tensor([0] * 15 + [1e30, -1e30, 1])
    tensors = torch.tensor(rows), across_blocks, randn(30000), randn(300, dtype=torch.complex64)
    runs_and_exports_like_eager(lambda *xs: [x.cumsum(-1) for x in xs], *tensors, **ONE_ULP)


def test_a_trace_is_as_accurate_as_in_float64():
    x = torch.tensor([1e8, 1, -1e8]).diag()
    runs_and_exports_like_eager(lambda x: (x.trace(), x[:0].trace()), x, **ONE_ULP)


def test_products_are_as_accurate_as_in_float64():
    x, angles = 1 + randn(2, 20000) / 1000, randn(300)
    x[0] = 1.0001
    z = torch.polar(x[1, :300], angles)
    runs_and_exports_like_eager(lambda x, z: (x.cumprod(1), z.cumprod(0)), x, z, **ONE_ULP)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_products_overflow_only_where_eager_does(dtype):
    big, small = 2.0**100, 2.0**-100
    rows = [
        [big, big, -small, small],
        [small, small, big, -big],
        [0] + [big] * 40,
        [small] * 8 + [1] * 8 + [big] * 16 + [small] * 8,
        [big] * 20 + [-small] * 40 + [0],
        [small] * 20 + [big] * 40 + [inf],
        [-2, inf, -1, 0],
        [2, nan, 0],
    ]
    x = torch.tensor([row + [1] * (64 - len(row)) for row in rows], dtype=dtype)
    runs_and_exports_like_eager(lambda x: x.cumprod(1), x, rtol=0, atol=0)


def test_running_totals_of_a_length_that_varies():
    def scans(x):
        return x.cumsum(0), x.cumprod(0), x.logcumsumexp(0), x.cumsum(1)

    sizes = [{0: torch.export.Dim("n", min=0, max=40)}]
    program = lowered(scans, randn(5, 3), dynamic_shapes=sizes, shapes="bounded")
    for n in 0, 1, 33:
        assert_same(program(randn(n, 3)), scans(randn(n, 3)))
