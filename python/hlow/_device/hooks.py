"""Tells PyTorch about the device."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import backend_registration

from hlow import _core
from hlow._device import backward
from hlow._error import Error

_libraries: list[torch.library.Library] = []  # Their kernels last as long as they do.


def check_index(index: int | None) -> None:
    if index:
        raise Error(f"there is no device hlow:{index}, as a process has one hlow device")


class _Module(types.ModuleType):
    """torch.hlow, which is to the device what torch.cuda is to a GPU."""

    _initialized = True  # Without it, a checkpoint does not restore the random state.

    def __init__(self, sync: Callable[[bool], None]) -> None:
        super().__init__("torch.hlow")
        self._sync = sync

    def is_available(self) -> bool:
        return True

    is_initialized = is_bf16_supported = is_available

    def _is_in_bad_fork(self) -> bool:
        return False

    def device_count(self) -> int:
        return 1

    def current_device(self) -> int:
        return 0

    def set_device(self, device: Any) -> None:
        check_index(device if isinstance(device, int) else torch.device(device).index)

    def device(self, device: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def synchronize(self, device: Any = None) -> None:
        self._sync(True)

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]


def _add_randomness(module: Any) -> None:
    from hlow._device import randomness

    module.manual_seed = module.manual_seed_all = randomness.manual_seed
    module.initial_seed = randomness.initial_seed
    module.get_rng_state = lambda device=None: randomness.get_state()
    module.set_rng_state = lambda state, device=None: randomness.set_state(state)


def _overloads(names: list[str]) -> Iterator[OpOverload]:
    """Those of the library's ATen operators that this release of PyTorch has."""
    for name in names:
        namespace, packet, overload = [*name.split("."), ""][:3]
        if namespace == "aten" and torch._C._dispatch_has_kernel(
            f"aten::{packet}.{overload}".removesuffix(".default")
        ):
            yield getattr(getattr(torch.ops.aten, packet), overload)


def _add_factories(library: torch.library.Library) -> None:
    """Operators with no tensor among their arguments never reach __torch_dispatch__."""
    from hlow._device import fallback, tensor

    def kernel(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        check_index(getattr(kwargs.get("device"), "index", None))
        return tensor.Tensor.__torch_dispatch__(op, (), args, kwargs)

    for op in _overloads(_core.list_ops()):
        arguments = {each.name: str(each.type) for each in op._schema.arguments}
        takes_tensors = any("Tensor" in each for each in arguments.values())
        if "device" in arguments and not takes_tensors and not fallback.is_composite(op):
            library.impl(op, functools.partial(kernel, op), "PrivateUse1")
    # torch.tensor() turns __torch_dispatch__ off.
    copy_from = torch.ops.aten._copy_from.default
    library.impl(copy_from, functools.partial(kernel, copy_from), "PrivateUse1")


def _add_control_flow() -> None:
    """torch.cond and its kin run as in eager PyTorch, reading their conditions."""
    from hlow._device.tensor import Tensor

    for op in torch._ops._higher_order_ops.values():
        if kernel := op.py_kernels.get(torch._C.DispatchKey.CompositeExplicitAutograd):
            op.py_impl(Tensor)(kernel)


@functools.cache
def register(sync: Callable[[bool], None]) -> torch.device:
    taken = torch._C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise Error(f"PyTorch has room for one more device, and '{taken}' has taken it")
    module = _Module(sync)
    guard = backward.Guard()
    backend_registration._setup_privateuseone_for_python_backend("hlow", module, None, guard)
    backward.register()

    from hlow._device import autocast, loading, special, tensor

    tensor.Tensor._handler_for = special.handler_for
    _add_randomness(module)
    loading.register()
    aten, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend((aten, everything))
    _add_factories(aten)
    _add_control_flow()
    aten.impl("_has_compatible_shallow_copy_type", special.can_take_data, "AutogradPrivateUse1")
    autocast.register(aten, everything, _overloads([*filter(_core.op_autocast, _core.list_ops())]))
    # The device is now PyTorch's accelerator, and its hooks in Python cannot provide these two.
    aten.impl("_pin_memory", lambda tensor, device=None: tensor.clone(), "CPU")
    torch._C._accelerator_synchronizeDevice = module.synchronize  # type: ignore[assignment]
    return tensor.DEVICE
