"""The device's random state, which torch_xla passes around as one integer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from hlow import _device
from hlow.compat._registry import provide, provide_values


def _generator() -> torch.Generator:
    generator: torch.Generator = torch.get_device_module(_device.device()).default_generators[0]
    return generator


@provide("core.xla_model")
def get_rng_state(device: object = None) -> int:
    """The seed, with the number of draws since then above its 64 bits."""
    return int.from_bytes(bytes(_generator().get_state().tolist()), "little")


@provide("core.xla_model")
def set_rng_state(seed: int, device: object = None) -> None:
    if seed < 2**64:
        _generator().manual_seed(int(seed))
    else:
        state = seed.to_bytes(len(_generator().get_state()), "little")
        _generator().set_state(torch.tensor(list(state), dtype=torch.uint8, device="cpu"))


provide_values("", manual_seed=set_rng_state)


@provide("core.xla_model")
@contextlib.contextmanager
def fork_rng(device: object = None, enabled: bool = True) -> Iterator[None]:
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
