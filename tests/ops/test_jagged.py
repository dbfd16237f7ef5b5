import pytest
import torch

import hlow
from harness import lowered, matches_eager, randn

aten = torch.ops.aten


def there_and_back(values, offsets):
    padded = aten._jagged_to_padded_dense_forward(values, [offsets], [5], -1.5)
    cut = aten._jagged_to_padded_dense_forward(values, [offsets], [3])
    return padded, cut, aten._padded_dense_to_jagged_forward(padded, [offsets], 7)


@pytest.mark.parametrize("shape", [(7,), (7, 3), (7, 2, 3)])
def test_padding_and_back(shape):
    matches_eager(there_and_back, randn(*shape), torch.tensor([0, 2, 2, 7]))


def test_bad_offsets():
    program = lowered(there_and_back, values := randn(7, 3), torch.tensor([0, 2, 2, 7]))
    for offsets, reason in (
        ([0, 3, 2, 7], "ascend"),
        ([0, 2, 4, 8], "outside"),
        ([0, 1, 1, 7], "longer"),
    ):
        with pytest.raises(hlow.Error, match=reason):
            program(values, torch.tensor(offsets))
