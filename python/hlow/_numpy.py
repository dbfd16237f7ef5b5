"""NumPy arrays as arguments and results."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hlow import _core
from hlow._error import Error

_NAMES = {code: name for name, code in _core.DTYPES.items()}
DTYPES = {code: np.dtype(name) for code, name in _NAMES.items() if hasattr(np, name)}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def readable(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself, or a copy if its layout cannot be described in elements."""
    size = array.itemsize
    whole = array.flags.c_contiguous or not any(stride % size for stride in array.strides)
    if whole and array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def describe(array: NDArray[Any]) -> _core.Tensor:
    # The dtypes that ml_dtypes adds have PyTorch's names.
    code = _CODES.get(array.dtype) or _core.DTYPES.get(array.dtype.name)
    if code is None:
        raise Error(f"NumPy's dtype {array.dtype} is not supported", "unsupported")
    size = array.itemsize
    return code, array.ctypes.data, array.shape, [stride // size for stride in array.strides]


def describe_type(array: Any) -> _core.Tensor:
    code, _, shape, strides = describe(readable(np.asarray(array)))
    return code, 0, shape, strides


def check_writable(array: NDArray[Any]) -> None:
    if not array.flags.writeable:
        raise Error("the program writes to it, but the array is read-only")


def finish_write(array: NDArray[Any], written: NDArray[Any]) -> None:
    if written is not array:
        array[...] = written


def _float8_values(name: str) -> NDArray[np.float32]:
    """What each byte means in a dtype such as float8_e4m3fn."""
    exponent_bits, fraction_bits = int(name[8]), int(name[10])
    byte = np.arange(256)
    exponent, fraction = np.divmod(byte & 0x7F, 1 << fraction_bits)
    bias = (1 << exponent_bits - 1) - (not name.endswith("fnuz"))
    values = np.ldexp((exponent > 0) + fraction / 2**fraction_bits, np.maximum(exponent, 1) - bias)
    if name.endswith("fnuz"):
        values[0x80] = np.nan
    elif name.endswith("fn"):
        values[[0x7F, 0xFF]] = np.nan
    else:
        top = exponent == exponent.max()
        values[top] = np.where(fraction[top], np.nan, np.inf)
    return np.array(np.where(byte & 0x80, -values, values), np.float32)


def wrap(memory: _core.Memory, code: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """An array on top of a result's memory. Floats that NumPy lacks become float32."""
    if code in DTYPES:
        return np.ndarray(shape, DTYPES[code], memoryview(memory))
    if _NAMES[code] == "bfloat16":
        bits = np.frombuffer(memoryview(memory), np.uint16).astype(np.uint32) << 16
        return bits.view(np.float32).reshape(shape)
    return _float8_values(_NAMES[code])[np.frombuffer(memoryview(memory), np.uint8)].reshape(shape)
