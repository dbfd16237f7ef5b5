from math import inf, nan

import pytest
import torch

from harness import matches_eager, randn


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
    matches_eager(lambda *xs: [x.logcumsumexp(-1) for x in xs], x, z, randn(500), randn(), randn(0))
