"""What stands behind a tensor on the device.

A root has storage of its own: a buffer, or a result of the current trace. A view is a recipe over
another value, which each trace that uses it records again. So the library sees every alias, and a
write reaches them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hlow._device.programs import OPERAND, Node, node

if TYPE_CHECKING:
    import weakref

    import torch

    from hlow import _core
    from hlow._device.sizes import Type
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
    identity: torch.Tensor | None = None
    saved: weakref.ref[torch.UntypedStorage] | None = None  # A copy that is being pickled.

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

    def onto(self, root: Value) -> Value:
        """The same view of another root, which has the type of this one's."""
        if not self.base:
            return root
        assert self.recipe
        own = self.root()
        operands = [
            each.onto(root) if isinstance(each, Value) and each.root() is own else each
            for each in self.recipe.operands
        ]
        recipe = Recipe(self.recipe.node, operands, self.recipe.scalars)
        base = next(each for each in operands if isinstance(each, Value) and each.root() is root)
        return base.view(self.type, recipe, self.index, self.follows_strides)

    def shorten(self) -> None:
        """Makes it a view of its root, so that a loop such as x = x[1:] builds no endless chain."""
        root, type = self.root(), self.type
        if (
            self.follows_strides
            and type.dtype == root.type.dtype
            and not (type.flips or type.symbols)
        ):
            step = node("aten.as_strided.default", OPERAND, type.shape, type.strides, type.offset)
            self.base, self.recipe, self.index, self.depth = root, Recipe(step, [root], ()), 0, 1
