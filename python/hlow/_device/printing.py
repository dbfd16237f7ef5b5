"""The one patch of PyTorch that the device needs.

PyTorch formats a tensor by running operators on it, each of which would be compiled. It copies the
tensor to the host first only for the lazy devices that it knows by name.
"""

from __future__ import annotations

import functools

import torch
from torch import _tensor_str

from hlow._device.tensor import download, is_ours


def register() -> None:
    plain = _tensor_str._tensor_str

    @functools.wraps(plain)
    def contents(tensor: torch.Tensor, indent: int) -> str:
        text: str = plain(download(tensor) if is_ours(tensor) else tensor, indent)
        return text

    _tensor_str._tensor_str = contents  # type: ignore[assignment]
