"""Checks tokens, then times SmolLM2-135M decoding with a cache in hlow and in eager, in turns."""

import argparse
import itertools
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

import hlow
from models import print_row
from timing import THREADS, in_turns, summary

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from generate import MODEL, Decoder

# Takes a token and its position, and gives the likeliest next token.
Step = Callable[[int, int], int]

CAPACITY = 256
TEXT = (
    "The capital of France is Paris, and the capital of Italy is Rome. The days of the week are "
    "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday and Sunday."
)
# bfloat16 has three digits, so it can turn a close contest between two tokens.
AGREEMENT = {torch.float32: 1.0, torch.bfloat16: 0.85}


def pretrained(dtype: torch.dtype) -> transformers.PreTrainedModel:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).eval()


def with_eager(model: transformers.PreTrainedModel) -> Step:
    cache = None

    @torch.inference_mode()
    def step(token: int, position: int) -> int:
        nonlocal cache
        output = model(torch.tensor([[token]]), past_key_values=cache if position else None)
        cache = output.past_key_values
        return int(output.logits.argmax())

    return step


def with_hlow(dtype: torch.dtype, directory: Path) -> Step:
    path = directory / f"decoder_{str(dtype).removeprefix('torch.')}.pt2"
    if not path.exists():
        decoder = Decoder(pretrained(dtype), CAPACITY)
        with torch.no_grad():
            exported = torch.export.export(decoder, (torch.tensor([1]), torch.tensor([0])))
        directory.mkdir(parents=True, exist_ok=True)
        torch.export.save(exported, path.with_stem("partial"))
        path.with_stem("partial").rename(path)
    program = hlow.load(path)
    return lambda token, position: int(program(torch.tensor([token]), torch.tensor([position])))


def check(steps: dict[torch.dtype, Step], eager: Step, tokens: list[int]) -> None:
    expected = [eager(token, position) for position, token in enumerate(tokens)]
    for dtype, step in steps.items():
        got = [step(token, position) for position, token in enumerate(tokens)]
        if sum(a == b for a, b in zip(got, expected, strict=True)) < AGREEMENT[dtype] * len(tokens):
            sys.exit(f"{dtype} predicts {got}, but eager predicts {expected}")


def token_by_token(step: Step, tokens: list[int]) -> Callable[[], int]:
    following = itertools.cycle(zip(tokens, itertools.count()))
    return lambda: step(*next(following))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exports", type=Path, help="a directory to keep exports in between runs")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each one gets")
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    transformers.logging.disable_progress_bar()

    model = pretrained(torch.float32)
    count = sum(parameter.numel() for parameter in model.parameters())
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL).encode(TEXT)
    memory = torch.ones(count // 1024, 1024)
    with tempfile.TemporaryDirectory() as scratch:
        eager = with_eager(model)
        steps = {dtype: with_hlow(dtype, options.exports or Path(scratch)) for dtype in AGREEMENT}
        check(steps, eager, tokens)
        # Each row's work, and the bytes that it reads for each weight.
        rows = {"transformers, eager": (token_by_token(eager, tokens), 4)}
        for dtype, step in steps.items():
            rows[f"hlow, {str(dtype).removeprefix('torch.')}"] = (
                token_by_token(step, tokens),
                dtype.itemsize,
            )
        reads = {"sum": memory.sum, "mv": lambda: memory @ memory[0]}
        times = in_turns({name: run for name, (run, _) in rows.items()} | reads, options.rounds)

    bandwidth = 4 * memory.numel() / min(statistics.median(times[name]) for name in reads) / 1e6
    print(f"On {THREADS} threads, PyTorch's sum or mv reads memory at {bandwidth:.1f} GB/s.")
    print("Times are the median ± half the interquartile range.\n")
    print_row("", "ms a token", "tokens a second", "GB/s of weights", "of bandwidth", header=True)
    for name, (_, size) in rows.items():
        ms = statistics.median(times[name])
        rate = size * count / ms / 1e6
        print_row(
            name, summary(times[name]), f"{1000 / ms:.1f}", f"{rate:.1f}", f"{rate / bandwidth:.0%}"
        )


if __name__ == "__main__":
    main()
