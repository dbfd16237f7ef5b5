import pytest
import torch
import torch.nn.functional as F

from harness import FLOATS, assert_as_accurate, assert_same, lowered, matches_eager, randn

aten = torch.ops.aten

ALL = [True] * 3
PAIRS = [(dtype, dtype) for dtype in FLOATS] + [(torch.bfloat16, torch.float32)]


@pytest.mark.parametrize(("dtype", "parameters"), PAIRS)
def test_large_variance_and_empty_batch(dtype, parameters):
    def norms(x, w, b):
        return [
            (F.layer_norm(t, [4], w, b), F.group_norm(t, 2, w, b), F.group_norm(t, 4, bias=b))
            for t in (x, x[:0])
        ], F.rms_norm(x, [3, 4])

    w, b = randn(2, 4, dtype=parameters)
    matches_eager(norms, randn(2, 4, 3, 4, dtype=dtype) * 512, w, b)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_statistics_and_gradients(dtype):
    def norms(x, grad, w, b):
        layer = aten.native_layer_norm(x, [4], w, b, 1e-3)
        group = aten.native_group_norm(x, w, b, 2, 4, 12, 2, 1e-3)
        return (
            layer,
            group,
            aten.native_layer_norm_backward(grad, x, [4], *layer[1:], w, b, ALL),
            aten.native_group_norm_backward(grad, x, *group[1:], w, 2, 4, 12, 2, ALL),
        )

    matches_eager(norms, *randn(2, 2, 4, 3, 4, dtype=dtype), *randn(2, 4, dtype=dtype))


def test_masked_gradients():
    def gradient(x, grad):
        _, mean, rstd = aten.native_layer_norm(x, [3, 4], None, None, 1e-5)
        mask = [True, False, False]
        return aten.native_layer_norm_backward(grad, x, [3, 4], mean, rstd, None, None, mask)

    matches_eager(gradient, *randn(2, 3, 4))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_fused_rms_norm(dtype):
    x, w = randn(3, 5, dtype=dtype), randn(5, dtype=dtype)
    matches_eager(lambda x, w: aten._fused_rms_norm(x, [5], w, None), x, w)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_weight_norm(dtype):
    def norms(v):
        lengths = {dim: torch.norm_except_dim(v + 1, 1, dim) for dim in (-1, 0, 1, 2)}
        return (
            [(g, torch._weight_norm(v, g, dim)) for dim, g in lengths.items()],
            aten._weight_norm_interface(v, lengths[0], 0),
            torch.norm_except_dim(v[0, 0], 2, 0),
        )

    matches_eager(norms, randn(3, 4, 5, dtype=dtype))


def test_weight_norm_gradient():
    def gradient(v, grad, g):
        norms = aten._weight_norm_interface(v, g, 0)[1]
        return aten._weight_norm_interface_backward(grad, v, g, norms, 0)

    matches_eager(gradient, *randn(2, 3, 4), randn(3, 1))


def test_statistics_recorded_as_on_a_gpu():
    x = randn(3, 5, dtype=torch.bfloat16)

    def statistics(x):
        return aten.native_layer_norm(x, [5], None, None, 1e-5)[1:]

    # The meta device, like a GPU, keeps them in float32.
    assert_same(lowered(statistics, x.to("meta"))(x), statistics(x.float()))


@pytest.mark.parametrize(("mean", "deviation"), [(1000.7, 0.01), (0.7, 0)])
def test_mean_far_above_the_deviation(mean, deviation):
    def norms(x, grad, w):
        y, *saved = aten.native_batch_norm(x, w, w, None, None, True, 0.1, 1e-5)
        batch = y, aten.native_batch_norm_backward(grad, x, w, None, None, *saved, True, 1e-5, ALL)
        y, *saved = aten.native_group_norm(x, w, w, 2, 12, 144, 4, 1e-5)
        group = y, aten.native_group_norm_backward(grad, x, *saved, w, 2, 12, 144, 4, ALL)
        y, *saved = aten.native_layer_norm(x, [12], w, w, 1e-5)
        layer = y, aten.native_layer_norm_backward(grad, x, [12], *saved, w, w, ALL)
        stored = torch.full_like(w, mean), torch.full_like(w, deviation**2)
        channels_last = x.permute(0, 3, 1, 2).contiguous()
        others = F.instance_norm(x), F.layer_norm(x, [12, 12]), F.group_norm(channels_last, 4)
        return batch, group, layer, others, F.batch_norm(x, *stored, w, w)

    mean = torch.tensor(mean).item()  # As float32 has it.
    args = randn(2, 12, 12, 12) * deviation + mean, randn(2, 12, 12, 12, seed=1), randn(12, seed=2)
    exact = norms(*(each.double() for each in args))
    assert_as_accurate(lowered(norms, *args)(*args), norms(*args), exact)
