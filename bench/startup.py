"""Measures conversion time and peak memory for each model, and prints a Markdown table.

The whole `hlow lower` process is set against run_decompositions(), which is only the first step
of other converters. The peak resident memory of `hlow run`, with a cold cache, is set against 1.3
times the weights plus 300 MB. Its time with a warm cache is set against that of a Python process
that loads and runs the same archive.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from models import Model, argument_parser, print_row

# A child's peak starts from its parent's memory at the fork, so the parent has to be small.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
RUN_IN_PYTORCH = """
import sys, torch
program = torch.export.load(sys.argv[1])
with torch.inference_mode():
    program.module()(*program.example_inputs[0])
"""


def median_seconds(action: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def process_seconds(count: int, *command: str | Path) -> float:
    return median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), count)


def peak_megabytes(*command: str | Path) -> float:
    with tempfile.TemporaryDirectory() as cache:
        kibibytes = subprocess.check_output(
            [sys.executable, "-S", "-c", PRINT_PEAK, *command],
            env=os.environ | {"HLOW_CACHE_DIR": cache},
        )
    return int(kibibytes) * 1024 / 1e6


def report(model: Model) -> None:
    archive = model.archive()
    lowering = process_seconds(9, "hlow", "lower", archive)
    running = process_seconds(5, "hlow", "run", archive)
    in_pytorch = process_seconds(3, sys.executable, "-c", RUN_IN_PYTORCH, archive)
    decomposing = median_seconds(model.exported.run_decompositions, 3)
    tensors = [*model.module.parameters(), *model.module.buffers()]
    weights = sum(tensor.nbytes for tensor in tensors) / 1e6
    print_row(
        model.name,
        f"{1000 * lowering:.1f}",
        f"{1000 * decomposing:.0f}",
        f"1/{decomposing / lowering:.0f}",
        f"{1000 * running:.0f}",
        f"{1000 * in_pytorch:.0f}",
        f"1/{in_pytorch / running:.0f}",
        f"{weights:.0f}",
        f"{peak_megabytes('hlow', 'run', archive):.0f}",
        f"{1.3 * weights + 300:.0f}",
    )


def main() -> None:
    options = argument_parser(__doc__).parse_args()
    times = ("`hlow lower`, ms", "`run_decompositions()`, ms", "ratio")
    times += ("`hlow run`, ms", "Python, ms", "ratio")
    print_row("model", *times, "weights, MB", "peak of `hlow run`, MB", "limit, MB", header=True)
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            report(Model(name, options.exports or Path(scratch)))


if __name__ == "__main__":
    main()
