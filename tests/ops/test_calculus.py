import pytest
import torch

from harness import matches_eager, randn


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float64])
def test_integrals_and_gradients(dtype):
    def estimates(y, x):
        return (
            [(f(y, x), f(y, dx=0.3, dim=0)) for f in (torch.trapezoid, torch.cumulative_trapezoid)],
            torch.trapezoid(y[:, :1], x[:1]),
            [torch.gradient(y, spacing=0.3, edge_order=order) for order in (1, 2)],
            [torch.gradient(y, spacing=[x], dim=1, edge_order=order) for order in (1, 2)],
        )

    matches_eager(estimates, randn(3, 5, dtype=dtype), torch.tensor([-3, 0, 1, 5, 7], dtype=dtype))


def test_large_integers_are_subtracted_exactly():
    matches_eager(torch.gradient, 2**40 + torch.tensor([0, 1, 4, 9]))
