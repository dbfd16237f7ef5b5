"""Tells hlow.metrics() why a function is compiled again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch._dynamo.utils import get_metrics_context

from hlow import _metrics
from hlow._engine import StrPath, engine


def note_retracing() -> None:
    """Call it while Dynamo compiles a frame. It passes on which of Dynamo's guards failed."""
    if reason := get_metrics_context()._metrics.get("recompile_reason"):
        _metrics.note_recompile(f"Dynamo traced the function again: {reason}")


def _sizes(datum: Any) -> Any:
    return list(datum[2]) if isinstance(datum, tuple) else datum


class Watch:
    """Notices when a graph whose sizes vary needs one more executable."""

    def __init__(self, plugin: StrPath | None) -> None:
        self._engine = engine(plugin)
        self._count = 0.0
        self._previous: Sequence[Any] | None = None

    def _executables(self) -> float:
        metrics = self._engine.metrics()
        return metrics["compiles"] + metrics["cache_hits"]

    def before_call(self) -> None:
        self._count = self._executables()

    def after_call(self, data: Sequence[Any]) -> None:
        previous, self._previous = self._previous, data
        if previous is None or self._executables() == self._count:
            return
        changes = [
            f"{'the shape of a tensor' if isinstance(new, tuple) else 'an integer'} changed from "
            f"{_sizes(old)} to {_sizes(new)}"
            for old, new in zip(previous, data, strict=True)
            if not isinstance(new, float) and _sizes(old) != _sizes(new)
        ]
        _metrics.note_recompile(changes[0] if changes else "a size that depends on data changed")
