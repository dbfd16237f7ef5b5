"""How the user wants custom operators lowered, which every graph made afterwards is told."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from hlow import _core


@dataclasses.dataclass(frozen=True)
class _Lowering:
    schema: str
    target: str | None = None
    decomposition: _core.Decomposition | None = None


_registered: dict[str, _Lowering] = {}
_watchers: list[Callable[[str], None]] = []


def operator_name(schema: str) -> str:
    name = schema.partition("(")[0].strip().replace("::", ".")
    return name if name.count(".") > 1 else f"{name}.default"


def register(schema: str, **changes: Any) -> None:
    known = _registered.get(operator_name(schema), _Lowering(schema))
    _registered[operator_name(schema)] = dataclasses.replace(known, schema=schema, **changes)
    for watcher in _watchers if has_decomposition(operator_name(schema)) else ():
        watcher(operator_name(schema))


def watch(watcher: Callable[[str], None]) -> None:
    """Calls it with the name of each operator that has a decomposition, now and later."""
    _watchers.append(watcher)
    for name in filter(has_decomposition, list(_registered)):
        watcher(name)


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """What is registered inside it is forgotten afterwards."""
    before = dict(_registered)
    try:
        yield
    finally:
        _registered.clear()
        _registered.update(before)


def is_registered(name: str) -> bool:
    return name in _registered


def has_decomposition(name: str) -> bool:
    return name in _registered and _registered[name].decomposition is not None


def declare(graph: _core.Graph) -> None:
    for each in list(_registered.values()):
        _core.custom_op(graph, each.schema, each.target, each.decomposition)


def new_graph() -> _core.Graph:
    declare(graph := _core.new_graph())
    return graph
