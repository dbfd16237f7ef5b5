"""torch.load(map_location="hlow").

PyTorch would allocate a storage on the device, which has none. So each storage stays on the CPU
with a note, and a tensor is uploaded once it has been rebuilt on top of one.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import _weights_only_unpickler

from hlow._error import Error


def _note_destination(storage: Any, location: str) -> Any:
    if location.partition(":")[0] != "hlow":
        return None
    if getattr(storage, "_torch_load_uninitialized", False):  # Its bytes come after its tensors.
        message = "a file in the format before PyTorch 1.6 cannot be loaded onto the hlow device"
        raise Error(f'{message}; use map_location="cpu", then .to()', "unsupported")
    storage._hlow_destination = location
    return storage


def _upload_shared(tensor: torch.Tensor, device: Any) -> torch.Tensor:
    """Tensors that share a storage in the file become views of one upload."""
    storage: Any = tensor.untyped_storage()
    whole: torch.Tensor | None = getattr(storage, "_hlow_upload", None)
    if tensor.is_conj() or tensor.is_neg() or (whole is not None and whole.dtype != tensor.dtype):
        return tensor.detach().to(device)
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    if whole is None:
        fills = tensor.nbytes == storage.nbytes() and torch.ops.aten.is_non_overlapping_and_dense(
            tensor
        )
        source = tensor.detach() if fills else tensor.new_empty(0).set_(storage)
        whole = storage._hlow_upload = source.to(device)
    if layout == (whole.shape, whole.stride(), 0):
        return whole.detach()
    return whole.as_strided(*layout).detach()


def _wrap_rebuilding() -> None:
    """For tensors that were saved from the device, which PyTorch would upload one by one."""
    plain: Any = torch._utils._rebuild_device_tensor_from_cpu_tensor

    @functools.wraps(plain)
    def rebuild(data: torch.Tensor, dtype: torch.dtype, device: Any, requires_grad: bool) -> Any:
        destination = torch._utils._get_restore_location(device)
        if data.is_cpu and torch.device(destination).type == "hlow":
            data = _upload_shared(data, destination)
        return plain(data, dtype, device, requires_grad)

    torch._utils._rebuild_device_tensor_from_cpu_tensor = rebuild
    _weights_only_unpickler._get_allowed_globals.cache_clear()


def register() -> None:
    last_step: Any = torch._utils._restore_device_fake_mode  # Of rebuilding any dense tensor.

    def upload(tensor: torch.Tensor) -> Any:
        destination = getattr(tensor.untyped_storage(), "_hlow_destination", None)
        if destination is None:
            return last_step(tensor)
        return _upload_shared(tensor, destination).requires_grad_(tensor.requires_grad)

    torch._utils._restore_device_fake_mode = upload
    _wrap_rebuilding()
    torch.serialization.register_package(1, lambda storage: None, _note_destination)
