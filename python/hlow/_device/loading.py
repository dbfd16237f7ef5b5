"""torch.load(map_location="hlow").

PyTorch would allocate a storage on the device, which has none. So each storage stays on the CPU
with a note, and a tensor is uploaded once it has been rebuilt on top of one.
"""

from __future__ import annotations

from typing import Any

import torch

from hlow._error import Error


def _note_destination(storage: Any, location: str) -> Any:
    if location.partition(":")[0] != "hlow":
        return None
    if getattr(storage, "_torch_load_uninitialized", False):  # Its bytes come after its tensors.
        message = "a file in the format before PyTorch 1.6 cannot be loaded onto the hlow device"
        raise Error(f'{message}; use map_location="cpu", then .to()', "unsupported")
    storage._hlow_destination = location
    return storage


def register() -> None:
    last_step: Any = torch._utils._restore_device_fake_mode  # Of rebuilding any dense tensor.

    def upload(tensor: torch.Tensor) -> Any:
        destination = getattr(tensor.untyped_storage(), "_hlow_destination", None)
        if destination is None:
            return last_step(tensor)
        return tensor.detach().to(destination).requires_grad_(tensor.requires_grad)

    torch._utils._restore_device_fake_mode = upload
    torch.serialization.register_package(1, lambda storage: None, _note_destination)
