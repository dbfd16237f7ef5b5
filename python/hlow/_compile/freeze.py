"""options={"freeze": True}: a program holds a snapshot of the weights, prepared for its kernels.

Dynamo passes weights as inputs, and reuses one graph for all modules of a class. So there is a
program for each set of weights that a graph is called with. All graphs share one snapshot of each.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Generic, TypeVar

import torch

from hlow import _core, _fx, _metrics
from hlow._compile.contents import checksum
from hlow._pytorch.dynamo import is_static_input

P = TypeVar("P")


class Weights:
    """The parameters and buffers among the inputs of Dynamo's graph.

    Those on a GPU are left out, as a program reads them in place there.
    """

    def __init__(self, examples: Sequence[Any]) -> None:
        marked = [each for each in examples if is_static_input(each)]
        self._buffers = weakref.WeakValueDictionary({id(each): each for each in marked})

    def positions(self, args: Sequence[Any]) -> list[int]:
        return [
            index
            for index, arg in enumerate(args)
            if (isinstance(arg, torch.nn.Parameter) or id(arg) in self._buffers) and arg.is_cpu
        ]


@dataclasses.dataclass
class Frozen:
    """A weight as it was, in a graph that has nothing but weights."""

    owner: _core.Graph
    index: int


# By the tensor's identity and contents. The programs that use one keep it alive.
_frozen: weakref.WeakValueDictionary[tuple[Any, ...], Frozen] = weakref.WeakValueDictionary()


def _freeze(weights: Sequence[torch.Tensor], checksums: Sequence[int]) -> list[Frozen]:
    owner = _core.new_graph()
    converter = _fx.Converter(owner, torch.float32)
    found: list[Frozen] = []
    new: dict[tuple[Any, ...], Frozen] = {}
    for weight, contents in zip(weights, checksums, strict=True):
        key = (
            id(weight),
            contents,
            weight.dtype,
            weight.shape,
            weight.stride(),
            weight.is_conj(),
            weight.is_neg(),
        )
        if not (frozen := _frozen.get(key) or new.get(key)):
            frozen = new[key] = Frozen(owner, len(new))
            converter.weight("weight", _core.ROLE_PARAMETER, owner.value("weight", None), weight)
        found.append(frozen)
    owner.finish()
    _frozen.update(new)
    return found


@dataclasses.dataclass
class _Snapshot(Generic[P]):
    program: P
    checksums: list[int]
    frozen: list[Frozen]
    references: list[weakref.ref[torch.Tensor]]  # Each drops the snapshot when its weight dies.
    reused: bool = False


class Snapshots(Generic[P]):
    """Finds or makes the program for a call. `make` takes the weights by position.

    The inputs at `written` are never frozen.
    """

    def __init__(
        self,
        weights: Weights | None,
        written: Container[int],
        make: Callable[[Mapping[int, Frozen]], P],
    ) -> None:
        self._weights = weights
        self._written = written
        self._make = make
        self._positions: list[int] | None = None
        self._known: dict[tuple[int, ...], _Snapshot[P]] = {}

    def for_call(self, args: Sequence[Any]) -> P:
        if self._positions is None:
            found = self._weights.positions(args) if self._weights else []
            self._positions = [index for index in found if index not in self._written]
        weights = [args[index] for index in self._positions]
        key, checksums = tuple(map(id, weights)), list(map(checksum, weights))
        snapshot = self._known.get(key)
        if snapshot and snapshot.checksums == checksums:
            snapshot.reused = True
            return snapshot.program
        if snapshot:
            _metrics.note_recompile("a frozen weight changed")
        if snapshot and not snapshot.reused:  # It may change with every call, as a counter does.
            pairs = zip(self._positions, snapshot.checksums, checksums, strict=True)
            self._positions = [index for index, old, new in pairs if old == new]
            self._known.clear()
            return self.for_call(args)
        known = self._known
        references = [weakref.ref(each, lambda _: known.pop(key, None)) for each in weights]
        frozen = _freeze(weights, checksums)
        program = self._make(dict(zip(self._positions, frozen, strict=True)))
        known[key] = _Snapshot(program, checksums, frozen, references)
        return program
