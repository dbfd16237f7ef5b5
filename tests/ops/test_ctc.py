import torch
import torch.nn.functional as F

from harness import matches_eager, randn


def test_repeated_empty_and_impossible_targets():
    inputs, lengths = [6, 4, 2, 5], [3, 0, 2, 1]

    def losses(x, padded, joined):
        return (
            F.ctc_loss(x, padded, inputs, lengths, reduction="none"),
            F.ctc_loss(x, joined, inputs, lengths, blank=4, zero_infinity=True),
            F.ctc_loss(x[:, 0], padded[0], [6], [3], reduction="none"),
            F.ctc_loss(x, padded, inputs, [0] * 4, reduction="sum"),
        )

    padded = torch.tensor([[1, 1, 2], [0, 0, 0], [3, 3, 0], [2, 0, 0]])
    matches_eager(losses, randn(6, 4, 5).log_softmax(2), padded, torch.tensor([1, 1, 2, 3, 3, 0]))
