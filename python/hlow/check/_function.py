"""A function as a module, whose state is the tensors and modules that it refers to.

`lambda x: model(x).logits` has to be copied, moved to the device and exported with its `model`.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from hlow._pytorch import pytree


class Holder(torch.nn.Module):
    """Keeps anything under any name, and makes tensors and modules part of its state."""

    def hold(self, name: str, value: Any) -> None:
        if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
            self.register_buffer(f"held_{name}", value)
        else:
            setattr(self, f"held_{name}", value)

    def held(self, name: str) -> Any:
        return getattr(self, f"held_{name}")


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _references(function: types.FunctionType) -> dict[str, Any]:
    code, scope = function.__code__, function.__globals__
    found = {name: scope[name] for name in _global_names(code) if name in scope}
    # A library's functions are not followed, unless they are wrapped around the user's.
    found = {name: x for name, x in found.items() if getattr(x, "__globals__", scope) is scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def _is_state(value: Any) -> bool:
    return any(isinstance(x, torch.Tensor | torch.nn.Module) for x in pytree.tree_leaves(value))


class Function(Holder):
    def __init__(self, function: types.FunctionType, callers: tuple[Any, ...] = ()) -> None:
        super().__init__()
        self.function = function
        self.names: list[str] = []
        callers = (*callers, function)
        for name, value in _references(function).items():
            if isinstance(value, types.FunctionType) and value not in callers:
                inner = Function(value, callers)
                value = inner if inner.names else value
            if _is_state(value):
                self.hold(name, value)
                self.names.append(name)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        function, code = self.function, self.function.__code__
        held = {name: self.held(name) for name in self.names}
        cells = tuple(
            types.CellType(held.pop(name)) if name in held else cell
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        )
        scope = function.__globals__ | held if held else function.__globals__
        # Export records only the frames that have this name.
        code = code.replace(co_name="forward")
        bound = types.FunctionType(code, scope, None, function.__defaults__, cells)
        bound.__kwdefaults__ = function.__kwdefaults__
        return bound(*args, **kwargs)


def unwrap(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The same call, with what `fn` has bound among the arguments, and a module if it can be."""
    if isinstance(fn, functools.partial):
        return unwrap(fn.func, fn.args + args, fn.keywords | kwargs)
    if isinstance(fn, types.MethodType):
        return unwrap(fn.__func__, (fn.__self__, *args), kwargs)
    if isinstance(fn, types.BuiltinMethodType) and isinstance(fn.__self__, torch.Tensor):
        return getattr(torch.Tensor, fn.__name__), (fn.__self__, *args), kwargs
    return Function(fn) if isinstance(fn, types.FunctionType) else fn, args, kwargs
