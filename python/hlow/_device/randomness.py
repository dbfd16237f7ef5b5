"""The device's random numbers. Each operator has a seed, so that syncing changes no result."""

from __future__ import annotations

import hashlib
import struct

import torch

from hlow._device.programs import node
from hlow._device.trace import current
from hlow._error import Error

_RESEED = node("hlow.reseed", int, results=0)
_STATE = struct.Struct("<QQ")

_seed, _draws = torch.initial_seed(), 0


def manual_seed(seed: int) -> None:
    global _seed, _draws
    _seed, _draws = seed % 2**64, 0


def initial_seed() -> int:
    return _seed


def get_state() -> torch.Tensor:
    return torch.frombuffer(bytearray(_STATE.pack(_seed, _draws)), dtype=torch.uint8)


def set_state(state: torch.Tensor) -> None:
    global _seed, _draws
    if state.dtype != torch.uint8 or state.numel() != _STATE.size:
        raise Error("this is not a state that the hlow device's get_rng_state() gave")
    _seed, _draws = _STATE.unpack(bytes(state.tolist()))


def restart(seed: int | None) -> None:
    """Call it before recording an operator that draws. The seed is by default the next one."""
    global _draws
    if seed is None:
        digest = hashlib.blake2b(_STATE.pack(_seed, _draws), digest_size=8).digest()
        seed = int.from_bytes(digest, signed=True)
        _draws += 1
    current.add(_RESEED, (), (seed,), steady=False)
