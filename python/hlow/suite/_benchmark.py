"""Times the eight models in bfloat16: eager, Inductor and hlow, in turns."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import hlow
from hlow.suite import _models
from hlow.suite._case import Cases, Figures, Setup, error_of, require

_ROUNDS = 7


def _milliseconds(run: Callable[[], Any], calls: int) -> float:
    """Reading an element of the last result waits for the device."""
    run().flatten()[0].item()
    start = time.perf_counter()
    for _ in range(calls):
        result = run()
    result.flatten()[0].item()
    return 1000 * (time.perf_counter() - start) / calls


@torch.no_grad()
def _time(name: str, setup: Setup) -> Figures:
    torch.compiler.reset()
    model = _models.build(name, 1 if setup.small else 16, setup.small)
    module, args = _models.moved(model, setup.device, torch.bfloat16)
    peers: dict[str, Callable[..., Any]] = {
        "eager": module,
        "inductor": torch.compile(module),
        "hlow": hlow.export(module, args),
    }
    errors = {peer: error_of(peers[peer](*args), module(*args)) for peer in ("inductor", "hlow")}
    require(
        errors["hlow"] <= 3 * errors["inductor"] + 0.05,
        f"the results differ from eager's by {errors}",
    )
    times: dict[str, list[float]] = {peer: [] for peer in peers}
    for _ in range(_ROUNDS):
        for peer, run in peers.items():
            times[peer].append(
                _milliseconds(functools.partial(run, *args), 1 if setup.small else 20)
            )
    medians = {f"{peer}, ms": statistics.median(each) for peer, each in times.items()}
    return medians | {RATIO: medians["hlow, ms"] / medians["inductor, ms"]}


RATIO = "hlow / inductor"


def cases() -> Cases:
    return {name: functools.partial(_time, name) for name in _models.MODELS}
