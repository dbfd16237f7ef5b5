"""What this process has done so far, and why."""

from __future__ import annotations

import collections
import linecache
import os
import sys
import warnings
from types import CodeType
from typing import Any

from hlow import _core, _engine
from hlow._error import Error

Place = tuple[CodeType, int]  # A function of the user's, and the offset of an instruction in it.

_syncs = 0
_fallbacks: collections.Counter[str] = collections.Counter()
_recompiles: collections.deque[dict[str, Any]] = collections.deque(maxlen=100)


_USER, _LIBRARY, _OPTIMIZER = range(3)


class _Authors(dict[str, int]):
    """Whose each file is. The optimizers are PyTorch's."""

    def __missing__(self, file: str) -> int:
        packages = (sys.modules.get(name) for name in ("hlow", "torch"))
        roots = tuple(each.__path__[0] + os.sep for each in packages if each)
        if file.startswith((*roots, "<frozen", "<eval_with_key")):
            return self.setdefault(file, _OPTIMIZER if "/torch/optim/" in file else _LIBRARY)
        return self.setdefault(file, _USER)


AUTHORS = _Authors()


def is_users(file: str) -> bool:
    return AUTHORS[file] == _USER


def caller() -> Place | None:
    """The user's innermost line that is running."""
    return _core.find_caller(AUTHORS)


def located(place: Place) -> tuple[str, int, str]:
    """The file, the line and its text."""
    code, offset = place
    file = code.co_filename
    line = next((line for _, end, line in code.co_lines() if offset < end), 0) or 0
    return file, line, linecache.getline(file, line).strip()


def note_sync() -> None:
    global _syncs
    _syncs += 1


def note_fallback(op: str) -> None:
    """Call it each time, just before PyTorch runs an operator in hlow's place."""
    if os.environ.get("HLOW_STRICT", "0") not in ("", "0"):
        message = f"hlow cannot lower {op}, and HLOW_STRICT forbids running it in PyTorch"
        raise Error(message, "unsupported", op)
    if op not in _fallbacks:
        warnings.warn(f"hlow cannot lower {op}, so PyTorch runs it on the CPU", stacklevel=2)
    _fallbacks[op] += 1


def note_recompile(reason: str, place: Place | None = None) -> None:
    """Says why something is compiled again. The place is by default the caller's."""
    place = place or caller()
    file, line, source = located(place) if place else (None, None, None)
    _recompiles.append({"reason": reason, "file": file, "line": line, "source": source})


def metrics() -> dict[str, Any]:
    """Totals for this process.

    `compiles` and `cache_hits` count executables that were compiled or loaded from disk, and
    `executions` their runs. `fallbacks` counts, by operator, what ran in PyTorch instead.
    `recompiles` gives the reason and the source line for each of the latest recompilations.
    """
    ours = {"syncs": _syncs, "fallbacks": dict(_fallbacks), "recompiles": list(_recompiles)}
    return _engine.totals() | ours
