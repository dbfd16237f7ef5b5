"""Times what hlow adds to PJRT's Execute for a tiny program, and how lowering grows with size."""

import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import hlow
from models import print_row
from startup import peak_megabytes, process_seconds

CALLS = 2000


class Tiny(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.sin()


def from_python(call: Callable[[], object]) -> tuple[float, float]:
    """Microseconds for a call, and for the Execute within it."""
    inside, start = hlow.metrics()["execute_seconds"], time.perf_counter()
    for _ in range(CALLS):
        call()
    whole = time.perf_counter() - start
    return 1e6 * whole / CALLS, 1e6 * (hlow.metrics()["execute_seconds"] - inside) / CALLS


def from_c(archive: Path) -> tuple[float, float]:
    command: list[Any] = ["hlow", "bench", "--json", "--calls", str(CALLS), archive]
    found = json.loads(subprocess.check_output(command))
    return 1e3 * found["mean_ms"], 1e3 * found["execute_ms"]


def report_calls(archive: Path) -> None:
    program, x = hlow.load(archive), torch.ones(4)
    array = x.numpy()
    program(x)
    ways = {
        "C": lambda: from_c(archive),
        "Python, NumPy": lambda: from_python(lambda: program(array)),
        "Python, PyTorch": lambda: from_python(lambda: program(x)),
    }
    print_row("from", "a call, µs", "Execute, µs", "hlow's own, µs", header=True)
    rounds = [[way() for way in ways.values()] for _ in range(9)]
    for name, pairs in zip(ways, zip(*rounds, strict=True), strict=True):
        columns = zip(*((whole, inside, whole - inside) for whole, inside in pairs), strict=True)
        print_row(name, *(f"{statistics.median(each):.1f}" for each in columns))


def lengthened(archive: Path, count: int) -> Path:
    """The archive with its one node repeated, as exporting so many would take minutes."""
    path = archive.with_stem(str(count))
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith("models/model.json"):
                model = json.loads(data)
                graph = model["graph_module"]["graph"]
                node, names = (
                    json.dumps(graph["nodes"][0]),
                    ["x", *map(str, range(count - 1)), "sin"],
                )
                graph["nodes"] = [
                    json.loads(node.replace('"sin"', f'"{made}"').replace('"x"', f'"{used}"'))
                    for used, made in itertools.pairwise(names)
                ]
                graph["tensor_values"] = dict.fromkeys(names, graph["tensor_values"]["x"])
                data = json.dumps(model).encode()
            new.writestr(name, data)
    return path


def report_growth(archive: Path) -> None:
    print_row("nodes", "`hlow lower`, ms", "µs for each", "peak, MB", "kB for each", header=True)
    for count in (1_000, 10_000, 100_000):
        command = "hlow", "lower", lengthened(archive, count)
        seconds, megabytes = process_seconds(3, *command), peak_megabytes(*command)
        figures = 1e3 * seconds, 1e6 * seconds / count, megabytes, 1e3 * megabytes / count
        print_row(f"{count:,}", *(f"{each:.1f}" for each in figures))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HLOW_CACHE_DIR"] = scratch
        archive = Path(scratch) / "tiny.pt2"
        torch.export.save(torch.export.export(Tiny(), (torch.ones(4),)), archive)
        report_calls(archive)
        print()
        report_growth(archive)


if __name__ == "__main__":
    main()
