"""The engines of this process, which programs share, and their totals."""

import os
import sys
from typing import Any

from hlow import _core, _world

StrPath = str | os.PathLike[str]

_TOTALS = (
    *("lowerings", "compiles", "cache_hits", "executions", "uploads", "downloads"),
    *(f"{work}_seconds" for work in ("lower", "compile", "execute", "upload", "download")),
)
_engines: dict[tuple[bytes, str | None, bool], _core.Engine] = {}


def engine(plugin: StrPath | None) -> _core.Engine:
    name = os.fsencode(plugin or os.environ.get("HLOW_PLUGIN") or "cpu")
    store = _world.store() if _core.plugin_takes_store(name) else None
    key = (name, os.environ.get("HLOW_CACHE_DIR"), store is not None)
    if key not in _engines:
        search_path = b":".join(map(os.fsencode, sys.path))
        _engines.setdefault(key, _core.open_engine(name, search_path, store))
    return _engines[key]


def opened() -> list[_core.Engine]:
    return list(_engines.values())


def totals() -> dict[str, Any]:
    counts = [each.metrics() for each in opened()]
    return {name: sum(each[name] for each in counts) for name in _TOTALS}
