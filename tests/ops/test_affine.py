"""torchao's affine quantization, packed 4-bit weights, and observers with a moving average."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchao  # noqa: F401 (It defines the operators.)
from torch.ao import quantization

import hlow
from harness import assert_call_matches, lowered, matches_eager, randn

ao = torch.ops.torchao
aten = torch.ops.aten
BLOCKS = [(1, 1, 24), (1, 1, 8), (2, 3, 24), (2, 1, 1), (1, 3, 4)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mapping", ["SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC"])
def test_there_and_back(mapping, dtype):
    def function(x):
        results = []
        for i, block in enumerate(BLOCKS):
            ends = (-8, 7) if i % 2 else (None, None)
            scale, zero = ao.choose_qparams_affine(
                x, mapping, block, torch.int8, *ends, zero_point_dtype=torch.int8, keepdim=i < 2
            )
            q = ao.quantize_affine(x, block, scale, zero, torch.int8, *ends)
            back = ao.dequantize_affine(q, block, scale, zero, torch.int8, *ends, dtype)
            results += scale, zero, q, back
        return results

    x = randn(2, 3, 24, dtype=dtype)
    x[0, 0], x[0, 1] = 0, x[0, 1].abs()
    matches_eager(function, x, rtol=0, atol=0)


def test_other_dtypes_and_no_zero_point():
    def function(x):
        scale, zero = ao.choose_qparams_affine(x, "ASYMMETRIC", (1, 8), torch.uint8, eps=0.01)
        q = ao.quantize_affine(x, (1, 8), scale, zero, torch.uint8)
        wide = ao.quantize_affine(x, (1, 8), scale, zero, torch.int32, -1000, 1000)
        return scale, zero, q, wide, ao.dequantize_affine(q, (1, 8), scale, None, torch.uint8)

    matches_eager(function, randn(3, 16), rtol=0, atol=0)


def packed_products_match():
    for features, dtype in (16, torch.float32), (64, torch.bfloat16), (176, torch.float32):
        levels = torch.randint(16, (features, 64), dtype=torch.int32)
        packed = aten._convert_weight_to_int4pack_for_cpu(levels, 1)
        x, pairs = randn(3, 64, dtype=dtype), randn(2, features, 2, dtype=dtype) / 16
        matches_eager(aten._weight_int4pack_mm_for_cpu, x, packed, 32, pairs)


def test_packed_4_bit_weights():
    packed_products_match()


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["avx2", "default"])
def test_weights_packed_for_other_vectors(capability):
    paths = os.pathsep.join(map(str, [Path(__file__).parent, *sys.path]))
    environment = os.environ | {"ATEN_CPU_CAPABILITY": capability, "PYTHONPATH": paths}
    code = "import test_affine; test_affine.packed_products_match()"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


OBSERVERS = {
    "tensor": {"quant_min": 0, "quant_max": 255},
    "symmetric": {
        "quant_min": -128,
        "quant_max": 127,
        "dtype": torch.qint8,
        "qscheme": torch.per_tensor_symmetric,
    },
    "channel": {
        "observer": quantization.MovingAveragePerChannelMinMaxObserver,
        "quant_min": -128,
        "quant_max": 127,
        "dtype": torch.qint8,
        "qscheme": torch.per_channel_symmetric,
    },
}


@pytest.mark.parametrize("core", [False, True])
@pytest.mark.parametrize("size", [1, 1e-4, 0])
@pytest.mark.parametrize("name", OBSERVERS)
def test_an_observer_follows_the_range(name, size, core):
    module = quantization.FusedMovingAvgObsFakeQuantize(**OBSERVERS[name], averaging_constant=0.25)
    module(randn(3, 40) * size)
    program = lowered(module, randn(3, 40), core=core)
    for i in range(3):
        assert_call_matches(program, module, (randn(3, 40, seed=i + 1) * size * (i + 1),))


@pytest.mark.parametrize("switch", [quantization.disable_observer, quantization.disable_fake_quant])
def test_an_observer_that_is_switched_off(switch):
    module = quantization.FusedMovingAvgObsFakeQuantize(**OBSERVERS["tensor"])
    module(randn(3, 40))
    program = lowered(module.apply(switch), randn(3, 40))
    assert_call_matches(program, module, (randn(3, 40, seed=1) * 2,))


def test_an_observer_that_has_not_been_sized():
    module = quantization.FusedMovingAvgObsFakeQuantize(**OBSERVERS["channel"])
    with pytest.raises(hlow.Error, match="call the model once first"):
        lowered(copy.deepcopy(module), randn(3, 40))(randn(3, 40))
