"""Measures conversion time and peak memory for each model, and prints a Markdown table.

The whole `hlow lower` process is set against run_decompositions(), which is only the first step
of other converters, and against torch_xla's whole conversion. The peak resident memory of
`hlow run`, with a cold cache, is set against 1.3 times the weights plus 300 MB. Its time with a
warm cache is set against that of a Python process that loads and runs the same archive.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from models import Model, add_exports_option, argument_parser, print_row
from peers import add_torch_xla_option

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


def torch_xla_seconds(python: str, model: Model) -> float | None:
    """None if torch_xla cannot convert the model."""
    script = Path(__file__).with_name("torch_xla_conversion.py")
    done = subprocess.run([python, script, model.name], stdout=subprocess.PIPE)
    return None if done.returncode else float(done.stdout.split()[-1])


def against(ours: float, theirs: float | None) -> str:
    return "fails" if theirs is None else f"{1000 * theirs:.0f} ({theirs / ours:.0f})"


def report(model: Model, torch_xla: str | None) -> float | None:
    """Gives how many times as long as hlow torch_xla takes to convert."""
    archive = model.archive()
    lowering = process_seconds(9, "hlow", "lower", archive)
    converting = torch_xla_seconds(torch_xla, model) if torch_xla else None
    decomposing = median_seconds(model.exported.run_decompositions, 1)
    running = process_seconds(5, "hlow", "run", archive)
    in_pytorch = process_seconds(1, sys.executable, "-c", RUN_IN_PYTORCH, archive)
    tensors = [*model.module.parameters(), *model.module.buffers()]
    weights = sum(tensor.nbytes for tensor in tensors) / 1e6
    print_row(
        model.name,
        f"{1000 * lowering:.1f}",
        against(lowering, decomposing),
        against(lowering, converting) if torch_xla else "",
        f"{1000 * running:.0f}",
        against(running, in_pytorch),
        f"{peak_megabytes('hlow', 'run', archive):.0f}",
        f"{1.3 * weights + 300:.0f}",
    )
    return converting and converting / lowering


def main() -> None:
    parser = argument_parser(__doc__)
    add_exports_option(parser)
    add_torch_xla_option(parser)
    options = parser.parse_args()
    print("Times are in ms. In brackets is how many times as long as hlow a peer takes.\n")
    times = "`hlow lower`", "`run_decompositions()`", "torch_xla", "`hlow run`", "Python"
    print_row("model", *times, "peak of `hlow run`, MB", "limit, MB", header=True)
    ratios = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            ratios.append(report(Model(name, options.exports or Path(scratch)), options.torch_xla))
    if known := [each for each in ratios if each]:
        mean = statistics.geometric_mean(known)
        print(f"\nIn the geometric mean of {len(known)}, torch_xla takes {mean:.0f} times as long.")


if __name__ == "__main__":
    main()
