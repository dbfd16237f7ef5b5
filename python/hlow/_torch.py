"""PyTorch's tensors as arguments and results. Imported only once the user has imported PyTorch."""

from __future__ import annotations

import torch
from torch import Tensor

from hlow import _core, _numpy
from hlow._error import Error

_DTYPES = {code: getattr(torch, name) for name, code in _core.DTYPES.items()}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_code(dtype: torch.dtype) -> int:
    if dtype not in _CODES:
        raise Error(f"the dtype {dtype} is not supported", "unsupported")
    return _CODES[dtype]


def dtype_of(code: int) -> torch.dtype:
    dtype: torch.dtype = _DTYPES[code]
    return dtype


def check_strided(tensor: Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Error("sparse and nested tensors are not supported", "unsupported")


def readable(tensor: Tensor) -> Tensor:
    """The tensor itself, or a copy if its values are not what host memory holds."""
    check_strided(tensor)
    if tensor.is_cpu and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    if tensor.is_meta:
        raise Error("a tensor on the meta device has no data")
    return tensor.detach().cpu().resolve_conj().resolve_neg()


def describe(tensor: Tensor) -> _core.Tensor:
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise Error(f"this {type(tensor).__name__} has no data of its own", "unsupported")
    return dtype_code(tensor.dtype), address, tensor.shape, tensor.stride()


def describe_type(tensor: Tensor) -> _core.Tensor:
    return dtype_code(tensor.dtype), 0, tensor.shape, tensor.stride()


def check_writable(tensor: Tensor) -> None:
    # Autograd would not see the write, and would go on to give wrong gradients.
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error("the program writes to it, but it requires grad; detach it or use no_grad()")


def finish_write(tensor: Tensor, written: Tensor) -> None:
    if written is not tensor:
        tensor.detach().copy_(written)
    elif not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


def wrap(memory: _core.Memory, code: int, shape: tuple[int, ...]) -> Tensor:
    """A tensor on top of a result's memory."""
    if 0 in shape:
        return torch.empty(shape, dtype=_DTYPES[code], device="cpu")
    if code in _numpy.DTYPES:  # This way is several microseconds quicker.
        return torch.from_numpy(_numpy.wrap(memory, code, shape))
    # Unlike view(), resize_() to as many elements leaves a tensor that is not a view.
    return torch.frombuffer(memory, dtype=_DTYPES[code]).resize_(shape)


def draw_seed(generator: torch.Generator | None = None) -> int:
    """By default from PyTorch's own generator, so that torch.manual_seed decides it."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
