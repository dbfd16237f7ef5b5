from math import inf

import pytest
import torch

from harness import matches_eager, randn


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
