from math import inf

import pytest
import torch

from harness import matches_eager, randn, unexportable_matches_eager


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

    matches_eager(spreads, 20 * randn(3, 4, dtype=dtype))


def test_data_far_from_zero():
    x = randn(3, 1000) + 1e6
    x[2, 0] = inf
    matches_eager(lambda x: (x.var(1), x.std(1)), x)


@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64])
def test_covariance_and_correlation(dtype):
    x, counts, weights = randn(3, 5, dtype=dtype), torch.tensor([1, 0, 2, 3, 1]), randn(5).abs()
    unexportable_matches_eager(
        torch.ops.aten.cov.default, x, correction=2, fweights=counts, aweights=weights
    )
    unexportable_matches_eager(torch.ops.aten.corrcoef.default, x)
