"""Tells hlow.metrics() why a function is compiled again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch._dynamo.utils import get_metrics_context

from hlow import _metrics
from hlow._engine import StrPath, engine


def note_retracing() -> None:
    """Call it while Dynamo compiles a frame. It passes on which of Dynamo's guards failed."""
    context = get_metrics_context()
    if context.in_progress() and (reason := context._metrics.get("recompile_reason")):
        _metrics.note_recompile(f"Dynamo traced the function again: {reason.splitlines()[0]}")


def _difference(previous: list[Any], data: list[Any]) -> str:
    pairs = list(zip(previous, data, strict=True))
    for old, new in pairs:
        if isinstance(new, tuple) and old[2] != new[2]:
            return f"the shape of a tensor changed from {list(old[2])} to {list(new[2])}"
    for old, new in pairs:
        if isinstance(new, int) and old != new:
            return f"an integer that is used as a size changed from {old} to {new}"
    return "a size or a setting that the program computes changed"


class Watch:
    """Notices when a graph whose sizes vary needs one more executable."""

    def __init__(self, plugin: StrPath | None) -> None:
        self._engine = engine(plugin)
        self._previous: list[Any] | None = None

    def _executables(self) -> float:
        metrics = self._engine.metrics()
        return metrics["compiles"] + metrics["cache_hits"]

    def call(self, run: Callable[[list[Any]], list[Any]], data: list[Any]) -> list[Any]:
        before = self._executables()
        results = run(data)
        previous, self._previous = self._previous, data
        if previous is not None and self._executables() != before:
            _metrics.note_recompile(_difference(previous, data))
        return results
