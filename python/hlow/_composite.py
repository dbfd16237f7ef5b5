"""Marks a part of a program, so that its text keeps that part whole as a stablehlo.composite."""

from __future__ import annotations

import functools
import inspect
import json
import math
import re
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from hlow._error import Error
from hlow._pytorch import pytree
from hlow._pytorch.dynamo import comptime, traced_local
from hlow._pytorch.functionalization import FunctionalTensorMode, same_view, set_value, storage_of
from hlow._pytorch.tensors import version

Attributes = Mapping[str, Any]
Marked = TypeVar("Marked", bound=Callable[..., Any])


# ---- The operator. An operator of ours may not return an alias, though hlow lowers it as one.


@torch.library.custom_op("hlow::mark_tensor", mutates_args=())
def _mark_tensor(
    x: torch.Tensor, name: str, pos: int, id: str, is_input: bool, attr: str | None = None
) -> torch.Tensor:
    return x.clone()


_mark_tensor.register_fake(lambda x, *_: torch.empty_like(x))
_mark_tensor.register_autograd(lambda _, gradient: (gradient, None, None, None, None, None))
# An input or a result that goes unused still has its place in the signature.
torch.fx.has_side_effect(torch.ops.hlow.mark_tensor.default)


@torch.library.register_torch_dispatch("hlow::mark_tensor", FunctionalTensorMode)  # type: ignore[untyped-decorator]
def _mark_as_alias(mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Decomposing removes writes, and would lose one through a mark that it took for a copy.

    So a result becomes a view of what eager's would be a view of. It reads as the marked tensor
    until its storage is written.
    """
    x, is_input = args[0], args[4]
    marked = mode.__torch_dispatch__(op, types, args, kwargs)
    if is_input:
        storage_of(marked)._hlow_unmarked = x
        return marked
    unmarked = getattr(storage_of(x), "_hlow_unmarked", None)
    with mode:
        alias = torch.ops.aten.alias.default(x if unmarked is None else same_view(x, unmarked))
    set_value(alias, marked)
    return alias


def _encode(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_encode(name, item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, float | str) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return value
    raise Error(f"attribute {name} must be a number, a string or a list of them, not {value!r}")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def as_json(attributes: Attributes | None) -> str | None:
    if attributes is None:
        return None
    if not isinstance(attributes, Mapping) or not all(isinstance(k, str) and k for k in attributes):
        raise Error("the attributes of a composite must be a dict whose keys are names")
    return json.dumps({k: _encode(k, v) for k, v in attributes.items() if v is not None})


def check(name: str, attributes: Attributes | None) -> None:
    """Refuses what cannot be a composite's name or attributes."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*(\.\w+)+", name, re.ASCII):
        raise Error(f"{name!r} cannot name a composite; use words with a dot between: 'my.norm'")
    as_json(attributes)


def _is_recorded(tensors: Sequence[torch.Tensor]) -> bool:
    """Anywhere else no text can come of it, and a mark would only cost a copy."""
    if torch.compiler.is_exporting():
        return True
    return not torch.compiler.is_compiling() and any(x.device.type == "hlow" for x in tensors)


def mark(
    tensors: Sequence[torch.Tensor],
    name: str,
    id: str,
    is_input: bool,
    attributes: Attributes | None = None,
) -> list[torch.Tensor]:
    """Gives tensors to use in place of all the inputs, or all the outputs, of a composite.

    `id` tells apart composites of one name that overlap without one enclosing the other.
    """
    if not _is_recorded(tensors):
        return list(tensors)
    attr = None if is_input else as_json(attributes)
    op = torch.ops.hlow.mark_tensor.default
    return [op(x, name, position, id, is_input, attr) for position, x in enumerate(tensors)]


# ---- Marking functions and modules


def _tensors(leaves: Sequence[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _replaced(leaves: Sequence[Any], tensors: Sequence[torch.Tensor]) -> list[Any]:
    rest = iter(tensors)
    return [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]


def _refuse_write(context: Any) -> None:
    if version(traced_local(context, "mark")):
        raise Error("a composite cannot write to its inputs under strict export or in a branch")


def _is_written(mark: torch.Tensor) -> bool:
    """Dynamo does not let the code that it traces ask."""
    if torch.compiler.is_dynamo_compiling():
        comptime(_refuse_write)
        return False
    return not mark.is_inference() and version(mark) > 0


def _call_marked(
    function: Callable[..., Any], name: str, attributes: Attributes | None, call: Any
) -> Any:
    leaves, tree = pytree.tree_flatten(call)
    originals = _tensors(leaves)
    inputs = mark(originals, name, "", True)
    args, kwargs = pytree.tree_unflatten(_replaced(leaves, inputs), tree)
    leaves, tree = pytree.tree_flatten(function(*args, **kwargs))
    # The inputs that it writes to are further results.
    written = [i for i, x in enumerate(inputs) if _is_written(x)]
    outputs = mark([*_tensors(leaves), *(inputs[i] for i in written)], name, "", False, attributes)
    for i, value in zip(written, outputs[len(outputs) - len(written) :], strict=True):
        originals[i].copy_(value.clone())  # Decomposing would skip a copy from an alias.
    return pytree.tree_unflatten(_replaced(leaves, outputs), tree)


def _wrap(function: Callable[..., Any], name: str, attributes: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def marked(*args: Any, **kwargs: Any) -> Any:
        if not _is_recorded(_tensors(pytree.tree_leaves((args, kwargs)))):
            return function(*args, **kwargs)
        given = attributes(*args, **kwargs) if callable(attributes) else attributes
        return _call_marked(function, name, given, (args, kwargs))

    return marked


def composite(
    name: str, attributes: Attributes | Callable[..., Attributes] | None = None
) -> Callable[[Marked], Marked]:
    """A decorator that marks a function, a module's class or one module as a composite.

    `name` needs a namespace, as in "my.norm". `attributes` holds numbers, strings and lists of
    them. It may be a function of each call's arguments, which for a module begin with the module.

    A module or a class is marked in place. Eager PyTorch runs it as before.
    """
    check(name, None if callable(attributes) else attributes)

    def decorate(target: Any) -> Any:
        if inspect.isclass(target) and issubclass(target, torch.nn.Module):
            target.forward = _wrap(target.forward, name, attributes)
        elif isinstance(target, torch.nn.Module):
            forward = target.forward
            unbound = getattr(forward, "__func__", lambda _, *args, **kw: forward(*args, **kw))
            target.forward = types.MethodType(_wrap(unbound, name, attributes), target)
        elif callable(target):
            return _wrap(target, name, attributes)
        else:
            raise Error(f"a composite is a function or a module, not a {type(target).__name__}")
        return target

    return decorate
