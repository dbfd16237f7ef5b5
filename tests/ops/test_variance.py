from math import inf

import pytest
import torch

from harness import randn, runs_and_exports_like_eager, unexportable_matches_eager


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex64])
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_corrections(dtype):
    def spreads(x):
        return (
            [torch.var_mean(x, 1, correction=k) for k in (0, 1.5, -2, 4, 9)],
            torch.std_mean(x, keepdim=True),
            torch.ops.aten.std(x, False),
            x[0, 0].var(),
            x[:0].var(0, correction=0),
        )

    runs_and_exports_like_eager(spreads, 20 * randn(3, 4, dtype=dtype))


def spreads(x):
    return torch.var_mean(x, -1), x.std(-1)


def test_spreads_are_as_accurate_as_in_float64():
    x = randn(20000)
    rows = [
        x,
        x + 1e6,
        x * 1e25,
        x * 1e-25,
        x * 1e37 + 2e38,
        (x > 2) / 8 + 2e6,
        x * 0 + 1e30,
        x * 0,
    ]
    runs_and_exports_like_eager(spreads, torch.stack(rows), rtol=2**-23, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.complex64])
def test_data_far_from_zero(dtype):
    x = randn(3, 1000, dtype=dtype) + 1e4
    x[1], x[2, -1] = torch.finfo(dtype).max / 2, inf
    runs_and_exports_like_eager(lambda x: (x.var(1), x.std(1), torch.var_mean(x[:2], 1)), x)


@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64])
def test_covariance_and_correlation(dtype):
    x, counts, weights = randn(3, 5, dtype=dtype), torch.tensor([1, 0, 2, 3, 1]), randn(5).abs()
    unexportable_matches_eager(
        torch.ops.aten.cov.default, x, correction=2, fweights=counts, aweights=weights
    )
    unexportable_matches_eager(torch.ops.aten.corrcoef.default, x)
