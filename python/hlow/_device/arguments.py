"""Takes a call's arguments apart: into what decides its types, its operands, and its scalars."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from hlow import _fx, _torch
from hlow._device import fallback, numbers
from hlow._device.calls import Operand
from hlow._device.native import backend
from hlow._device.sizes import Formula, Operation, Type
from hlow._device.steps import OPERAND, Node, node
from hlow._device.tensor import DEVICE, check_index, is_ours, upload, value_of
from hlow._device.values import Value

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_INT64 = range(-(2**63), 2**63)
_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_ONLY_INT = frozenset((int,))
_NUMBERS = frozenset((bool, int, float, complex))
_PLAIN = _NUMBERS | {type(None), str, torch.dtype, torch.layout, torch.memory_format}


class Elsewhere(Exception):
    """Some argument names another device, or is a tensor there."""


class _Constant(NamedTuple):
    value: complex
    text: str  # In Python 1 equals 1.0 and True, and 0.0 equals -0.0.


def _constant(value: complex) -> _Constant:
    """A tuple finds a NaN equal only to the very same object."""
    text = repr(value)
    return _Constant(math.nan if text == "nan" else value, text)


class Signature:
    """What an operator's schema says about its arguments."""

    def __init__(self, op: OpOverload) -> None:
        self.name = str(op)
        self.is_composite = fallback.is_composite(op)
        # As on a GPU, indices and lengths may come from the CPU.
        self.takes_host_indices = torch.Tag.pointwise not in op.tags
        # A number there is data, as a rate is, and not structure, as a dimension is.
        self.is_data = {
            each.name: _fx.element_type(each) in ("Tensor", "number", "float")
            for each in op._schema.arguments
        }
        self.is_data_in_order = tuple(self.is_data.values())
        # By position. PyTorch leaves an argument out when it happens to have its default.
        self.integer_defaults = {
            position: each.default_value
            for position, each in enumerate(op._schema.arguments)
            if type(each.default_value) is int
            and not each.kwarg_only
            and each.real_type.kind() in ("IntType", "SymIntType")
        }


def _template(described: Iterable[Any]) -> Iterator[Any]:
    for item in described:
        if type(item) is tuple:
            yield tuple(_template(item))
        elif isinstance(item, _Constant):
            yield item.value
        else:
            yield OPERAND if isinstance(item, Type | Formula | Operation) else item


class Arguments:
    """The numbers that are data become scalars, and `key` has only their types.

    `constants` has a byte for each of those numbers, which is 1 if it is to stay in the key.
    """

    generator: torch.Generator | None = None
    has_host_tensors = False

    def __init__(
        self,
        signature: Signature,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        constants: bytes = b"",
    ) -> None:
        self._signature = signature
        self.constants = constants
        self.numbers: list[int | float] = []
        self.operands: list[Operand] = []
        self.given: list[Any] = []  # What each operand came as.
        self.scalars: list[int | float] = []
        key: list[Any] = [torch.get_default_dtype(), ()]
        self._describe(args, signature.is_data_in_order, key)
        if kwargs:
            key[1] = tuple(kwargs)
            self._describe(kwargs.values(), map(signature.is_data.__getitem__, kwargs), key)
        self.key = tuple(key)

    def _describe(self, args: Iterable[Any], is_data: Iterable[bool], described: list[Any]) -> None:
        for arg, data in zip(args, is_data):  # noqa: B905, as the keyword is slow.
            kind = type(arg)
            if kind in _TENSORS and (value := backend.value(arg)):
                self.operands.append(value)
                self.given.append(arg)
                arg = value.type
            elif kind is list and not data and _ONLY_INT.issuperset(map(type, arg)):
                arg = tuple(arg)
            elif kind not in _PLAIN:
                arg = self._describe_other(arg, data)
            elif data and (kind is float or (kind is int and arg in _INT64)):
                arg = self._describe_number(arg)
            elif data and kind in _NUMBERS:
                arg = _constant(arg)
            described.append(arg)

    def _describe_number(self, number: int | float) -> Any:
        self.numbers.append(number)
        if self.constants and self.constants[len(self.numbers) - 1]:
            return _constant(number)
        self.scalars.append(number)
        return type(number)

    def _describe_other(self, arg: Any, is_data: bool) -> Any:
        if isinstance(arg, list | tuple):
            items: list[Any] = []
            self._describe(arg, [is_data] * len(arg), items)
            return tuple(items)
        if isinstance(arg, torch.device):
            if arg.type != DEVICE.type:
                raise Elsewhere
            check_index(arg.index)
            return None
        if isinstance(arg, torch._C.Generator):
            self.generator = arg
            return None
        if isinstance(arg, torch.Tensor):
            operand: Any = value_of(arg) if is_ours(arg) else self._from_host(arg)
        elif isinstance(arg, SYMBOLIC):
            operand = numbers.from_torch(arg)
            if not isinstance(operand, Formula | Operation):
                return _constant(operand)
        else:
            return arg
        self.operands.append(operand)
        self.given.append(arg)
        return operand.type if isinstance(operand, Value) else operand

    def _from_host(self, tensor: torch.Tensor) -> Value:
        is_index = self._signature.takes_host_indices and not tensor.is_floating_point()
        if self._signature.is_composite or not tensor.is_cpu or (tensor.dim() and not is_index):
            raise Elsewhere
        self.has_host_tensors = True
        return upload(tensor)

    def is_symbolic(self) -> bool:
        return any(not isinstance(each, Value) or each.type.symbols for each in self.operands)

    def node(self) -> Node:
        """It declares no results."""
        default_dtype, names, *items = self.key
        defaults = self._signature.integer_defaults
        while (position := len(items) - len(names)) in defaults:
            items.insert(position, defaults[position])
        code = _torch.dtype_code(default_dtype)
        return node(
            self._signature.name, *_template(items), names=names, default_dtype=code, results=0
        )
