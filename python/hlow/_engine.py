"""The engines of this process, which programs share, and their totals."""

import os
import sys
from typing import Any

from hlow import _core

StrPath = str | os.PathLike[str]

_TOTALS = (
    *("lowerings", "compiles", "cache_hits", "executions", "uploads", "downloads"),
    *(f"{work}_seconds" for work in ("lower", "compile", "execute", "upload", "download")),
)
_engines: dict[tuple[bytes, str | None], _core.Engine] = {}


def engine(plugin: StrPath | None) -> _core.Engine:
    name = os.fsencode(plugin or os.environ.get("HLOW_PLUGIN") or "cpu")
    key = (name, os.environ.get("HLOW_CACHE_DIR"))
    if key not in _engines:
        search_path = b":".join(map(os.fsencode, sys.path))
        _engines.setdefault(key, _core.open_engine(name, search_path))
    return _engines[key]


def totals() -> dict[str, Any]:
    counts = [each.metrics() for each in list(_engines.values())]
    return {name: sum(each[name] for each in counts) for name in _TOTALS}
