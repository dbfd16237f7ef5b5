"""Makes "xla" mean the hlow device.

PyTorch parses that string in C++, as a device type of its own, so it has to be replaced on the way
in. A function mode sees every call that takes a device, `torch.device` among them.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from hlow import _device
from hlow._pytorch import modes

_POSITIONAL = frozenset([torch.device, torch.Tensor.to, modes.PARSE_TO])


def translate(device: Any) -> Any:
    """Anything but a name for the xla device comes back as it is."""
    if isinstance(device, str):
        return "hlow" + device[3:] if device == "xla" or device.startswith("xla:") else device
    if isinstance(device, torch.device) and device.type == "xla":  # Made before install().
        return torch.device("hlow", device.index)
    return device


class XlaMeansHlow(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _POSITIONAL:
            args = [translate(arg) for arg in args]
            kwargs = kwargs and {name: translate(arg) for name, arg in kwargs.items()}
        if not kwargs:
            return func(*args)
        if "device" in kwargs:
            kwargs = {**kwargs, "device": translate(kwargs["device"])}
        return func(*args, **kwargs)


def _restore(storage: Any, location: str) -> Any:
    if translate(location) == location:
        return None
    return torch.serialization.default_restore_location(storage, translate(location))


@functools.cache
def _cover_what_no_mode_sees() -> None:
    modes.patch_amp_devices(translate)
    torch.serialization.register_package(0, lambda storage: None, _restore)


def install() -> None:
    _device.device()
    _cover_what_no_mode_sees()
    modes.enter_for_good(XlaMeansHlow())
