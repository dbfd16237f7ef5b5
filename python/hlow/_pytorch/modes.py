"""Modes, which see each call of a function or an operator, and the calls that they miss."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _push_mode
from torch.utils._device import _device_constructors

# PyTorch's manual on extending it has this class here.
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["PARSE_TO", "TorchDispatchMode", "enter_for_good", "is_factory", "patch_amp_devices"]

# Module.to hands its arguments to this, which is all that a function mode sees of the call.
PARSE_TO = torch._C._nn._parse_to
_AUTOCAST_SETTINGS = (
    "is_autocast_enabled",
    "set_autocast_enabled",
    "get_autocast_dtype",
    "set_autocast_dtype",
)


def is_factory(function: Any) -> bool:
    """Whether `with torch.device(...)` would give it a device, as it does torch.zeros."""
    return function in _device_constructors()


def enter_for_good(mode: TorchFunctionMode) -> None:
    """In this thread, unless one of its class is on. Publicly, a mode lasts for a `with` block."""
    if not any(isinstance(each, type(mode)) for each in _get_current_function_mode_stack()):
        _push_mode(mode)


def _translating(
    function: Callable[..., Any], name: str, translate: Callable[[Any], Any], position: int = 1
) -> Callable[..., Any]:
    """Translates the argument at `position`, whose keyword is `name`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args = tuple(translate(arg) if i == position else arg for i, arg in enumerate(args))
        if name in kwargs:
            kwargs[name] = translate(kwargs[name])
        return function(*args, **kwargs)

    return call


def _script_alike(wrapper: Callable[..., Any], builtin: Callable[..., Any]) -> None:
    """Releases that have TorchScript know a builtin by its identity, and cannot compile this."""
    if hasattr(torch.jit, "script") and (operator := torch.jit._builtins._find_builtin(builtin)):
        torch.jit._builtins._register_builtin(wrapper, operator)


def patch_amp_devices(translate: Callable[[Any], Any]) -> None:
    """These take a device's name where no mode sees it."""
    importlib.import_module("torch._dynamo")  # It has to note the builtins, to fold their calls.
    for name in _AUTOCAST_SETTINGS:
        general = _translating(builtin := getattr(torch, name), "device_type", translate, 0)
        _script_alike(general, builtin)
        setattr(torch, name, general)
        setattr(torch, name.replace("autocast", "autocast_xla"), functools.partial(general, "xla"))
    for name in ("custom_fwd", "custom_bwd"):
        setattr(torch.amp, name, _translating(getattr(torch.amp, name), "device_type", translate))
    for owner, name in ((torch.autocast, "device_type"), (torch.amp.GradScaler, "device")):
        owner.__init__ = _translating(owner.__init__, name, translate)  # type: ignore[method-assign]
