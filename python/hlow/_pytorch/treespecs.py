"""Pytree's registry of classes, by which a TreeSpec is read and written.

An archive names its containers as the registry does, and nothing public looks those names up. This
never imports PyTorch: until the user has, no class is registered.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any


def _pytree() -> Any:
    return sys.modules.get("torch.utils._pytree")


def children(spec: Any) -> Any:
    """Older releases have only the attribute, which newer ones deprecate."""
    return spec.children() if hasattr(spec, "children") else spec.children_specs


def dumps(spec: Any) -> str:
    return str(_pytree().treespec_dumps(spec))


def flattener(kind: type) -> Any:
    """It has `flatten_fn` and `unflatten_fn`."""
    return _pytree().SUPPORTED_NODES[kind]


def serializers() -> Mapping[type, Any]:
    """Each has `to_dumpable_context` and `from_dumpable_context`, which are None for plain JSON."""
    return _pytree().SUPPORTED_SERIALIZED_TYPES if _pytree() else {}


def serialized_name(kind: type) -> str:
    """A class that was registered with none goes by its own."""
    entry = serializers().get(kind)
    if entry and entry.serialized_type_name != _pytree().NO_SERIALIZED_TYPE_NAME_FOUND:
        return str(entry.serialized_type_name)
    return f"{kind.__module__}.{kind.__qualname__}"
