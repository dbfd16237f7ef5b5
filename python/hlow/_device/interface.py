"""torch.hlow, which is to the device what torch.cuda is to a GPU."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from hlow._device import randomness, tensor, trace

__all__ = ["Event", "Stream"]

Event, Stream = torch.Event, torch.Stream

_initialized = True  # Without it, a checkpoint does not restore the random state.
default_generators = (randomness.default,)


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def _lazy_init() -> None:
    """Without it, PyTorch 2.10 takes the device for one not yet in use, and does not sync it."""


def _is_in_bad_fork() -> bool:
    return False


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]


# ---- The device


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    tensor.check_index(device if isinstance(device, int) else torch.device(device).index)


def device(device: Any) -> contextlib.AbstractContextManager[None]:
    set_device(0 if device is None else device)
    return contextlib.nullcontext()


def synchronize(device: Any = None) -> None:
    trace.synchronize(None)


# ---- Streams

current_stream, set_stream = torch.accelerator.current_stream, torch.accelerator.set_stream


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if stream is None else stream


# ---- Memory

empty_cache = torch.accelerator.empty_cache
memory_stats = torch.accelerator.memory_stats
memory_allocated = torch.accelerator.memory_allocated
max_memory_allocated = torch.accelerator.max_memory_allocated
memory_reserved = torch.accelerator.memory_reserved
max_memory_reserved = torch.accelerator.max_memory_reserved
reset_peak_memory_stats = torch.accelerator.reset_peak_memory_stats
reset_accumulated_memory_stats = torch.accelerator.reset_accumulated_memory_stats


# ---- Random numbers


def manual_seed(seed: int) -> None:
    randomness.default.manual_seed(int(seed))


def seed() -> None:
    randomness.default.seed()


manual_seed_all, seed_all = manual_seed, seed


def initial_seed() -> int:
    return randomness.default.initial_seed()


def get_rng_state(device: Any = None) -> torch.Tensor:
    return randomness.default.get_state()


def set_rng_state(state: torch.Tensor, device: Any = None) -> None:
    randomness.default.set_state(state.cpu())


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(states: list[torch.Tensor]) -> None:
    (state,) = states
    set_rng_state(state)
