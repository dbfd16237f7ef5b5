"""The backward operators of attention, sampling, distances, segments and recurrent cells."""

from math import inf, nan

import pytest
import torch

from harness import assert_same, lowered, matches_eager, randn

aten = torch.ops.aten


def by_autograd(function, inputs, grads):
    inputs = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs), inputs, grads)


# ---- Attention


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_cpu_attention(dtype):
    def both(grad, q, k, v, **options):
        out, sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, **options)
        backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
        return backward(grad, q, k, v, out, sums, 0, **{"is_causal": False} | options)

    def cases(grad, q, k, v, mask):
        return (
            both(grad, q, k, v, attn_mask=mask),
            both(grad, q, k[:, :2], v[:, :2], is_causal=True, scale=0.5),
        )

    mask = randn(3, 5, dtype=dtype)
    mask[1] = mask[2, 0] = -inf
    tensors = [randn(2, 4, n, 8, dtype=dtype, seed=i) for i, n in enumerate((3, 3, 5, 5))]
    # Eager rounds the weights and their gradient, of up to 8, to bfloat16's 8 bits.
    loose = {"atol": 2**-5, "rtol": 2**-6} if dtype == torch.bfloat16 else {}
    matches_eager(cases, *tensors, mask, **loose)


def test_gpu_attention():
    """They export from any device, but only a GPU runs them, so the formula is the reference."""

    def kernels(grad, q, k, v, bias):
        out, sums, *_, seed, offset, _ = aten._scaled_dot_product_flash_attention(q, k, v, 0, True)
        flash = aten._scaled_dot_product_flash_attention_backward(
            grad, q, k, v, out, sums, seed, seed, 3, 5, 0, True, seed, offset
        )
        out, sums, seed, offset = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)
        return flash, aten._scaled_dot_product_efficient_attention_backward(
            grad, q, k, v, bias, out, sums, seed, offset, 0, [True] * 4
        )

    def formula(q, k, v, bias=torch.full((3, 5), -inf).triu(3)):  # noqa: B008
        return (q @ k.mT / 8**0.5 + bias).softmax(-1) @ v

    grad, *inputs = [randn(2, 4, n, 8, seed=i) for i, n in enumerate((3, 3, 5, 5))]
    inputs.append(randn(2, 4, 3, 5))
    expected = by_autograd(formula, inputs[:3], grad), by_autograd(formula, inputs, grad)
    assert_same(lowered(kernels, grad, *inputs)(grad, *inputs), expected)


# ---- Sampling


@pytest.mark.parametrize("sizes", [(3, 6), (1, 4, 3)])
def test_grid_sampling(sizes):
    op = aten.grid_sampler_2d_backward if len(sizes) == 2 else aten.grid_sampler_3d_backward

    def every_mode(grad, x, grid):
        return [
            op(grad, x, grid, mode, padding, (mode + padding) % 2 == 0, [True, True])
            for mode in range(3)
            for padding in range(3)
        ]

    points = [3] * len(sizes)
    grid = randn(2, *points, len(sizes), dtype=torch.float64)
    grid[1] *= 4
    grid[0, 0, 0], grid[0, 0, 1] = 1, -1  # On the border, if the corners are aligned.
    matches_eager(every_mode, *(randn(2, 2, *s, dtype=grid.dtype) for s in (points, sizes)), grid)


def test_distances():
    def every_order(x, y, cross_grad, pair_grad):
        return [
            (
                aten._cdist_backward(cross_grad, x, y, p, aten._cdist_forward(x, y, p, 2)),
                aten._pdist_backward(pair_grad, y[0], p, torch.pdist(y[0], p)),
            )
            for p in (0, 0.5, 1, 1.5, 2, 3, inf)
        ]

    # Equal points, equal coordinates, and ties for the largest difference.
    x, y = randn(2, 3), randn(2, 4, 3, seed=1).round()
    x[0], y[0, 1] = y[0, 0], y[0, 0]
    matches_eager(every_order, x, y, randn(2, 2, 4), randn(6))


def test_segments():
    def every_reduction(grad, x, lengths):
        return [
            aten._segment_reduce_backward(
                grad,
                aten.segment_reduce(x, how, lengths=lengths, initial=initial),
                x,
                how,
                lengths=lengths,
                initial=initial,
            )
            for how in ("sum", "mean", "prod", "max", "min")
            for initial in (None, 2)
        ]

    x = torch.tensor([[3, 3, 1, 0, 5, 0], [0, 0, 2, nan, 4, 0], [3, 3, -1, 7, 7, 7]]).T.contiguous()
    grad = randn(3, 3).abs() * torch.tensor([1, 1, -1])
    matches_eager(every_reduction, grad, x, torch.tensor([3, 0, 3]))


# ---- Recurrent cells. Only an accelerator has the fused ones, so the plain ones are the reference.


def test_fused_cells():
    def lstm(from_input, from_hidden, cell, bias):
        one = torch.eye(8)
        hidden = cell.new_zeros(3, 2), cell
        return torch.lstm_cell(from_input + from_hidden, hidden, one, one[:, :2], bias, bias)

    def gru(from_input, h, bias):
        return torch.gru_cell(from_input, h, torch.eye(6), randn(6, 2), bias, 2 * bias)

    def fused(dh, dc, from_input, from_hidden, state, bias):
        h, cell, saved = aten._thnn_fused_lstm_cell(from_input, from_hidden, state, bias, bias)
        lstm = aten._thnn_fused_lstm_cell_backward_impl(dh, dc, state, cell, saved, True)
        gates = from_input[:, :6], state @ weight.T
        gru_h, saved = aten._thnn_fused_gru_cell(*gates, state, bias[:6], 2 * bias[:6])
        dx, dgates, dstate, db, db2 = aten._thnn_fused_gru_cell_backward(dh, saved, True)
        return (h, cell), lstm[:2], 2 * lstm[2], gru_h, (dx, dstate + dgates @ weight, db + 2 * db2)

    shapes = [(3, 2), (3, 2), (3, 8), (3, 8), (3, 2), (8,)]
    args = dh, dc, *inputs = [randn(*shape, seed=i) for i, shape in enumerate(shapes)]
    weight, for_gru = randn(6, 2), (inputs[0][:, :6], inputs[2], inputs[3][:6])
    expected = (
        lstm(*inputs),
        by_autograd(lstm, inputs, (dh, dc))[1:],
        gru(*for_gru),
        by_autograd(gru, for_gru, dh),
    )
    assert_same(lowered(fused, *args)(*args), expected)
