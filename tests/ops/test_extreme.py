from math import inf, nan

import pytest
import torch

from harness import matches_eager, randn


def extremes(x):
    pairs = x.max(-1), x.min(0, keepdim=True), x.aminmax(dim=0), x.cummax(-1), x.cummin(-1)
    return [tuple(pair) for pair in pairs]


def positions(x):
    return x.argmax(), x.argmin(keepdim=True), x.argmax(-1), x.argmin(-1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_nan_wins_and_ties_are_ordered(dtype):
    rows = [[1, nan, inf, nan], [3, 3, -1, -1], [-inf] * 4, [inf] * 4, [0.0, -0.0, 0.0, -0.0]]
    matches_eager(lambda x: (extremes(x), positions(x)), torch.tensor(rows, dtype=dtype))


def test_integers_at_their_limits_and_bools():
    x = torch.tensor([[-(2**63)] * 3, [2**63 - 2, 2**63 - 1, 2**63 - 1]])
    matches_eager(lambda x: (extremes(x), positions(x), extremes(x > 0)), x)


def test_scalars_and_empty_tensors():
    def both(scalar, empty):
        return extremes(scalar), positions(scalar), empty.argmax(1), tuple(empty.cummax(0))

    matches_eager(both, randn(), randn(0, 3))


def test_a_long_running_maximum():
    matches_eager(lambda x: (*x.cummax(1), *x.min(1)), randn(2, 3000, dtype=torch.int32))
