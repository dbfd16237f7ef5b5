"""Times streams of requests whose sizes vary, with default options and an empty cache.

Each peer loads the model and serves the same requests. The first half includes loading and
compiling. Peers take turns of a few requests.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export import Dim

import hlow
from models import STREAMED, TOLERANCE, add_exports_option, print_row
from peers import load_onnxruntime, load_openvino
from timing import THREADS, wait_until_idle

Request = tuple[np.ndarray, ...]
Serve = Callable[..., Any]

TURN = 10


def _texts(choose: random.Random) -> Request:
    batch, length = choose.randint(1, 8), min(max(int(choose.lognormvariate(3.6, 0.9)), 5), 400)
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    lengths = [length] + [choose.randint(length // 2, length) for _ in range(batch - 1)]
    return ids, (np.arange(length) < np.array(lengths)[:, None]).astype(np.int64)


def _noise(*shape: int) -> Request:
    return (np.random.default_rng(shape).standard_normal(shape, np.float32),)


def _images(least: int, most: int) -> Callable[[random.Random], Request]:
    return lambda choose: _noise(1, 3, choose.randint(least, most), choose.randint(least, most))


class Stream(NamedTuple):
    request: Callable[[random.Random], Request]
    dims: tuple[int, ...]  # Those that vary, in every input.
    count: int


STREAMS = {
    "minilm": Stream(_texts, (0, 1), 240),
    "resnet50": Stream(_images(160, 400), (2, 3), 80),
    "detr": Stream(_images(240, 480), (2, 3), 40),
    "wav2vec2_base": Stream(lambda choose: _noise(1, choose.randint(16000, 96000)), (1,), 40),
}


def _export(name: str, directory: Path) -> tuple[Path, Path]:
    archive, onnx = directory / f"{name}_varying.pt2", directory / f"{name}_varying.onnx"
    if not onnx.exists():
        module, args = STREAMED[name]()
        shapes = torch.export.ShapesCollection()
        for arg in args:
            shapes[arg] = dict.fromkeys(STREAMS[name].dims, Dim.DYNAMIC)
        exported = torch.export.export(module, args, dynamic_shapes=shapes)
        torch.export.save(exported, archive)
        torch.onnx.export(exported, f=onnx, external_data=False, verbose=False)
    return archive, onnx


def _serve(name: str, loaders: dict[str, Callable[[], Serve]]) -> dict[str, list[float]]:
    """Each peer's seconds for the two halves."""
    choose, count = random.Random(0), STREAMS[name].count
    requests = [STREAMS[name].request(choose) for _ in range(count)]
    seconds = {peer: [0.0, 0.0] for peer in loaders}
    servers: dict[str, Serve] = {}
    for first in range(0, count, TURN):
        outputs = {}
        for peer, load in loaders.items():
            wait_until_idle()
            start = time.perf_counter()
            servers[peer] = servers.get(peer) or load()
            outputs[peer] = [servers[peer](*each) for each in requests[first : first + TURN]]
            seconds[peer][2 * first // count] += time.perf_counter() - start
        for ours, theirs in zip(outputs["hlow"], outputs["ONNX Runtime"], strict=True):
            if not (error := np.abs(ours - theirs).max() / np.abs(theirs).max()) < 10 * TOLERANCE:
                sys.exit(f"{name}: hlow is off by {error:.2g} of the largest output")
    return seconds


def _measure(name: str, directory: Path) -> None:
    archive, onnx = _export(name, directory)
    before = hlow.metrics()["compiles"]
    seconds = _serve(
        name,
        {
            "hlow": lambda: hlow.load(archive),
            "ONNX Runtime": lambda: load_onnxruntime(onnx),
            "OpenVINO": lambda: load_openvino(onnx),
        },
    )
    for half, label in enumerate(("first", "second")):
        ours, *theirs = (each[half] for each in seconds.values())
        cells = (f"{each:.2f}" for each in (ours, *theirs, ours / min(theirs)))
        print_row(f"{name}, {label} half", *cells, str(hlow.metrics()["compiles"] - before))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=STREAMS, default=list(STREAMS))
    add_exports_option(parser)
    args = parser.parse_args()
    os.environ["HLOW_CACHE_DIR"] = ""
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    columns = "hlow, s", "ONNX Runtime, s", "OpenVINO, s", "ratio", "compilations in all"
    print_row("stream", *columns, header=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models:
            _measure(name, args.exports or Path(scratch))


if __name__ == "__main__":
    main()
