"""Times SmolLM2-135M's token at position 100, in key-value caches that have more and more room."""

import functools
import statistics
import sys
from pathlib import Path

import torch

import hlow
from decode import pretrained
from models import print_row
from timing import THREADS, in_turns, summary

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from generate import export

POSITION = 100
CAPACITIES = (256, 8192)


def main() -> None:
    torch.set_num_threads(THREADS)
    model, runs = pretrained(torch.float32), {}
    tokens, positions = torch.arange(1000, 1001 + POSITION), torch.arange(1 + POSITION)
    with torch.no_grad():
        expected = model(tokens[None]).logits[0, -1].argmax()
    for capacity in CAPACITIES:
        program = hlow.load(export(model, capacity))
        program(tokens[:-1], positions[:-1])
        runs[str(capacity)] = step = functools.partial(program, tokens[-1:], positions[-1:])
        if step() != expected:
            sys.exit(f"with room for {capacity} tokens, hlow's token differs from eager's")
    times = in_turns(runs, rounds=12)
    print_row("room for", "ms a token", "ratio", header=True)
    for capacity, each in times.items():
        ratio = statistics.median(each) / statistics.median(times[str(CAPACITIES[0])])
        print_row(capacity, summary(each), f"{ratio:.2f}")


if __name__ == "__main__":
    main()
