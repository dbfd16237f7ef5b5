"""The device's random numbers. Each operator has a seed, so that syncing changes no result."""

from __future__ import annotations

import hashlib
import struct

import torch

from hlow import _torch

default = torch.Generator("hlow:0").manual_seed(torch.initial_seed())


def next_seed(generator: torch.Generator | None) -> int:
    generator = generator or default
    if generator.device != default.device:
        return _torch.draw_seed(generator)
    draws = generator.get_offset()
    generator.set_offset(draws + 1)
    state = struct.pack("<QQ", generator.initial_seed(), draws)
    return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest(), signed=True)
