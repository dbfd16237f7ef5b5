"""Runs a case on the hlow device, as if its code had been written for that."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hlow import _metrics
from hlow._device import device, sync
from hlow._error import Error
from hlow._pytorch import modes, pytree
from hlow._pytorch.operators import OpOverload, OpOverloadPacket
from hlow._pytorch.schemas import schema_of, schemas_of
from hlow.check import _origin
from hlow.check._case import Case, Outcome
from hlow.check._report import Origin


def _is_factory(func: Any, args: Any) -> bool:
    if not isinstance(func, OpOverload | OpOverloadPacket):
        return modes.is_factory(func)
    schemas = [schema_of(func)] if isinstance(func, OpOverload) else schemas_of(func)
    takes_device = any(each.name == "device" for schema in schemas for each in schema.arguments)
    return takes_device and not pytree.tree_any(torch.is_tensor, args)


class _OnDevice(TorchFunctionMode):
    """Sends factories and the CPU's autocast to the device, and notes the first fallback."""

    def __init__(self) -> None:
        super().__init__()
        self.device = device()
        self._fallbacks = _metrics.metrics()["fallbacks"]
        self.first_fallback: Origin | None = None

    def new_fallbacks(self) -> list[str]:
        return [
            op for op, n in _metrics.metrics()["fallbacks"].items() if n != self._fallbacks.get(op)
        ]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # torch.cond traces its branches.
            return func(*args, **kwargs)
        if isinstance(func, OpOverload):  # An exported graph names the device it was traced on.
            args, kwargs = pytree.tree_map_only(torch.device, lambda _: self.device, (args, kwargs))
        if kwargs.get("device") is None and _is_factory(func, args):
            kwargs = kwargs | {"device": self.device}
        if torch.is_autocast_enabled("cpu"):
            with torch.autocast(self.device.type, torch.get_autocast_dtype("cpu")):
                result = func(*args, **kwargs)
        else:
            result = func(*args, **kwargs)
        if not self.first_fallback and (ops := self.new_fallbacks()):
            self.first_fallback = _origin.here(ops[0])
        return result


def _to_host(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    return int(value) if isinstance(value, torch.SymInt) else value


def run(case: Case) -> Outcome:
    mode = _OnDevice()
    with torch.random.fork_rng([0], device_type=mode.device.type):
        outcome = case.run(mode, lambda tensor: tensor.to(mode.device, copy=True))
    sync()
    outcome = {name: _to_host(value) for name, value in outcome.items()}
    if ops := mode.new_fallbacks():
        at = mode.first_fallback or Origin(ops[0])
        message = f"a fallback: PyTorch ran {', '.join(ops)} on the CPU"
        raise Error(message, "unsupported", at.op, at.node, at.file, at.line, at.source)
    return outcome
