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


@pytest.mark.parametrize(
    ("targets", "blank", "zero_infinity"), [(PADDED, 0, False), (JOINED, 4, True)]
)
def test_gradient(targets, blank, zero_infinity):
    args = randn(6, 4, 5).log_softmax(2), targets, INPUTS, LENGTHS
    saved = aten._ctc_loss(*args, blank, zero_infinity)
    backward = aten._ctc_loss_backward.default
    unexportable_matches_eager(backward, randn(4), *args, *saved, blank, zero_infinity)
