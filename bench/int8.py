"""Times int8 models against ONNX Runtime and OpenVINO, in turns.

PyTorch's tools quantize the model for hlow and for eager, and ONNX Runtime's for both peers:
statically if it is convolutional, and otherwise dynamically. Beside each time is the distance from
the float32 model's output, as a share of that output's norm.
"""

import argparse
import copy
import functools
import statistics
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import hlow
from models import Model, add_exports_option, print_row
from peers import load_onnxruntime, load_openvino
from timing import THREADS, in_turns

STATIC = ("resnet50", "resnet18", "resnext", "mnasnet")
DYNAMIC = ("minilm", "vit_base", "t5_small", "whisper_tiny")
PEERS = {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino}


def _in_pytorch(model: Model) -> torch.nn.Module:
    if model.name in DYNAMIC:
        module = copy.deepcopy(model.module)
        quantize_(module, Int8DynamicActivationInt8WeightConfig())
        return module
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    observed = prepare_pt2e(copy.deepcopy(model.exported.module()), quantizer)
    observed(*model.args)
    return convert_pt2e(observed)


def _in_onnx(model: Model) -> Path:
    import onnx
    from onnxruntime import quantization

    path = model.directory / f"{model.name}_int8.onnx"
    if path.exists():
        return path
    source = onnx.load(model.onnx())
    del source.graph.value_info[:]  # Quantizing transposes weights, and would leave these stale.
    if model.name in DYNAMIC:
        quantization.quantize_dynamic(source, path, ["MatMul"], per_channel=True)
        return path
    samples = [None, {source.graph.input[0].name: model.args[0].numpy()}]
    reader = types.SimpleNamespace(get_next=samples.pop)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, path, reader, per_channel=True, activation_type=unsigned)
    return path


def _runs(model: Model) -> dict[str, Callable[[], Any]]:
    module, archive = _in_pytorch(model), model.directory / f"{model.name}_int8.pt2"
    torch.export.save(torch.export.export(module, model.args), archive)
    arrays = [each.numpy() for each in model.args]
    calls = {"hlow": hlow.load(archive)}
    calls |= {name: load(_in_onnx(model)) for name, load in PEERS.items()}
    calls["hlow, float32"] = hlow.load(model.archive())
    runs = {name: functools.partial(call, *arrays) for name, call in calls.items()}
    return runs | {"eager": lambda: module(*model.args)}


def _measure(model: Model, rounds: int) -> float:
    runs, exact = _runs(model), model.eager()
    errors = {n: (torch.as_tensor(run()) - exact).norm() / exact.norm() for n, run in runs.items()}
    times = {name: statistics.median(each) for name, each in in_turns(runs, rounds).items()}
    ratio = times["hlow"] / min(times[peer] for peer in PEERS)
    print_row(model.name, *(f"{times[n]:.1f} ({errors[n]:.1%})" for n in runs), f"{ratio:.2f}")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=STATIC + DYNAMIC, default=STATIC + DYNAMIC)
    parser.add_argument("--rounds", type=int, default=4, help="how many turns each one gets")
    add_exports_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    print_row("model", "hlow", *PEERS, "hlow, float32", "eager", "ratio", header=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.exports or Path(scratch)
        ratios = [_measure(Model(name, folder), options.rounds) for name in options.models]
    print_row("geometric mean", *[""] * 5, f"{statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
