from math import inf

import pytest
import torch
import torch.nn.functional as F

from harness import fails_like_eager, matches_eager, randn

aten = torch.ops.aten


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy(reduction):
    def losses(x, y, w):
        options = {"weight": w, "reduction": reduction}
        return (
            F.cross_entropy(x, y, label_smoothing=0.2, **options),
            F.cross_entropy(x[:1], x[:1].softmax(1), label_smoothing=0.2, **options),
            F.cross_entropy(x[0, :, 0], y[0, 0], **options),
            F.nll_loss(x[1:], y[1:], **options),
            F.nll_loss(x[:0, :, 0], y[:0, 0], **options),
        )

    x = randn(2, 3, 2)
    x[1] = -inf  # Its samples are ignored.
    matches_eager(losses, x, torch.tensor([[2, 0], [-100, -100]]), randn(3).abs())


@pytest.mark.parametrize("loss", [F.cross_entropy, F.multi_margin_loss])
def test_a_class_out_of_range(loss):
    fails_like_eager(loss, randn(2, 3), torch.tensor([0, 3]), match="target 3 is out of bounds")


@pytest.mark.parametrize("reduction", [0, 1, 2])
def test_forward_and_backward_forms(reduction):
    def passes(grad, x, y, sets, w):
        loss, total = aten.nll_loss_forward(x, y, w, reduction, 1)
        margin, is_target = aten.multilabel_margin_loss_forward(x, sets, reduction)
        return (
            (loss, total, margin, is_target),
            aten.nll_loss_backward(grad, x, y, w, reduction, 1, total),
            aten.multilabel_margin_loss_backward(grad, x, sets, reduction, is_target),
            [aten.multi_margin_loss_backward(grad, x, y, p, 0.8, w, reduction) for p in (1, 2)],
        )

    grad = randn(seed=2) if reduction else randn(3, seed=2)
    sets = torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 2, -1]])
    matches_eager(passes, grad, randn(3, 4), torch.tensor([3, 1, 0]), sets, randn(4).abs())


def test_bfloat16_terms_are_added_in_eagers_order():
    def losses(x, y, w):
        return F.nll_loss(x, y, w, ignore_index=2), F.nll_loss(x[:0], y[:0], reduction="sum")

    x, y = randn(600, 3, dtype=torch.bfloat16), randn(600, dtype=torch.int64) % 3
    matches_eager(losses, x, y, x[0].abs(), rtol=0, atol=0)
