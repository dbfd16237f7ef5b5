"""Keeps nearest-neighbour resizing whole while AOTAutograd traces.

PyTorch decomposes it there whatever a backend asks for. Its formula takes other pixels than eager
does in float64, and where a fractional scale keeps or doubles a size. Elsewhere the formula stays,
as it works on padded sizes too.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._ops import OpOverload

_KEYS = (torch.DispatchKey.Autograd, torch.DispatchKey.CompositeImplicitAutograd)
_PACKETS = [
    getattr(torch.ops.aten, f"{name}{rank}d")
    for name in ("upsample_nearest", "_upsample_nearest_exact")
    for rank in (1, 2, 3)
]


def _resize(
    whole: OpOverload,
    decomposed: Callable[..., Any],
    x: torch.Tensor,
    size: Sequence[int] | None,
    scales: Sequence[float] | None,
) -> Any:
    """The `vec` overload. PyTorch's C++ form of it would fix sizes that vary."""
    sizes = upsample_compute_output_size(x.shape, size, scales)
    fractional = [(x.shape[2 + d], sizes[d]) for d, k in enumerate(scales or ()) if k % 1]
    if x.dtype != torch.float64 and not any(new in (old, 2 * old) for old, new in fractional):
        return decomposed(x, size, scales)
    if x.requires_grad and x.ndim != 4:  # PyTorch traces these gradients only at fixed sizes.
        x, sizes = x.expand(*map(int, x.shape)), list(map(int, sizes))
    return whole(x, sizes, *(scales or ()))


@contextlib.contextmanager
def _kernels_restored(op: OpOverload) -> Iterator[None]:
    """Lets a block edit `py_kernels`. The operator caches what it finds there."""
    original = dict(op.py_kernels)
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels.clear()
        op.py_kernels.update(original)
        op._dispatch_cache.clear()


@contextlib.contextmanager
def nearest_left_whole() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for packet in _PACKETS:
            for op in packet.default, packet.vec:
                stack.enter_context(_kernels_restored(op))
            for key in _KEYS:
                packet.default.py_kernels.pop(key, None)
                kernels = packet.vec.py_kernels
                if key in kernels:
                    kernels[key] = functools.partial(_resize, packet.default, kernels[key])
        yield
