"""Times how long the hlow device takes to record an operation, beside eager's time to run it."""

import statistics
import time
from collections.abc import Callable

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import hlow
from models import print_row

Work = Callable[[], object]


class Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += 1
        return op(*args, **(kwargs or {}))


def elementwise(device: torch.device) -> Work:
    x = torch.ones(4, 4).to(device)
    return lambda: [(x * 0.5 + x).tanh_().view(16).sum() for _ in range(100)]


def training_step(device: torch.device) -> Work:
    """distilgpt2's operations, on tensors so small that eager's time is all overhead too."""
    config = transformers.GPT2Config(n_layer=6, n_embd=24, vocab_size=64, use_cache=False)
    model = transformers.GPT2LMHeadModel(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    tokens = torch.arange(8).view(1, 8).to(device)
    causal = torch.ones(1, 1, 8, 8, dtype=torch.bool).tril().to(device)

    def step() -> None:
        optimizer.zero_grad()
        model(tokens, attention_mask=causal, labels=tokens).loss.backward()
        optimizer.step()

    return step


def microseconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    elapsed = time.perf_counter() - start
    hlow.sync()
    return 1e6 * elapsed


def per_operation(works: list[Work]) -> tuple[list[int], list[float]]:
    counts = []
    for work in works:
        for _ in range(3):
            microseconds(work)
        with Counter() as counter:
            work()
        hlow.sync()
        counts.append(counter.count)
    rounds = [[microseconds(work) for work in works] for _ in range(25)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    return counts, [median / count for median, count in zip(medians, counts, strict=True)]


def main() -> None:
    transformers.logging.set_verbosity_error()
    print_row("work", "operations", "recording, µs each", "eager, µs each", "ratio", header=True)
    for make in (elementwise, training_step):
        (count, _), (ours, eager) = per_operation([make(hlow.device()), make(torch.device("cpu"))])
        name = make.__name__.replace("_", " ")
        print_row(name, str(count), f"{ours:.1f}", f"{eager:.1f}", f"{ours / eager:.1f}")


if __name__ == "__main__":
    main()
