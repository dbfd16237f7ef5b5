"""From an operator's name to calls of it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hlow._error import Error
from hlow._pytorch.operators import OpOverload, registered_names
from hlow._pytorch.schemas import schema_of
from hlow.check._samples import QUERIES, SAMPLES, Maker


def overload(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)


def overload_names() -> list[str]:
    names = (name.replace("::", ".") for name in registered_names())
    names = (name if name.count(".") == 2 else f"{name}.default" for name in names)
    return sorted(name for name in names if name.startswith("aten."))


def _function(name: str) -> Callable[..., Any]:
    op: Callable[..., Any] = overload(name)
    if name == "aten.resize_.default":  # hlow does not reshape a caller's tensor.
        return lambda x, size: op(x.clone(), size)
    if name == "aten._embedding_bag.default":
        # The rest is scratch space, whose contents differ between PyTorch's own paths.
        return lambda *args: op(*args)[0]
    if name in QUERIES:  # Of a view, whose strides and offset are not the plain ones.
        return lambda x, *args: op(x.t()[1:], *args)
    return op


def _guess(op: OpOverload, t: Maker) -> tuple[Any, ...]:
    """Arguments for an operator that has no sample, from the types in its schema."""

    def value(argument: Any) -> Any:
        makers: dict[str, Callable[[], Any]] = {
            "Tensor": lambda: t(4, 4),
            "List[Tensor]": lambda: [t(4, 4), t(4, 4)],
            "List[int]": lambda: [1] * (argument.N or 1),
            "int": lambda: 1,
            "number": lambda: 2,
            "float": lambda: 0.5,
            "bool": lambda: False,
        }
        return makers.get(str(argument.type), lambda: None)()

    required = [each for each in schema_of(op).arguments if not each.has_default_value()]
    keywords = {each.name: value(each) for each in required if each.kwarg_only}
    return *(value(each) for each in required if not each.kwarg_only), keywords


@dataclasses.dataclass
class Sample:
    name: str
    dtype: torch.dtype

    def __post_init__(self) -> None:
        self.function = _function(self.name)
        arguments = SAMPLES.get(self.name) or functools.partial(_guess, overload(self.name))
        *args, last = arguments(Maker(self.dtype))
        self.args, self.kwargs = (args, last) if isinstance(last, dict) else ([*args, last], {})

    def is_valid(self) -> bool:
        """Whether eager PyTorch takes it."""
        args, kwargs = copy.deepcopy((self.args, self.kwargs))
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
            self.function(*args, **kwargs)
            return True
        return False

    def __str__(self) -> str:
        return f"{self.name} {str(self.dtype).removeprefix('torch.')}"


def valid_samples(name: str, dtypes: Sequence[torch.dtype] = ()) -> list[Sample]:
    """By default in float32 and int64, as far as eager takes them, or else in complex64."""
    usual = [Sample(name, dtype) for dtype in dtypes or (torch.float32, torch.int64)]
    valid = [sample for sample in usual if sample.is_valid()]
    return valid if valid or dtypes else valid_samples(name, [torch.complex64])


def _overloads(name: str) -> list[str]:
    """For "add.Tensor", that. For "add", its Core ATen overloads, or else all but the out= ones."""
    short = name.replace("::", ".").removeprefix("torch.ops.").removeprefix("aten.")
    packet, _, suffix = short.partition(".")
    found = [each for each in overload_names() if each.startswith(f"aten.{packet}.")]
    found = [each for each in found if suffix in ("", each.rpartition(".")[2])]
    if not found:
        raise Error(f"{name} is not an ATen operator")
    if core := [each for each in found if each in SAMPLES]:
        return core
    if packet.startswith("_"):  # Private operators trust their arguments, and a guess can crash.
        return []
    return [
        each
        for each in found
        if suffix or not any(a.is_out for a in schema_of(overload(each)).arguments)
    ]


def named(name: str, dtypes: Sequence[torch.dtype]) -> list[Sample]:
    """A dtype that was asked for and that eager refuses stays in, to fail as an invalid case."""
    overloads = [each for each in _overloads(name) if valid_samples(each)]
    if not overloads:
        raise Error(f"there is no sample for {name}; give hlow.check its arguments, in Python")
    if dtypes:
        return [Sample(each, dtype) for each in overloads for dtype in dtypes]
    return [sample for each in overloads for sample in valid_samples(each)]


def core(dtypes: Sequence[torch.dtype]) -> list[Sample]:
    return [sample for name in sorted(SAMPLES) for sample in valid_samples(name, dtypes)]
