"""PyTorch's CUDA tensors as buffers and back, with no copy and in the order of its streams."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import dlpack

from hlow import _core, _torch
from hlow._error import Error

_ALIGNMENT = 64

# XLA would reuse a result's memory at once, while PyTorch's kernels may have yet to read it. So
# each buffer whose tensor has died waits here, with an event that comes after those kernels.
_released: collections.deque[tuple[Any, _core.Buffer]] = collections.deque()
_releasing = threading.Lock()


def _free_finished() -> None:
    if not _releasing.acquire(blocking=False):
        return
    try:
        while _released and _released[0][0].query():
            _released.popleft()
    finally:
        _releasing.release()


def _release(stream: Any, buffer: _core.Buffer) -> None:
    _released.append((stream.record_event(), buffer))
    _free_finished()


def _dense(tensor: Tensor) -> Tensor:
    _torch.check_strided(tensor)
    tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor


def _borrowed(engine: _core.Engine, original: Tensor, dense: Tensor) -> _core.Buffer:
    if not dense.numel():
        return engine.buffer(_torch.describe(dense))
    capsule = dlpack.to_dlpack(dense)  # type: ignore[attr-defined]
    return engine.borrow(capsule, original.stride())


def borrow(engine: _core.Engine, tensors: Sequence[Tensor]) -> list[_core.Buffer]:
    """They are all on the engine's GPU. Only one that is not contiguous is copied, on that GPU."""
    _free_finished()
    dense, device = list(map(_dense, tensors)), tensors[0].device
    ready = torch.cuda.ExternalStream(engine.stream(), device)
    ready.wait_stream(torch.cuda.current_stream(device))
    return [_borrowed(engine, *pair) for pair in zip(tensors, dense, strict=True)]


def _lent(buffer: _core.Buffer, stream: Any, device: torch.device) -> Tensor:
    code, shape = buffer.type()
    if 0 in shape:
        return torch.empty(shape, dtype=_torch.dtype_of(code), device=device)
    tensor: Tensor = dlpack.from_dlpack(buffer.lend(stream.cuda_stream))
    weakref.finalize(tensor.untyped_storage(), _release, stream, buffer).atexit = False
    return tensor.contiguous()  # It may be the corner of a padded one.


def lend(engine: _core.Engine, results: Sequence[Any], device: torch.device) -> list[Any]:
    """Turns the buffers among a call's results into tensors, which the current stream waits for."""
    stream = torch.cuda.current_stream(device)
    lent = [
        _lent(each, stream, device) if isinstance(each, _core.Buffer) else each for each in results
    ]
    # With nothing to wait for, the stream might overwrite an input that the call has yet to read.
    if not any(isinstance(each, Tensor) and each.numel() for each in lent):
        engine.wait()
    return lent


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def check_apart(written: Tensor, others: Sequence[Tensor]) -> None:
    """The program was lowered for inputs that are apart, and would miss a write through another."""
    start, end = _span(written)
    for other_start, other_end in (_span(each) for each in others if each.numel()):
        if written.numel() and start < other_end and other_start < end:
            raise Error(
                "the program writes to an input that overlaps another; clone one", "unsupported"
            )
