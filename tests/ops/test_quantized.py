"""PT2E's quantized_decomposed operators, one at a time."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed

import hlow
from harness import assert_same, fails_like_eager, lowered, matches_eager, randn

q = torch.ops.quantized_decomposed
RANGES = {
    torch.int8: (-127, 127),
    torch.uint8: (0, 255),
    torch.int16: (-32768, 32767),
    torch.int32: (-(2**20), 2**20),
    torch.float8_e4m3fn: (-448, 448),
}
# Halves of a step, values far outside the range, and ordinary ones.
X = torch.cat([torch.arange(-6, 6) * 0.125, torch.tensor([-1e9, 1e9, 31.9, -32.1]), randn(32) * 9])


def test_per_tensor():
    def function(x, scale, zero, low, high):
        results = []
        for dtype, limits in RANGES.items():
            fixed = q.quantize_per_tensor(x, 0.25, 3, *limits, dtype)
            given = q.quantize_per_tensor.tensor(x.bfloat16(), scale, zero, *limits, dtype)
            results += [fixed.float(), given.float()]
            results += [q.dequantize_per_tensor(fixed, 0.1, 3, *limits, dtype)]
            results += [q.dequantize_per_tensor.tensor(given, scale, zero, *limits, dtype)]
        narrow = q.quantize_per_tensor.tensor2(x, scale, zero, low, high, torch.int8)
        parameters = scale, zero, low, high, torch.int8
        results += [q.dequantize_per_tensor.tensor2(narrow, *parameters, out_dtype=torch.float16)]
        return results, narrow, q.convert_element_type.no_fuse(narrow, torch.float32)

    scale = torch.tensor([0.3], dtype=torch.float64)
    matches_eager(function, X, scale, torch.tensor([-2]), torch.tensor(-8), torch.tensor(7))


@pytest.mark.parametrize(
    ("scales", "zeros"), [(torch.float32, torch.int8), (torch.float64, torch.int64)]
)
def test_per_channel_token_and_group(scales, zeros):
    def function(x, scale, zero):
        limits = -128, 127, torch.int8
        channels = q.quantize_per_channel(x.view(2, 4, 6), scale, zero, 1, *limits)
        rows = scale[:, None], zero[:, None]
        tokens = q.quantize_per_token(x.view(4, 12), *rows, *limits)
        pairs = scale.view(2, 2), zero.view(2, 2)
        groups = q.quantize_per_channel_group(x.view(2, 24), *pairs, *limits, 12)
        return (
            (channels, tokens, groups),
            q.dequantize_per_channel(channels, scale, zero, 1, *limits),
            q.dequantize_per_channel(channels, scale, None, -2, *limits, out_dtype=torch.bfloat16),
            q.dequantize_per_token(tokens, *rows, *limits, torch.float32),
            q.dequantize_per_channel_group(groups, *pairs, *limits, 12, torch.float32),
            q.dequantize_per_channel_group(tokens, rows[0], None, *limits, 64, torch.float64),
            q.fake_quant_per_channel(x.view(4, 12), scale, zero, 0, -128, 127),
        )

    scale = torch.tensor([0.25, 0.1, 0.01, 3], dtype=scales)
    matches_eager(function, X, scale, torch.tensor([3, -5, 0, 100], dtype=zeros))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_choosing_parameters(dtype):
    def function(x):
        return [
            *(q.choose_qparams.tensor(row, -128, 127, 1e-6, torch.int8) for row in x),
            q.choose_qparams_symmetric.tensor(x, 0, 255, 1e-6, torch.uint8),
            q.choose_qparams_symmetric.tensor(x[2], -127, 127, 1e-6, torch.int8),
            q.choose_qparams_per_token_asymmetric(x, torch.int8),
            q._choose_qparams_per_token_asymmetric_impl(x, torch.int8),
        ]

    x = torch.stack([randn(9), randn(9).abs() + 1, torch.zeros(9), -randn(9).abs()]).to(dtype)
    matches_eager(function, x)
    # Here eager gives other dtypes than export records.
    actual = lowered(lambda x: q.choose_qparams_per_token(x, torch.int8), x)(x)
    assert_same(actual, q.choose_qparams_per_token(x, torch.int8), check_dtype=False)


def test_refusals():
    with pytest.raises(hlow.Error, match="do not fit int8"):
        lowered(lambda x: q.quantize_per_tensor(x, 1.0, 0, -200, 127, torch.int8), X)(X)
    fails_like_eager(
        lambda x: q.quantize_per_channel(x, x[:5], x[:5].long(), 0, 0, 255, torch.uint8),
        X,
        match="'scales' needs 48 items",
    )
