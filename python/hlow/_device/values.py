"""What stands behind a tensor on the device.

A root has storage of its own: a buffer, or a result of the current trace. A view is a recipe over
another value, which each trace that uses it records again. So the library sees every alias, and a
write reaches them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from hlow._device.programs import OPERAND, Node, node
from hlow._device.sizes import Type

if TYPE_CHECKING:
    from hlow import _core
    from hlow._error import Error

_DEEPEST = 32  # Views of views.


class Recipe:
    """A step that is recorded only when one of its results is used."""

    __slots__ = ("epoch", "first", "node", "operands", "scalars")

    def __init__(self, node: Node, operands: Sequence[Any], scalars: Sequence[Any]) -> None:
        self.node = node
        self.operands = operands
        self.scalars = scalars
        self.epoch = self.first = -1


class Value:
    # These defaults spare most values the time to set them.
    epoch = -1  # That of the latest trace to have it, where its number is `id`.
    id = -1
    recipe: Recipe | None = None  # Of a view, or of an empty tensor that nothing has used yet.
    index = 0  # Among the recipe's results.

    base: Value | None = None  # What a view is a view of.
    depth = 0
    follows_strides = True  # Its strides and offset lead to its elements in the root's memory.

    buffer: _core.Buffer | None = None
    changed = -1  # The latest step of the current trace to make or write the root.
    error: Error | None = None  # Why the root was never computed.
    is_untyped = False  # The root is the bytes of a storage that no tensor has used yet.

    def __init__(self, type: Type) -> None:
        self.type = type

    def root(self) -> Value:
        while self.base:
            self = self.base
        return self

    def view(self, type: Type, recipe: Recipe, index: int, follows_strides: bool) -> Value:
        view = Value(type)
        view.base, view.recipe, view.index, view.depth = self, recipe, index, self.depth + 1
        view.follows_strides = self.follows_strides and follows_strides
        if view.depth > _DEEPEST:
            view.shorten()
        return view

    def is_addressable(self) -> bool:
        return self.follows_strides and not self.type.symbols and not self.root().type.symbols

    def _then(self, step: Node, type: Type) -> Value:
        return self if type is self.type else self.view(type, Recipe(step, [self], ()), 0, True)

    def _strided(self, type: Type) -> Value:
        return self._then(_as_strided(type), type)

    def reinterpreted(self, type: Type) -> Value:
        """The view of this root's memory that has the type."""
        value, own, size = self, self.type.dtype, type.dtype.itemsize
        if type.dtype != own:
            unit = max(size, own.itemsize)
            nbytes = self.type.nbytes // unit * unit
            value = value._strided(Type(own, (nbytes // own.itemsize,), (1,)))
            step = node("aten.view.dtype", OPERAND, type.dtype)
            value = value._then(step, Type(type.dtype, (nbytes // size,), (1,)))
        layout = type.dtype, type.shape, type.strides, type.offset
        value = value._strided(Type(*layout))
        for flip in type.flips:
            value = value._then(node(flip, OPERAND), Type(*layout, (*value.type.flips, flip)))
        return value

    def become(self, view: Value) -> None:
        """Its own views follow it. No trace may have it."""
        self.__dict__ = dict(view.__dict__)

    def shorten(self) -> None:
        """Makes it a view of its root, so that a loop such as x = x[1:] builds no endless chain."""
        root, type = self.root(), self.type
        if (
            self.follows_strides
            and type.dtype == root.type.dtype
            and not (type.flips or type.symbols)
        ):
            recipe = Recipe(_as_strided(type), [root], ())
            self.base, self.recipe, self.index, self.depth = root, recipe, 0, 1


def _as_strided(type: Type) -> Node:
    return node("aten.as_strided.default", OPERAND, type.shape, type.strides, type.offset)


def empty(type: Type) -> Value:
    root = Value(type)
    step = node(
        "aten.empty_strided.default", type.shape, type.strides, type.dtype, names=("dtype",)
    )
    root.recipe = Recipe(step, (), ())
    return root


def untyped(nbytes: int) -> Value:
    root = empty(Type(torch.uint8, (nbytes,), (1,)))
    root.is_untyped = True
    return root
