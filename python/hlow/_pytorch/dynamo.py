"""Dynamo, as a backend and the code that it traces need it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

# Calls a function while Dynamo traces, which is the only way to look at what it is tracing with.
from torch._dynamo.comptime import comptime
from torch._dynamo.utils import get_metrics_context

__all__ = [
    "comptime",
    "inductor_modes",
    "inductor_options",
    "is_static_input",
    "recompile_reason",
    "take_over_openxla",
    "traced_local",
]


def traced_local(context: Any, name: str) -> Any:
    """The fake tensor for a variable of the function that called `comptime`."""
    return context.get_local(name).as_fake()


def is_static_input(example: Any) -> bool:
    """Dynamo passes weights as inputs, and only this mark tells a buffer from an argument."""
    return hasattr(example, "_dynamo_static_input_type")


def recompile_reason() -> str | None:
    """The guards that failed, if this is a recompilation. In public, Dynamo only logs them."""
    context = get_metrics_context()
    reason = context._metrics.get("recompile_reason") if context.in_progress() else None
    return str(reason) if reason else None


def inductor_modes() -> list[str]:
    """torch.compile's own manual sends users to these two lists."""
    return list(torch._inductor.list_mode_options())


def inductor_options() -> list[str]:
    return torch._inductor.list_options()


def take_over_openxla(backend: Callable[..., Any]) -> None:
    """PyTorch registers torch_xla's backends itself, and refuses to register a name twice."""
    # Imported first, as it would fail later, once the names are taken.
    import torch._dynamo.backends.torchxla  # noqa: F401
    from torch._dynamo.backends.registry import _COMPILER_FNS

    _COMPILER_FNS["openxla"] = _COMPILER_FNS["openxla_eval"] = backend
