"""Checks results, then times hlow and its peers in turns, and prints a Markdown table."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import hlow
from models import Model, argument_parser, print_row

Run = Callable[[], Any]

THREADS = len(os.sched_getaffinity(0))
TOLERANCE = 1e-4  # Of the largest output.
TURN_SECONDS = 0.3


def with_hlow(model: Model, core: bool = False, kernels: bool = True) -> Run:
    with mock.patch.dict(os.environ, HLOW_CPU_KERNELS=str(int(kernels))):
        program = hlow.load(model.archive(core))
        program(*model.args)
    return lambda: program(*model.args)


def with_onnxruntime(model: Model) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.onnx(), options, ["CPUExecutionProvider"])
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), model.args, strict=True)}
    return lambda: session.run(None, feed)[0]


# Each peer's heading, and how to set it up.
PEERS: dict[str, tuple[str, Callable[[Model], Run]]] = {
    "core": ("hlow, Core ATen", lambda model: with_hlow(model, core=True)),
    "eager": ("PyTorch eager", lambda model: model.eager),
    "onnxruntime": ("ONNX Runtime", with_onnxruntime),
    "xla": ("plain XLA", lambda model: with_hlow(model, kernels=False)),
}


def check(model: Model, runs: dict[str, Run]) -> None:
    expected = model.eager().numpy()
    for name, run in runs.items():
        error = np.abs(np.asarray(run()) - expected).max() / np.abs(expected).max()
        if not error < TOLERANCE:
            sys.exit(f"{model.name}: {name} is off by {error:.2g} of the largest output")


def wait_until_idle() -> None:
    """Every peer leaves threads spinning after a call, which would slow the next one down."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return
    sys.exit("some threads never stop spinning; is OMP_WAIT_POLICY set?")


def take_turn(run: Run) -> list[float]:
    """Milliseconds for each of a few calls, after one that wakes threads and fills caches."""
    wait_until_idle()
    run()
    times: list[float] = []
    while len(times) < 2 or sum(times) < 1000 * TURN_SECONDS:
        start = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - start))
    return times


def measure(model: Model, peers: list[str], rounds: int) -> dict[str, list[float]]:
    runs = {"hlow": with_hlow(model)} | {peer: PEERS[peer][1](model) for peer in peers}
    check(model, runs)
    return in_turns(runs, rounds)


def in_turns(runs: dict[str, Run], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name] += take_turn(run)
    return times


def summary(times: list[float]) -> str:
    low, median, high = statistics.quantiles(times, n=4)
    return f"{median:.1f} ± {(high - low) / 2:.1f}"


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each one gets")
    options = parser.parse_args()
    torch.set_num_threads(THREADS)

    print(f"Milliseconds on {THREADS} threads: the median ± half the interquartile range.")
    print("In brackets, hlow's time as a share of the peer's.\n")
    print_row("model", "hlow", *(PEERS[peer][0] for peer in options.peers), header=True)
    ratios: dict[str, list[float]] = {peer: [] for peer in options.peers}
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            model = Model(name, options.exports or Path(scratch))
            times = measure(model, options.peers, options.rounds)
        for peer, each in ratios.items():
            each.append(statistics.median(times["hlow"]) / statistics.median(times[peer]))
        cells = [f"{summary(times[peer])} ({each[-1]:.2f})" for peer, each in ratios.items()]
        print_row(name, summary(times["hlow"]), *cells)
    means = [f"({statistics.geometric_mean(each):.2f})" for each in ratios.values()]
    print_row("geometric mean", "", *means)


if __name__ == "__main__":
    main()
