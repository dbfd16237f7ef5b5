"""The device's random numbers. Each operator has a seed, so that syncing changes no result."""

from __future__ import annotations

import hashlib
import struct

import torch

from hlow import _torch
from hlow._device.programs import node
from hlow._device.trace import Trace

_RESEED = node("hlow.reseed", int, results=0)

default = torch.Generator("hlow:0").manual_seed(torch.initial_seed())


def _next_seed(generator: torch.Generator) -> int:
    if generator.device != default.device:
        return _torch.draw_seed(generator)
    draws = generator.get_offset()
    generator.set_offset(draws + 1)
    state = struct.pack("<QQ", generator.initial_seed(), draws)
    return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest(), signed=True)


def restart(trace: Trace, generator: torch.Generator | None) -> None:
    """Call it before recording an operator that draws."""
    trace.add(_RESEED, (), (_next_seed(generator or default),), steady=False)
