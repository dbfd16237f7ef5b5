"""The device's random state, which torch_xla passes around as one integer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from hlow._device import randomness
from hlow.compat._registry import provide, provide_values


@provide("core.xla_model")
def get_rng_state(device: object = None) -> int:
    """The seed, with the number of draws since then above its 64 bits."""
    return int.from_bytes(bytes(randomness.get_state().tolist()), "little")


@provide("core.xla_model")
def set_rng_state(seed: int, device: object = None) -> None:
    if seed < 2**64:
        randomness.manual_seed(int(seed))
    else:
        state = seed.to_bytes(len(randomness.get_state()), "little")
        randomness.set_state(torch.tensor(list(state), dtype=torch.uint8, device="cpu"))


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
