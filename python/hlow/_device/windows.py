"""x[i] and x[i : i + n], recorded so that i can become an argument once it is seen to change."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from hlow._device.programs import OPERAND, Node, node
from hlow._device.sizes import Type
from hlow._device.values import Recipe, Value

OPERATORS = ("aten.select.int", "aten.slice.Tensor")


@functools.lru_cache(maxsize=4096)
def _window(dim: int, length: int | None) -> Node:
    return node("hlow.window", OPERAND, dim, int, length)


def recipe_for(base: Value, view: Type, args: Sequence[Any]) -> Recipe | None:
    """`args` are the operator's. None unless the view is a fixed part of one dimension."""
    whole: Any = base.type
    part: Any = view
    dim = (args[1] if len(args) > 1 else 0) % len(whole.shape)
    is_slice = len(part.shape) == len(whole.shape)
    if whole.symbols or part.symbols or 0 in part.shape or not whole.strides[dim]:
        return None
    if is_slice and (part.strides != whole.strides or part.shape == whole.shape):
        return None
    start = (part.offset - whole.offset) // whole.strides[dim]
    return Recipe(_window(dim, part.shape[dim] if is_slice else None), [base], [start])
