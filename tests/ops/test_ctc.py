import pytest
import torch

from harness import randn, unexportable_matches_eager

aten = torch.ops.aten

# A repeated label, an empty target, one that does not fit in its input, and a plain one.
INPUTS, LENGTHS = [6, 4, 2, 5], [3, 0, 2, 1]
PADDED = torch.tensor([[1, 1, 2], [0, 0, 0], [3, 3, 0], [2, 0, 0]])
JOINED = torch.tensor([1, 1, 2, 3, 3, 0])


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (aten.ctc_loss.IntList, (PADDED, INPUTS, LENGTHS, 0, 0)),
        (aten.ctc_loss.IntList, (PADDED, INPUTS, [0] * 4, 0, 2)),
        (aten.ctc_loss.Tensor, (JOINED, torch.tensor(INPUTS), torch.tensor(LENGTHS), 4, 1, True)),
    ],
)
def test_ctc_loss(op, args):
    unexportable_matches_eager(op, randn(6, 4, 5).log_softmax(2), *args)
