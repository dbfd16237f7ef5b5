"""A slice of the random programs. `make random-programs` runs 5,000."""

import pytest
import torch

from programs.exact import Exact
from programs.networks import Network
from random_programs import KINDS, trial

SEEDS = [
    pytest.param(seed, marks=() if seed < 2 * len(KINDS) else pytest.mark.ci)
    for seed in range(3 * len(KINDS))
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed, no_fallbacks):
    verdict, why, source = trial(seed)
    assert verdict == "right", f"{why}\n{source}"


def test_a_wrong_result_is_seen():
    x = torch.randn(100)
    assert Exact.difference(x.nextafter(x + 1), x, None)
    assert Network.difference(x * 1.001, x, (x.double(), x.double() + 1e-6))
    assert Network.difference(x * torch.nan, x, (x.double(), x.double()))
