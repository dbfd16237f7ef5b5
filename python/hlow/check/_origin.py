"""Finds the user's line in an exception, in a node, or on the stack."""

from __future__ import annotations

import dataclasses
import linecache
import operator
import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping

from torch import fx

from hlow import _fx, _metrics
from hlow._error import Error
from hlow.check._case import Call
from hlow.check._report import Origin


def _is_users(file: str) -> bool:
    is_pythons = os.path.dirname(file) == os.path.dirname(os.__file__)
    return _metrics.is_users(file) and not is_pythons


def _innermost(
    frames: Iterable[tuple[str, int | None, str | None]], op: str | None, node: str | None
) -> Origin:
    users = [frame for frame in frames if _is_users(frame[0])]
    return Origin(op, node, *users[-1]) if users else Origin(op, node)


def here(op: str, paths: Mapping[int, str] | None = None) -> Origin:
    """Looks no further out than the call under test. `paths` names its modules, by id."""
    frames, module = [], None
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_code is Call.forward.__code__:
            break
        file = frame.f_code.co_filename
        frames.append((file, line, linecache.getline(file, line).strip() or None))
        if paths and not module and frame.f_code.co_name == "forward":
            module = paths.get(id(frame.f_locals.get("self")))
    return dataclasses.replace(_innermost(reversed(frames), op, None), module=module or None)


def of_node(node: fx.Node) -> Origin:
    if node.target is operator.getitem and isinstance(node.args[0], fx.Node):
        return of_node(node.args[0])
    pattern = r'File "(.*)", line (\d+).*(?:\n +(?! |File ")(.*))?'
    frames = re.findall(pattern, node.meta.get("stack_trace") or "")
    op = _fx.operator_name(node.target) if node.op == "call_function" else None
    return _innermost(
        [(file, int(line), text or None) for file, line, text in frames], op, node.name
    )


def of_error(error: Exception) -> Origin | None:
    frames = [
        (frame.filename, frame.lineno, frame.line or None)
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    op = node = None
    if isinstance(error, Error):
        op, node = error.op, error.node
        frames += [(error.file, error.line, error.source)] if error.file else []
    origin = _innermost(frames, op, node)
    return origin if origin != Origin() else None
