from math import inf

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import hlow
from harness import FLOATS, assert_same, lowered, matches_eager, on_accelerator, randn

aten = torch.ops.aten


def qkv(dtype=torch.float32):
    return [randn(2, 4, n, 8, dtype=dtype, seed=i) for i, n in enumerate([3, 5, 5])]


def blind_second_query():
    keep = randn(3, 5, dtype=torch.bool)
    keep[1] = False
    return keep


@pytest.mark.parametrize("dtype", FLOATS)
def test_masks_groups_and_broadcasts(dtype):
    def variants(q, k, v, keep):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, keep),
            attend(q, k, v, q.new_zeros(3, 5).masked_fill(~keep, -inf), scale=0.8),
            attend(q, k, v, is_causal=True),
            attend(k, q, q, is_causal=True),
            attend(q, k[:, :2], v[:, :2], enable_gqa=True),
            attend(q, k[:1], v[:1, ..., :3]),
            attend(q[0, 0], k[0, 0], v[0, 0]),
            attend(q, k[..., :0, :], v[..., :0, :]),
        )

    # An accelerator rounds 16-bit weights, as PyTorch's fused kernels do, where the CPU's plain
    # kernel does not. Half a unit in each moves a result by that share of the largest value.
    q, k, v = qkv(dtype)
    rounds, half = on_accelerator() and dtype.itemsize == 2, torch.finfo(dtype).eps / 2
    tolerances = {"rtol": 2 * half, "atol": half * v.abs().max().item()} if rounds else {}
    matches_eager(variants, q, k, v, blind_second_query(), **tolerances)


def test_cpu_kernels():
    def kernels(q, k, v, keep):
        bias = q.new_zeros(3, 5).masked_fill(~keep, -inf)
        return (
            aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=bias),
            aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, is_causal=True, scale=2),
            aten._scaled_dot_product_attention_math(q, k, v, bias, scale=-0.5),
            aten._scaled_dot_product_attention_math(q, k, v, keep),
            aten._scaled_dot_product_attention_math(q, k, v, None, 0.25, False, keep),
        )

    matches_eager(kernels, *qkv(), blind_second_query())


def test_gpu_kernels():
    """They export from any device, but only a GPU runs them, so the formula is the reference."""

    def kernels(q, k, v, bias):
        flash = aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)
        efficient = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)
        cudnn = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, is_causal=True)
        return flash[:2], (efficient[0], efficient[1][..., :3]), (cudnn[0], cudnn[1][..., 0])

    def formula(bias):
        scores = q @ k.mT / 8**0.5 + bias
        return scores.softmax(-1) @ v, scores.logsumexp(-1)

    (q, k, v), bias, hidden = qkv(), randn(2, 4, 3, 5), torch.full((3, 5), -inf)
    expected = formula(hidden.triu(3)), formula(bias), formula(hidden.triu(1))
    assert_same(lowered(kernels, q, k, v, bias)(q, k, v, bias), expected)


def test_dropped_weights():
    def weights(q, v):
        return F.scaled_dot_product_attention(q, q, v, dropout_p=0.75)

    args = torch.zeros(64, 2), torch.eye(64)
    torch.manual_seed(0)
    values, counts = lowered(weights, *args)(*args).unique(return_counts=True)
    assert values.tolist() == [0, 4 / 64]
    assert abs(counts[0] / 64**2 - 0.75) < 0.03  # 4.4 standard deviations


def dropping(kernel, q, k, v, grad):
    """The output and the gradients of one of the GPU's kernels, with dropout."""
    if kernel == "flash":
        out, sums, *lengths, seed, offset, _ = aten._scaled_dot_product_flash_attention(
            q, k, v, 0.3
        )
        return out, *aten._scaled_dot_product_flash_attention_backward(
            grad, q, k, v, out, sums, *lengths, 0.3, False, seed, offset
        )
    if kernel == "cudnn":
        forward = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.3)
        out, sums, *lengths, seed, offset, _ = forward
        return out, *aten._scaled_dot_product_cudnn_attention_backward(
            grad, q, k, v, out, sums, seed, offset, None, *lengths, 0.3, False
        )
    out, sums, *state = aten._scaled_dot_product_efficient_attention(q, k, v, None, True, 0.3)
    return out, *aten._scaled_dot_product_efficient_attention_backward(
        grad, q, k, v, None, out, sums, *state, 0.3, [True, True, True, False]
    )[:3]


@pytest.mark.parametrize("kernel", ["flash", "cudnn", "efficient"])
def test_the_gradient_drops_the_weights_that_the_forward_pass_did(kernel):
    q, k, v, grad = (randn(2, 3, 32, 32, seed=i) for i in range(4))
    program = lowered(lambda *args: dropping(kernel, *args), q, k, v, grad)
    torch.manual_seed(0)
    keep = program(q, k, torch.eye(32).repeat(2, 3, 1, 1), grad)[0] != 0
    assert abs(keep.float().mean() - 0.7) < 0.025  # 4.3 standard deviations
    for dim in range(4):  # Neighbours are independent, so 0.7² + 0.3² of them agree.
        assert abs((keep == keep.roll(1, dim)).float().mean() - 0.58) < 0.04
    torch.manual_seed(0)
    ours = program(q, k, v, grad)
    out, pull = torch.func.vjp(
        lambda q, k, v: ((q @ k.mT / 32**0.5).softmax(-1) * keep / 0.7) @ v, q, k, v
    )
    assert_same(ours, (out, *pull(grad)), check_stride=False)


def test_the_cpus_kernel_has_no_dropout():
    def backward(q, sums):
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(
            q, q, q, q, q, sums, 0.5, False
        )

    with pytest.raises(hlow.Error, match="no dropout"):
        hlow.export(backward, (randn(1, 1, 4, 8), randn(1, 1, 4)))


def test_a_seed_of_pytorchs_own_kernel_is_refused():
    def backward(q, sums, seed):
        return aten._scaled_dot_product_efficient_attention_backward(
            q, q, q, q, None, q, sums, seed, seed, 0.3, [True, True, True, False]
        )[:3]

    args = randn(1, 1, 32, 8), randn(1, 1, 32), torch.tensor(4)
    with pytest.raises(hlow.Error, match="a forward pass that hlow did not run"):
        lowered(backward, *args)(*args)


def test_fast_paths():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 6)
    parameters = [torch.randn_like(p) / 2 for p in layer.parameters()]

    def fused(x, padding, pairs, *p):
        projections, feed_forward, norms = p[:4], p[4:8], p[8:]
        attend = torch._native_multi_head_attention
        encode = torch._transformer_encoder_layer_fwd
        return (
            attend(x, x.flip(1), -x, 8, 2, *projections),
            attend(x, x, x, 8, 2, *projections, padding, True, False, 1),
            attend(x, x, x, 8, 2, *projections, pairs, False, True, 0)[0],
            encode(x, 8, 2, *projections, True, True, 1e-5, *norms, *feed_forward),
            encode(x, 8, 2, *projections, False, False, 0.1, *norms, *feed_forward, padding, 1),
            torch._masked_softmax(x, x > 0, 1, 2),
        )

    padding = torch.tensor([[False, False, True], [False, False, False]])
    matches_eager(fused, randn(2, 3, 8), padding, torch.ones(3, 3).triu(1) > 0, *parameters)


def test_transformer():
    torch.manual_seed(0)
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()
    mask = model.generate_square_subsequent_mask(3)
    matches_eager(model, randn(2, 4, 8), randn(2, 3, 8), tgt_mask=mask, tgt_is_causal=True)
