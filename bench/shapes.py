"""Times bounded shapes at their full size against the static program, in turns."""

import statistics
import tempfile
from pathlib import Path

import torch

import hlow
from models import VARYING, Model, print_row
from timing import THREADS, in_turns, summary


def main() -> None:
    torch.set_num_threads(THREADS)
    print_row("model", "static, ms", "bounded, ms", "ratio", header=True)
    for name in VARYING:
        with tempfile.TemporaryDirectory() as scratch:
            model = Model(name, Path(scratch))
        static, bounded = hlow.load(model.exported), hlow.load(model.varying, shapes="bounded")
        runs = {
            "static": lambda program=static, args=model.args: program(*args),
            "bounded": lambda program=bounded, args=model.args: program(*args),
        }
        for way, run in runs.items():
            model.check(way, run())
        times = in_turns(runs, rounds=7)
        ratio = statistics.median(times["bounded"]) / statistics.median(times["static"])
        print_row(name, summary(times["static"]), summary(times["bounded"]), f"{ratio:.2f}")


if __name__ == "__main__":
    main()
