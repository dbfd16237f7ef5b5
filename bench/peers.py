"""One way of running a model, in a process of its own, which shows its start and its memory.

run.py starts it as `peers.py PEER MODEL DIRECTORY`. It answers with a line of JSON: once when it
has its first result, and then with some times for each line that it reads.
"""

import argparse
import functools
import importlib.util
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from timing import THREADS, Run, take_turn, wait_until_idle

# Given a model's name and its files, a peer imports what it needs and reads what it starts from.
# It gives the step that is timed as its start-up, which in turn gives a function to run the model.
Start = Callable[[], Run]


def _inputs(directory: Path) -> list[np.ndarray]:
    return list(np.load(directory / "inputs.npz").values())


def _in_pytorch(name: str) -> tuple[Any, Any]:
    import torch

    from models import ALL

    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    return ALL[name]()


def with_hlow(name: str, directory: Path, file: str = "model.pt2") -> Start:
    import hlow

    inputs = _inputs(directory)

    def start() -> Run:
        program = hlow.load(directory / file)
        return lambda: program(*inputs)

    return start


def with_core_aten(name: str, directory: Path) -> Start:
    return with_hlow(name, directory, "core.pt2")


def with_plain_xla(name: str, directory: Path) -> Start:
    os.environ["HLOW_CPU_KERNELS"] = "0"
    return with_hlow(name, directory)


def with_eager(name: str, directory: Path) -> Start:
    import torch

    module, args = _in_pytorch(name)
    return lambda: torch.inference_mode()(lambda: module(*args))


def with_inductor(name: str, directory: Path) -> Start:
    import torch

    module, args = _in_pytorch(name)
    compiled = torch.compile(module, dynamic=False, options={"freezing": True})
    return lambda: lambda: compiled(*args)


def load_onnxruntime(file: Path) -> Callable[..., Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(file, options)
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def load_openvino(file: Path) -> Callable[..., Any]:
    import openvino

    # Left alone, it computes in bfloat16 where it can, and uses one thread for each core.
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = openvino.Core().compile_model(file, "CPU", options).create_infer_request()
    return lambda *inputs: request.infer(inputs, share_inputs=True)[0]


def _from_onnx(package: str, load: Callable[[Path], Callable[..., Any]]) -> Callable[..., Start]:
    def peer(name: str, directory: Path) -> Start:
        importlib.import_module(package)
        inputs = _inputs(directory)
        return lambda: functools.partial(load(directory / "model.onnx"), *inputs)

    return peer


def with_torch_xla(name: str, directory: Path) -> Start:
    import torch
    import torch_xla

    module, args = _in_pytorch(name)

    def start() -> Run:
        compiled = torch.compile(module.to(torch_xla.device()), backend="openxla")
        inputs = [each.to(torch_xla.device()) for each in args]
        return lambda: compiled(*inputs).cpu()

    return start


PEERS: dict[str, tuple[str, Callable[[str, Path], Start]]] = {
    "hlow": ("hlow", with_hlow),
    "core": ("hlow, Core ATen", with_core_aten),
    "eager": ("PyTorch eager", with_eager),
    "inductor": ("Inductor", with_inductor),
    "onnxruntime": ("ONNX Runtime", _from_onnx("onnxruntime", load_onnxruntime)),
    "openvino": ("OpenVINO", _from_onnx("openvino", load_openvino)),
    "xla": ("plain XLA", with_plain_xla),
    "torch_xla": ("torch_xla", with_torch_xla),
}


def add_torch_xla_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--torch-xla",
        metavar="PYTHON",
        default=importlib.util.find_spec("torch_xla") and sys.executable,
        help="an interpreter that has torch_xla, timm and transformers",
    )


def _peak_megabytes() -> float:
    """getrusage would include the parent's memory at the fork."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def main() -> None:
    peer, name, directory = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Peers print.

    def answer(message: object) -> None:
        wait_until_idle()
        print(json.dumps(message), file=answers, flush=True)

    start = PEERS[peer][1](name, directory)
    began = time.perf_counter()
    run = start()
    output = run()
    first_result = time.perf_counter() - began
    np.save(directory / f"{peer}.npy", np.asarray(output))
    hlow = sys.modules.get("hlow")
    answer({"first_result": first_result} | (hlow.metrics() if hlow else {}))
    for _ in sys.stdin:
        answer({"times": take_turn(run), "megabytes": _peak_megabytes()})


if __name__ == "__main__":
    main()
