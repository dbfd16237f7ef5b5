"""Checks results, then times hlow and its peers in turns, and prints Markdown tables."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import chart
from models import Model, add_exports_option, argument_parser, print_row
from peers import PEERS, add_torch_xla_option
from timing import THREADS, summary

HERE = Path(__file__).parent
OURS = ("hlow", "core", "xla")  # The rest are rivals.


@dataclasses.dataclass
class Figures:
    start: dict[str, Any]  # What the peer's process said first.
    conversion: float | None = None  # Seconds, for a peer that has a step of that kind.
    times: list[float] = dataclasses.field(default_factory=list)
    megabytes: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.times)


Results = dict[str, dict[str, Figures]]  # By model and peer.


def peak_gflops() -> float:
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch) / "peak"
        options = "-O2", "-march=native", "-fopenmp"
        subprocess.run(["cc", *options, HERE / "peak.c", "-o", program], check=True)
        threads = os.environ | {"OMP_NUM_THREADS": str(THREADS)}
        return float(subprocess.check_output(program, env=threads))


def gflop(model: Model) -> float:
    described = json.loads(subprocess.check_output(["hlow", "info", "--json", model.archive()]))
    return float(described["modules"][0]["flops"]) / 1e9


def prepare(model: Model, peer: str, directory: Path) -> float | None:
    """Writes the file that the peer reads. Gives the time that converting took, unless kept."""
    if peer in OURS:
        link = directory / ("core.pt2" if peer == "core" else "model.pt2")
        if not link.exists():
            link.symlink_to(model.archive(core=peer == "core").resolve())
    if peer not in ("onnxruntime", "openvino"):
        return None
    was_kept, began = model.is_kept("onnx"), time.perf_counter()
    if not (link := directory / "model.onnx").exists():
        link.symlink_to(model.onnx().resolve())
    return None if was_kept else time.perf_counter() - began


def hear(process: subprocess.Popen[str]) -> Any:
    assert process.stdout
    return json.loads(process.stdout.readline() or sys.exit(f"{process.args} failed"))


def measure(model: Model, pythons: dict[str, str], rounds: int) -> dict[str, Figures]:
    """Each peer starts with empty caches."""
    figures, processes = {}, {}
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.savez(directory / "inputs.npz", *(each.numpy() for each in model.args))
        for peer, python in pythons.items():
            cache = str(directory / peer)
            caches = {"HLOW_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
            conversion = prepare(model, peer, directory)
            command = [python, HERE / "peers.py", peer, model.name, directory]
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen(command, env=os.environ | caches, text=True, **pipes)
            processes[peer] = stack.enter_context(process)
            start = hear(process)
            figures[peer] = Figures(start, start.get("lower_seconds", conversion))
            model.check(peer, np.load(directory / f"{peer}.npy"))
        for _ in range(rounds):
            for peer, process in processes.items():
                print(file=process.stdin, flush=True)
                turn = hear(process)
                figures[peer].times += turn["times"]
                figures[peer].megabytes = turn["megabytes"]
    return figures


def print_table(title: str, results: Results, cell: Callable[[str, str, Figures], str]) -> None:
    print(f"\n{title}\n")
    print_row("model", *(PEERS[peer][0] for peer in next(iter(results.values()))), header=True)
    for name, figures in results.items():
        print_row(name, *(cell(name, peer, each) for peer, each in figures.items()))


def report(results: Results, gflops: dict[str, float]) -> None:
    def latency(name: str, peer: str, each: Figures) -> str:
        share = results[name]["hlow"].median / each.median
        return summary(each.times) + ("" if peer == "hlow" else f" ({share:.2f})")

    def start(name: str, peer: str, each: Figures) -> str:
        parts = {"converting": each.conversion, "compiling": each.start.get("compile_seconds")}
        known = ", ".join(f"{part} {seconds:.2g}" for part, seconds in parts.items() if seconds)
        return f"{each.start['first_result']:.2f}" + (f" ({known})" if known else "")

    title = f"Milliseconds on {THREADS} threads: the median ± half the interquartile range."
    print_table(f"{title} In brackets, hlow's time as a share of the peer's.", results, latency)
    peers = list(next(iter(results.values())))[1:]
    shares = [[row["hlow"].median / row[peer].median for row in results.values()] for peer in peers]
    print_row(
        "geometric mean", "", *(f"({statistics.geometric_mean(each):.2f})" for each in shares)
    )
    if rivals := [peer for peer in peers if peer not in OURS]:
        best = [row["hlow"].median / min(row[p].median for p in rivals) for row in results.values()]
        mean = statistics.geometric_mean(best)
        print(f"\nAgainst each model's fastest rival: {mean:.2f}, and at worst {max(best):.2f}.")

    peak = peak_gflops()
    title = f"The model's products and convolutions, as a share of the peak of {peak:.0f} GFLOPS."
    print_table(
        title, results, lambda name, _, each: f"{1e3 * gflops[name] / each.median / peak:.0%}"
    )
    print_table("Seconds to the first result, with imports done and caches empty.", results, start)
    print_table("Peak memory in MB.", results, lambda *cell: f"{cell[2].megabytes:.0f}")


def main() -> None:
    parser = argument_parser(__doc__)
    add_exports_option(parser)
    usual = [peer for peer in PEERS if peer not in ("hlow", "torch_xla")]
    parser.add_argument("--peers", nargs="*", choices=usual, default=usual)
    add_torch_xla_option(parser)
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each one gets")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the latencies")
    options = parser.parse_args()
    pythons = dict.fromkeys(["hlow", *options.peers], sys.executable)
    if options.torch_xla:
        pythons["torch_xla"] = options.torch_xla

    results, gflops = {}, {}
    for name in options.models:
        print(f"Timing {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            model = Model(name, options.exports or Path(scratch))
            gflops[name], results[name] = gflop(model), measure(model, pythons, options.rounds)
    report(results, gflops)
    if options.chart:
        medians = {
            name: {PEERS[peer][0]: each.median for peer, each in row.items() if peer != "core"}
            for name, row in results.items()
        }
        options.chart.write_text(chart.svg(medians))


if __name__ == "__main__":
    main()
