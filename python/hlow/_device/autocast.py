"""torch.autocast("hlow"). It casts as on the CPU, above autograd, so that gradients follow."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch._ops import OpOverload

from hlow import _core
from hlow._device.tensor import is_ours

_KEY = "AutocastPrivateUse1"
_KEYS = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEY))


def _cast(arg: Any, dtype: torch.dtype) -> Any:
    if isinstance(arg, list | tuple):
        return [_cast(item, dtype) for item in arg]
    is_cast = is_ours(arg) and arg.is_floating_point() and arg.dtype != torch.float64
    return arg.to(dtype) if is_cast else arg


def kernel(op: OpOverload, policy: int, /, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype("hlow") if policy == _core.AUTOCAST_NARROW else torch.float32
    with torch._C._ExcludeDispatchKeyGuard(_KEYS):
        if policy == _core.AUTOCAST_WIDEST:
            leaves = torch.utils._pytree.tree_leaves((args, kwargs))
            if not any(is_ours(each) and each.dtype == dtype for each in leaves):
                return op(*args, **kwargs)
        return op(*_cast(args, dtype), **{name: _cast(arg, dtype) for name, arg in kwargs.items()})


def register(aten: Any, everything: Any, ops: Iterable[OpOverload]) -> None:
    """The first two are libraries of the dispatcher's."""
    torch.set_autocast_dtype("hlow", torch.bfloat16)
    everything.fallback(_KEY, torch.library.fallthrough_kernel)
    for op in ops:
        aten.impl(op.name(), _KEY, functools.partial(kernel, op, _core.op_autocast(str(op))))
