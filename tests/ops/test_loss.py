from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import fails_like_eager, matches_eager, randn

aten = torch.ops.aten


def test_saturated_probabilities_and_logits():
    def losses(p, y, x):
        each = {"reduction": "none"}
        return (
            F.binary_cross_entropy(p, y, **each),
            F.binary_cross_entropy_with_logits(x, y, y + 1, pos_weight=p + 2, **each),
            F.kl_div(x, y, **each),
            F.soft_margin_loss(x, y, **each),
            F.poisson_nll_loss(p, 3 * y, log_input=False, full=True, **each),
            F.huber_loss(x, y, delta=0.5, **each),
            F.smooth_l1_loss(x, y, **each),
            F.hinge_embedding_loss(x, 2 * y - 1, **each),
            F.mse_loss(x[:0], y[:0]),
        )

    p, y = torch.tensor([[0, 0, 1, 1, 1e-9, 0.5], [0, 1, 0, 1, 0.3, 1]])
    matches_eager(losses, p, y, torch.tensor([-inf, -200, 200, inf, 1e-3, nan]))
    fails_like_eager(F.binary_cross_entropy, p + 0.5, y, match="between 0 and 1")


def test_mixed_dtypes():
    def losses(x, half, whole):
        return (
            F.mse_loss(half, x),
            F.l1_loss(whole, whole.flip(0), reduction="sum"),
            F.binary_cross_entropy_with_logits(half, x),
            F.margin_ranking_loss(whole, x, whole.sign(), 0.5),
            F.cosine_embedding_loss(whole, x, whole[:, 0].sign()),
            F.triplet_margin_loss(whole, x, -x, swap=True),
        )

    matches_eager(losses, randn(3, 4), randn(3, 4, seed=1).half(), randn(3, 4, dtype=torch.int64))


@pytest.mark.parametrize("reduction", [0, 1, 2])
def test_gradients(reduction):
    def gradients(grad, x, y):
        return (
            aten.mse_loss_backward(grad, x, y, reduction),
            aten.smooth_l1_loss_backward(grad, x, y, reduction, 0.7),
            aten.huber_loss_backward(grad, x, y, reduction, 0.7),
            aten.soft_margin_loss_backward(grad, x, y, reduction),
            aten.binary_cross_entropy_backward(grad, x.sigmoid(), y.sigmoid(), y[0], reduction),
        )

    grad = randn(seed=2) if reduction else randn(3, 4, seed=2)
    matches_eager(gradients, grad, randn(3, 4), randn(3, 4, seed=1))
