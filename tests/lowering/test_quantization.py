"""Models that PT2E and torchao have quantized, and those in narrow floats."""

import re

import numpy as np
import pytest
import torch
import torchvision
from jax._src.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager
from torch import nn
from torch._higher_order_ops.out_dtype import out_dtype
from torch.export import Dim
from torchao.quantization import (
    Int8DynamicActivationInt8WeightConfig,
    Int8WeightOnlyConfig,
    quantize_,
)
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

import hlow
from command import succeeds
from consumer import run_text
from harness import assert_call_matches, assert_same, load_saved, lowered, matches_eager, randn

q = torch.ops.quantized_decomposed


def quantized(model, x, **choices):
    """PT2E's reference module, calibrated on `x`."""
    quantizer = xnnpack.XNNPACKQuantizer()
    quantizer.set_global(xnnpack.get_symmetric_quantization_config(**choices))
    observed = prepare_pt2e(torch.export.export(model.eval(), (x,)).module(), quantizer)
    observed(x)
    return convert_pt2e(observed)


def steps_apart(reference, actual, x):
    """The largest difference, in steps of the output's scale."""
    (last,) = reference.graph.output_node().all_input_nodes
    assert last.target is q.dequantize_per_tensor.default
    return round(float((torch.as_tensor(actual) - reference(x)).abs().max() / last.args[1]))


def product_types(text):
    return re.findall(r"stablehlo\.(?:dot_general|convolution).* -> tensor<[\d?x]*(\w+)>", text)


def small_cnn():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=4),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 10),
    )


def as_arithmetic(artifact):
    """What StableHLO's own pass makes of quantized types, which jaxlib cannot parse as text."""
    stablehlo.register_stablehlo_passes()
    with mlir.make_ir_context() as context:
        module = stablehlo.deserialize_portable_artifact(context, artifact)
        passes = "func.func(stablehlo-legalize-quant-to-math,chlo-legalize-to-stablehlo)"
        PassManager.parse(f"builtin.module({passes})").run(module.operation)
        return str(module)


@pytest.mark.parametrize("per_channel", [False, True])
def test_static_quantization(per_channel, tmp_path, monkeypatch):
    x = randn(4, 3, 8, 8)
    reference = quantized(small_cnn(), x, is_per_channel=per_channel)
    exported = torch.export.export(reference, (x,))
    path = tmp_path / "model.pt2"
    torch.export.save(exported.run_decompositions() if per_channel else exported, path)
    program = hlow.load(path)
    assert steps_apart(reference, program(x), x) <= 1
    monkeypatch.setenv("HLOW_CPU_KERNELS", "0")
    assert steps_apart(reference, hlow.load(path)(x), x) <= 1

    text = program.stablehlo(weights="inline")
    assert product_types(text) == ["i32"] * 3 and "quant.uniform" not in text
    assert steps_apart(reference, run_text(text, x)[0], x) <= 1

    text = succeeds("lower", path, "--weights", "inline", "--quantized-types")
    assert text == program.stablehlo(weights="inline", quantized_types=True)
    assert ("!quant.uniform<i8<-127:127>:f32:0, {" in text) == per_channel
    assert "round_nearest_even" not in text
    artifact = program.portable_artifact(weights="inline", quantized_types=True)
    if per_channel:  # jaxlib verifies these types, but cannot run them.
        scales = re.findall(r"f32:0, \{(.*?)\}", text)[0].split(", ")
        assert_same(torch.tensor(list(map(float, scales))), reference._scale_0, rtol=0, atol=0)
    else:
        assert steps_apart(reference, run_text(as_arithmetic(artifact), x)[0], x) <= 1


def test_dynamic_quantization():
    torch.manual_seed(0)
    x = randn(2, 5, 16)
    reference = quantized(nn.Linear(16, 8), x, is_per_channel=True, is_dynamic=True)
    program = load_saved(torch.export.export(reference, (x,)).run_decompositions())
    assert_call_matches(program, lambda x: reference(x), (x * 3,))
    assert product_types(program.stablehlo()) == ["i32"]
    assert program.stablehlo(quantized_types=True).count("uniform_dequantize") == 1


