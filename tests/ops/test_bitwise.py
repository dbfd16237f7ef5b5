from math import nan

import pytest
import torch

from harness import matches_eager
from points import each, pairs


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64])
def test_bits_with_negative_and_over_wide_shifts(dtype):
    def functions(x, y):
        return x << y, x >> y, x & y, x | y, x ^ y, ~x, 1 << y, x >> 2, 6 & x

    matches_eager(functions, *pairs(torch.tensor([-128, -1, 0, 1, 7, 8, 63, 64, 127]).to(dtype)))


def test_logic_takes_any_dtype():
    def functions(x, y):
        logic = each("logical_and logical_or logical_xor")
        return logic(x, y), logic(x * 1j, y > 0), x.logical_not()

    matches_eager(functions, *pairs(torch.tensor([0, -0.0, 0.25, nan])))
