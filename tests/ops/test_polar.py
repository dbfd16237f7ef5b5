import pytest
import torch

import hlow
from harness import lowered, matches_eager
from points import both_signs, each, pairs


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_there_and_back(dtype):
    def functions(x, y):
        z = torch.complex(x, y)
        return z, torch.polar(x, y), [each("angle conj_physical")(t) for t in (z, x, x > 0)]

    matches_eager(functions, *pairs(both_signs([0, 0.5, 40], dtype)))


def test_half_precision_parts_are_refused():
    x = torch.ones(2, dtype=torch.float16)
    with pytest.raises(hlow.Error, match=r"float16|complex32"):
        lowered(lambda x: torch.complex(x, x).abs(), x)(x)