def test_which_products_take_integers():
    def function(a, w, scales, zeros):
        limits = -128, 127, torch.int8
        rows = q.dequantize_per_token(a, scales[:3, None], zeros[:3, None], *limits, torch.float32)
        whole = q.dequantize_per_tensor(a, 0.02, -7, *limits)
        outputs, inputs = (q.dequantize_per_channel(w, scales, zeros, d, *limits) for d in (0, 1))
        image, kernel = whole.t().reshape(1, 4, 3), inputs.view(4, 4, 1)
        return (
            rows @ outputs.t(),
            whole.expand(2, 3, 4) @ inputs.expand(2, 4, 4),
            nn.functional.conv_transpose1d(image, kernel, stride=2),
            # The scales of these vary along the sum.
            rows @ outputs,
            nn.functional.conv1d(image, kernel),
            whole @ outputs.view(2, 8).view(8, 2)[:4],
        )

    a, w = randn(3, 4, dtype=torch.int8) * 9, randn(4, 4, dtype=torch.int8, seed=1) * 9
    args = a, w, torch.tensor([0.01, 0.02, 0.03, 0.04]), torch.tensor([100, -100, 0, 3])
    program = lowered(function, *args)
    assert_call_matches(program, function, args)
    text = program.stablehlo()
    assert product_types(text) == ["i32"] * 3 + ["f32"] * 3
    assert_same([torch.from_numpy(y) for y in run_text(text, *args)], function(*args))


def test_the_kernels_give_the_exact_sums():
    """This convolution is large enough for Winograd's algorithm."""
    weight = randn(32, 32, 3, 3, dtype=torch.int8) * 9

    def function(a):
        x, w = (q.dequantize_per_tensor(t, 1.0, 0, -128, 127, torch.int8) for t in (a, weight))
        return nn.functional.conv2d(x, w, padding=1)

    a = randn(1, 32, 28, 28, dtype=torch.int8, seed=1) * 9
    expected = nn.functional.conv2d(a.double(), weight.double(), padding=1).float()
    assert_same(lowered(function, a)(a), expected, rtol=0, atol=0)


def test_padding_adds_nothing_to_a_sum_of_integers():
    def function(a):
        x = q.dequantize_per_tensor(a, 0.5, 100, 0, 255, torch.uint8)
        return x.t() @ x

    a = torch.arange(12, dtype=torch.uint8).view(6, 2)
    program = lowered(function, a, dynamic_shapes=[{0: Dim("n", max=8)}], shapes="bounded")
    assert_call_matches(program, function, (a[:3],))
    text = program.stablehlo(shapes="bounded")
    assert product_types(text) == ["i32"]
    padded = torch.cat([a, a])[:8]
    assert_same(torch.from_numpy(run_text(text, padded, np.int32(3))[0]), function(a[:3]))


@pytest.mark.parametrize("config", [Int8WeightOnlyConfig, Int8DynamicActivationInt8WeightConfig])
def test_the_tensor_subclasses_of_torchao(config):
    model, x = nn.Linear(32, 16), randn(3, 32)
    quantize_(model, config())
    exported = torch.export.export(model, (x,))
    for program in hlow.load(exported), load_saved(exported.run_decompositions()):
        assert_same(program(x), model(x).detach())
        assert "tensor<16x32xi8>" in program.stablehlo()


def test_narrow_products():
    def function(x, w, a, b, scales):
        one = scales[0]
        return (
            torch._weight_int8pack_mm(x, w, scales.bfloat16()),
            torch._int_mm(w, w.t()),
            out_dtype(torch.ops.aten.mm.default, torch.int32, w.t(), w),
            torch._scaled_mm(a, b.t(), one, one * 2, out_dtype=torch.bfloat16),
            nn.functional.linear(x, b.to(torch.bfloat16)),
        )

    x, w = randn(3, 32, dtype=torch.bfloat16), randn(16, 32, dtype=torch.int8)
    a, b = (randn(16, 32, seed=seed).to(torch.float8_e4m3fn) for seed in (1, 2))
    matches_eager(function, x, w, a, b, randn(16).abs())


@pytest.mark.slow
def test_resnet18():
    torch.manual_seed(0)
    x = randn(1, 3, 224, 224)
    reference = quantized(torchvision.models.resnet18(), x, is_per_channel=True)
    program = load_saved(torch.export.export(reference, (x,)))
    # PyTorch's two convolutions put 6 of 20,000 outputs two steps apart; see docs/quantization.md.
    (last,) = reference.graph.output_node().all_input_nodes
    steps = ((program(x) - reference(x)).abs() / last.args[1]).round()
    assert steps.max() <= 2 and (steps > 1).sum() <= 3
    assert product_types(program.stablehlo()) == ["i32"] * 21
