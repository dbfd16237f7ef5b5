"""Records a call to any operator that the library lowers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

from hlow import _torch
from hlow._device import calls, fallback, numbers, randomness, sizes
from hlow._device.calls import Call, Operand
from hlow._device.programs import OPERAND, Node, node
from hlow._device.sizes import Formula, Operation, Type
from hlow._device.tensor import DEVICE, Tensor, download, rebind, upload, wrap, wrap_view
from hlow._device.trace import current
from hlow._device.values import Recipe, Value
from hlow._error import Error

_MOST_KEPT = 4096  # Calls of one operator.
_DEEPEST = 32  # Views of views.
_INT64 = range(-(2**63), 2**63)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PLAIN = frozenset(
    (type(None), bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)
)
_BY_VALUE: Any = object()  # In place of a Call whose types depend on its scalars.


class _Elsewhere(Exception):
    """Some argument names another device, or is a tensor there."""


def _may_vary(argument: torch.Argument) -> bool:
    """Whether a Python number here is data, as a rate is, and not structure, as a dimension is."""
    kind = str(argument.type).removeprefix("Optional[").removeprefix("List[").rstrip("]")
    return kind in ("Tensor", "number", "float")


def _template(described: Iterable[Any]) -> Iterable[Any]:
    for item in described:
        if type(item) is tuple:
            yield tuple(_template(item))
        else:
            yield OPERAND if isinstance(item, Type | Formula | Operation) else item


class Arguments:
    """A call's arguments, taken apart. `key` has all that its results' types can depend on."""

    __slots__ = ("key", "operands", "scalars", "seed", "tensors")

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.tensors: list[Any] = []  # One for each operand.
        self.scalars: list[int | float] = []
        self.seed: int | None = None
        self.key: tuple[Any, ...] = ()

    def describe(self, op: Operator, args: Iterable[Any], may_vary: Iterable[bool]) -> list[Any]:
        described = []
        for arg, varies in zip(args, may_vary, strict=False):
            kind = type(arg)
            if kind is Tensor:
                self.operands.append(arg._value)
                self.tensors.append(arg)
                arg = arg._value.type
            elif varies and (kind is float or (kind is int and arg in _INT64)):
                self.scalars.append(arg)
                arg = kind
            elif kind not in _PLAIN:
                arg = self._describe_other(op, arg, varies)
            described.append(arg)
        return described

    def _describe_other(self, op: Operator, arg: Any, varies: bool) -> Any:
        if isinstance(arg, list | tuple):
            return tuple(self.describe(op, arg, [varies] * len(arg)))
        if isinstance(arg, torch.device):
            if arg.type != DEVICE.type:
                raise _Elsewhere
            return None
        if isinstance(arg, torch._C.Generator):
            self.seed = randomness.seed_from(arg)
            return None
        if isinstance(arg, torch.Tensor):
            operand: Any = arg._value if isinstance(arg, Tensor) else op.from_host(arg)
        elif isinstance(arg, _SYMBOLIC):
            operand = numbers.from_torch(arg)
            if not isinstance(operand, Formula | Operation):
                return operand
        else:
            return arg
        self.operands.append(operand)
        self.tensors.append(arg)
        return operand.type if isinstance(operand, Value) else operand

    def is_symbolic(self) -> bool:
        return any(not isinstance(each, Value) or each.type.symbols for each in self.operands)


class Operator:
    def __init__(self, op: OpOverload) -> None:
        self.op = op
        schema = op._schema
        self._name = str(op)
        self._calls: dict[tuple[Any, ...], Call] = {}
        self._is_composite = fallback.is_composite(op)
        # A composite may give a view for one value and a copy for another, as dropout does.
        self._may_vary = {
            each.name: _may_vary(each) and not self._is_composite for each in schema.arguments
        }
        self._may_vary_in_order = tuple(self._may_vary.values())
        self._written = [
            (position, each.name)
            for position, each in enumerate(schema.arguments)
            if each.alias_info and each.alias_info.is_write
        ]
        self._outs = [each.name for each in schema.arguments if each.is_out]
        self._returns_list = [isinstance(each.type, torch.ListType) for each in schema.returns]
        self._returns_one = self._returns_list == [False]

    def from_host(self, tensor: torch.Tensor) -> Value:
        """As on a GPU, numbers, indices and lengths may come from the CPU."""
        is_index = not tensor.is_floating_point() and torch.Tag.pointwise not in self.op.tags
        if self._is_composite or not tensor.is_cpu or (tensor.dim() and not is_index):
            raise _Elsewhere
        return upload(tensor)

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with current.lock:
            try:
                arguments = self._take_apart(args, kwargs, by_value=False)
            except _Elsewhere:
                return fallback.across_devices(self.op, args, kwargs)
            call = self._calls.get(arguments.key)
            if call is _BY_VALUE:
                arguments = self._take_apart(args, kwargs, by_value=True)
                call = self._calls.get(arguments.key)
            if call is None:
                return self._call_anew(arguments, args, kwargs)
            return self._shaped(self._record(call, arguments), args, kwargs)

    def _take_apart(self, args: Sequence[Any], kwargs: dict[str, Any], by_value: bool) -> Arguments:
        arguments = Arguments()
        never = (False,) * len(self._may_vary) if by_value else None
        items = arguments.describe(self, args, never or self._may_vary_in_order)
        if kwargs:
            items += arguments.describe(
                self, kwargs.values(), never or map(self._may_vary.__getitem__, kwargs)
            )
        # In Python 1 equals 1.0 and True.
        exactly = repr([*_template(items)]) if by_value else None
        arguments.key = (torch.get_default_dtype(), tuple(kwargs), exactly, *items)
        return arguments

    # ---- Recording

    def _begin(self, step: Node, is_random: bool, arguments: Arguments) -> int:
        current.begin(step)
        if is_random:
            randomness.restart(arguments.seed)
        return current.add(step, arguments.operands, arguments.scalars)

    def _record(self, call: Call, arguments: Arguments) -> list[Any]:
        operands, tensors = arguments.operands, arguments.tensors
        if call.is_view:
            recipe = Recipe(call.node, operands, arguments.scalars)
            return [self._view(each, i, recipe, tensors) for i, each in enumerate(call.results)]
        if any(not isinstance(tensors[each], Tensor) for each in call.writes):
            raise Error(f"{self._name} cannot write the device's result to a tensor on the CPU")
        first = self._begin(call.node, call.random, arguments)
        for written in call.writes:
            current.write(operands[written])  # type: ignore[arg-type]
        if self._written:
            return []
        results = [
            wrap(current.result(result.type, id)) if result else None
            for id, result in enumerate(call.results, first)
        ]
        for symbol, index, dim in call.symbols:
            current.define(symbol, results[index]._value, dim)  # type: ignore[union-attr]
        return results

    def _view(self, result: Any, index: int, recipe: Recipe, tensors: list[Any]) -> Tensor:
        base = tensors[result.alias_of]
        parent = base._value
        if self._is_composite and result.type is parent.type and parent.follows_strides:
            if self._name.split(".")[1] in ("contiguous", "to", "type_as", "dropout", "flatten"):
                return base  # type: ignore[no-any-return]
        view = Value(result.type)
        view.base, view.recipe, view.index, view.depth = parent, recipe, index, parent.depth + 1
        view.follows_strides = parent.follows_strides and result.follows_strides
        if view.depth > _DEEPEST:
            shorten(view)
        return wrap_view(view, base)

    def _shaped(self, results: list[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The results, nested as the schema has them."""
        if self._written:
            results = [
                args[at] if at < len(args) else kwargs.get(name) for at, name in self._written
            ]
            results = results[: len(self._returns_list)]
        if self._returns_one:
            return results[0]
        if True not in self._returns_list or self._written:
            return tuple(results) or None
        at = self._returns_list.index(True)
        end = len(results) - (len(self._returns_list) - at - 1)
        nested = (*results[:at], results[at:end], *results[end:])
        return nested if len(nested) > 1 else nested[0]

    # ---- A call of a kind not seen before

    def _node(self, arguments: Arguments) -> Node:
        default_dtype, names, _, *items = arguments.key
        code = _torch.dtype_code(default_dtype)
        return node(self._name, *_template(items), names=names, default_dtype=code, results=0)

    def _infer(self, arguments: Arguments) -> Call | None:
        """_BY_VALUE if the scalars decide the types."""
        step, operands = self._node(arguments), arguments.operands
        call = calls.infer(step, operands, arguments.scalars)
        if not call or not arguments.scalars:
            return call
        try:
            general = calls.infer(step, operands, [*map(type, arguments.scalars)])
        except Error:
            return _BY_VALUE  # type: ignore[no-any-return]
        return general if general and general.results == call.results else _BY_VALUE

    def _call_anew(self, arguments: Arguments, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if len(self._calls) >= _MOST_KEPT:
            self._calls.clear()
        try:
            call = self._infer(arguments)
            if call is _BY_VALUE:
                self._keep(arguments, call)
                arguments = self._take_apart(args, kwargs, by_value=True)
                call = self._infer(arguments)
        except Error as error:
            if error.code != "unsupported":
                raise
            if not arguments.is_symbolic():
                return fallback.run(self.op, args, kwargs, error)
            current.forbid_padding()
            return self(*torch.utils._pytree.tree_map(_with_known_sizes, (args, kwargs)))
        if self._outs and (not call or self._resizes(call, kwargs)):
            return self._into_resized(args, kwargs)
        if call:
            if not call.symbols:
                self._keep(arguments, call)
            return self._shaped(self._record(call, arguments), args, kwargs)
        if self._is_composite:
            return self.op.decompose(*args, **kwargs)
        return self._shaped(self._run_now(arguments), args, kwargs)

    def _keep(self, arguments: Arguments, call: Call) -> None:
        if not arguments.is_symbolic():
            self._calls[arguments.key] = call

    def _run_now(self, arguments: Arguments) -> list[Any]:
        """For results that are Python numbers, or whose types only running can tell."""
        returns = self.op._schema.returns
        step = self._node(arguments).giving(len(returns))
        first = self._begin(step, torch.Tag.nondeterministic_seeded in self.op.tags, arguments)
        for operand, tensor in zip(arguments.operands, arguments.tensors, strict=True):
            if self._written and isinstance(operand, Value) and isinstance(tensor, Tensor):
                current.write(operand)
        values = [current.result(sizes.UNKNOWN, first + i) for i in range(len(returns))]
        current.run()
        results: list[Any] = []
        for value, returned in zip(values, returns, strict=True):
            dtype, shape = current.buffer_of(value).type()
            value.type = Type.dense(_torch.dtype_of(dtype), shape)
            tensor = wrap(value)
            results.append(tensor if "Tensor" in str(returned.type) else download(tensor).item())
        return results

    def _resizes(self, call: Call, kwargs: dict[str, Any]) -> bool:
        outs = torch.utils._pytree.tree_leaves([kwargs[name] for name in self._outs])
        pairs = zip(call.results, outs, strict=False)
        return any(result.type.shape != out._value.type.shape for result, out in pairs)  # type: ignore[union-attr]

    def _into_resized(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """An `out` of the wrong shape gets new storage."""
        outs = [kwargs[name] for name in self._outs]
        fresh = {name: out.new_empty(0) for name, out in zip(self._outs, outs, strict=True)}
        arguments = self._take_apart(args, kwargs | fresh, by_value=True)
        if call := self._infer(arguments):
            first = self._begin(call.node, call.random, arguments)
            values = [current.result(each.type, id) for id, each in enumerate(call.results, first)]  # type: ignore[union-attr]
            for symbol, index, dim in call.symbols:
                current.define(symbol, values[index], dim)
        else:
            values = [each._value for each in self._run_now(arguments)]
        for out, value in zip(outs, values, strict=True):
            rebind(out, value)
        return self._shaped([], args, kwargs)


def _with_known_sizes(arg: Any) -> Any:
    if isinstance(arg, _SYMBOLIC):
        return current.evaluate(numbers.from_torch(arg))
    if isinstance(arg, Tensor) and arg._value.type.symbols:
        arg._value.type = current.concrete(arg._value.type)
        rebind(arg, arg._value)
    return arg


def shorten(view: Value) -> None:
    """Makes it a view of its root, so that a loop such as x = x[1:] builds no endless chain."""
    root, type = view.root(), view.type
    if view.follows_strides and type.dtype == root.type.dtype and not type.flips + type.symbols:
        step = node("aten.as_strided.default", OPERAND, type.shape, type.strides, type.offset)
        view.base, view.recipe, view.index, view.depth = root, Recipe(step, [root], ()), 0, 1
