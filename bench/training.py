"""Checks losses, then times a training step in eager, compiled and on the device, in turns.

A step is the forward pass, the backward pass and the optimizer. Dropout is off, so that the losses
can be compared.
"""

import argparse
import copy
import statistics
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F

import hlow
from models import MODELS, print_row
from timing import THREADS, in_turns, summary

Step = Callable[[], float]
Batch = tuple[torch.Tensor, torch.Tensor]

CHECKED_STEPS = 3
TOLERANCE = 0.01  # Of how far eager's loss falls in those steps.


def images(count: int) -> Batch:
    return torch.randn(count, 3, 224, 224), torch.randint(1000, (count,))


def sentences(count: int) -> Batch:
    tokens = torch.randint(1000, 20000, (count, 129))
    return tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()


# How to make each model's batch, and its usual size.
BATCHES = {"resnet18": (images, 8), "distilgpt2": (sentences, 2)}
OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=1e-3),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, lr=1e-5),
}
WAYS = {"eager": "PyTorch eager", "compile": "torch.compile", "device": "hlow device"}


def training_step(module: torch.nn.Module, batch: Batch, optimizer_name: str, way: str) -> Step:
    device = hlow.device() if way == "device" else torch.device("cpu")
    module = copy.deepcopy(module).to(device)
    inputs, labels = (tensor.to(device) for tensor in batch)
    optimizer = OPTIMIZERS[optimizer_name](module.parameters())

    def loss_of(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(module(inputs).flatten(0, -2), labels)

    forward = torch.compile(loss_of, backend="hlow", dynamic=False) if way == "compile" else loss_of

    def step() -> float:
        loss = forward(inputs, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if way == "device":
            hlow.sync()
        return loss.item()

    return step


def check(name: str, steps: dict[str, Step]) -> None:
    losses = {way: [step() for _ in range(CHECKED_STEPS)] for way, step in steps.items()}
    expected = losses["eager"]
    for way, got in losses.items():
        error = max(abs(a - b) for a, b in zip(got, expected, strict=True))
        if not error < TOLERANCE * (expected[0] - expected[-1]):
            sys.exit(f"{name}: the losses of {way} are {got}, but eager's are {expected}")


def for_training(name: str) -> torch.nn.Module:
    module = MODELS[name]()[0].train()
    for layer in module.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
    return module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=BATCHES, default=list(BATCHES))
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=list(OPTIMIZERS))
    parser.add_argument(
        "--ways", nargs="+", choices=["compile", "device"], default=["compile", "device"]
    )
    parser.add_argument("--batch", type=int, help="images, or sentences of 128 tokens")
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each one gets")
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)

    print(f"Milliseconds on {THREADS} threads: the median ± half the interquartile range.")
    print("In brackets, the time as a share of eager's.\n")
    ways = ["eager", *options.ways]
    print_row("model", "batch", "optimizer", *(WAYS[way] for way in ways), header=True)
    for name in options.models:
        make_batch, size = BATCHES[name]
        module, batch = for_training(name), make_batch(options.batch or size)
        for optimizer in options.optimizers:
            steps = {way: training_step(module, batch, optimizer, way) for way in ways}
            check(name, steps)
            times = in_turns(steps, options.rounds)
            eager = statistics.median(times["eager"])
            cells = [
                f"{summary(times[way])} ({statistics.median(times[way]) / eager:.2f})"
                for way in options.ways
            ]
            shape = str(list(batch[0].shape))
            print_row(name, shape, optimizer, summary(times["eager"]), *cells)


if __name__ == "__main__":
    main()
