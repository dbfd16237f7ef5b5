"""x[i] and x[i : i + n], recorded so that i can become an argument once it is seen to change."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from hlow._device.calls import Call
from hlow._device.sizes import Type
from hlow._device.steps import OPERAND, Node, node

OPERATORS = ("aten.select.int", "aten.slice.Tensor")


@functools.lru_cache(maxsize=4096)
def _window(dim: int, length: int | None) -> Node:
    return node("hlow.window", OPERAND, dim, int, length)


def as_window(call: Call, base: Type, args: Sequence[Any]) -> Call:
    """`args` are the operator's. The call changes only if it gives a part of one dimension."""
    whole: Any = base
    part: Any = call.results[0] and call.results[0].type
    dim = (args[1] if len(args) > 1 else 0) % len(whole.shape)
    is_slice = len(part.shape) == len(whole.shape)
    if whole.symbols or part.symbols or 0 in part.shape or not whole.strides[dim]:
        return call
    if is_slice and (part.strides != whole.strides or part.shape == whole.shape):
        return call
    start = (part.offset - whole.offset) // whole.strides[dim]
    return call._replace(
        node=_window(dim, part.shape[dim] if is_slice else None), position=(start,)
    )
