"""Makes results share memory with the arguments and with one another, where eager's would.

A program gives each result memory of its own. The library says which storage it has in PyTorch.
"""

from __future__ import annotations

import collections
import json
import threading
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from hlow import _core

_MOST_KEPT = 64
_MOST_WORK: Any = 10_000  # For NumPy's exact test of overlap, which can take exponential time.


class _View(NamedTuple):
    output: int
    strides: list[int]
    offset: int
    is_whole: bool  # It is the tensor that the storage was made for.


class _Plan(NamedTuple):
    of_inputs: list[tuple[int, _View]]
    repeats: list[tuple[int, int]]  # An output, and an earlier one that is the same tensor.
    groups: list[list[_View]]  # Each shares one storage.


def _end(view: _View, shape: Sequence[int]) -> int:
    return view.offset + 1 + sum((n - 1) * s for n, s in zip(shape, view.strides, strict=True))


def _overlap(views: Sequence[_View], results: Sequence[Any]) -> bool:
    """The parts that `chunk` gives, for one, need not share memory, as nothing could show it."""
    memory = np.empty(max(_end(view, results[view.output].shape) for view in views), np.uint8)
    models = [
        np.ndarray(results[view.output].shape, np.uint8, memory, view.offset, view.strides)
        for view in views
    ]
    try:
        return any(
            np.shares_memory(a, b, _MOST_WORK) for i, a in enumerate(models) for b in models[:i]
        )
    except RuntimeError:  # It was too hard to tell.
        return True


def _plan(found: Sequence[Mapping[str, Any]], results: Sequence[Any]) -> _Plan:
    plan = _Plan([], [], [])
    storages: dict[int, list[_View]] = collections.defaultdict(list)
    for each in found:
        view = _View(*(each[field] for field in _View._fields))
        if "input" in each:
            plan.of_inputs.append((each["input"], view))
            continue
        shape, others = results[view.output].shape, storages[each["first_output"]]
        twins = [v for v in others if v[1:] == view[1:] and results[v.output].shape == shape]
        if twins:
            plan.repeats.append((view.output, twins[0].output))
        elif 0 not in shape:
            others.append(view)
    plan.groups.extend(v for v in storages.values() if len(v) > 1 and _overlap(v, results))
    return plan


def _kind_of(datum: Any) -> Any:
    """All that can decide an alias."""
    if type(datum) is tuple:
        return datum[0], tuple(datum[2]), tuple(datum[3])
    return None if isinstance(datum, float) else datum


class Aliases:
    def __init__(self, program: _core.Program) -> None:
        self._program = program
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._lock = threading.Lock()

    def _plan_for(self, data: list[_core.Datum], results: Sequence[Any]) -> _Plan:
        key = tuple(map(_kind_of, data))
        if not (plan := self._plans.get(key)):
            plan = _plan(json.loads(self._program.aliases(data)), results)
            with self._lock:
                if len(self._plans) >= _MOST_KEPT:
                    del self._plans[next(iter(self._plans))]
                self._plans[key] = plan
        return plan

    def restore(
        self,
        data: list[_core.Datum],
        arguments: Mapping[int, Any],
        results: list[Any],
        arrays: ModuleType,
    ) -> None:
        """Replaces items of `results`. `arguments` has those that results can be views of."""
        plan = self._plan_for(data, results)
        for index, view in plan.of_inputs:
            argument, result = arguments.get(index), results[view.output]
            if argument is None or argument.dtype != result.dtype:
                continue
            if view.is_whole and not getattr(argument, "requires_grad", False):
                results[view.output] = argument
            elif 0 not in result.shape:
                results[view.output] = arrays.view(argument, result.shape, *view[1:3])
        for views in plan.groups:
            parts = [results[view.output] for view in views]
            size = max(_end(view, part.shape) for view, part in zip(views, parts, strict=True))
            memory = arrays.new_zeros(parts[0], size)
            for view, part in zip(views, parts, strict=True):
                shared = results[view.output] = arrays.view(memory, part.shape, *view[1:3])
                # An expanded tensor cannot be written whole.
                once = (*(slice(None if stride else 1) for stride in view.strides), ...)
                shared[once] = part[once]
        for output, earlier in plan.repeats:
            results[output] = results[earlier]
