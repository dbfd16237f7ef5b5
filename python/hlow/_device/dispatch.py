"""Records a call to any operator that the library lowers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree

from hlow import _torch
from hlow._device import calls, fallback, numbers, randomness, sizes, trace, windows
from hlow._device.arguments import SYMBOLIC, Arguments, Elsewhere, Signature
from hlow._device.calls import Call
from hlow._device.programs import Node
from hlow._device.sizes import Type
from hlow._device.tensor import alias, download, is_ours, settle, value_of, wrap, wrap_view
from hlow._device.trace import Trace, current
from hlow._device.values import Recipe
from hlow._error import Error

Handler = Callable[[Sequence[Any], dict[str, Any]], Any]

_MOST_KEPT = 4096  # Calls of one operator.
# From the search for the user's line back to the kernel. Autograd's threads have no more.
_OWN_FRAMES = 5
_BY_VALUE: Any = object()  # In place of a Call whose types depend on its scalars.


class Operator:
    def __init__(self, op: OpOverload) -> None:
        self._op = op
        self._signature = Signature(op)
        # A composite may give a view for one number and a copy for another, as dropout does.
        self._lifts = not self._signature.is_composite
        self._calls: dict[tuple[Any, ...], Call] = {}
        schema = op._schema
        self._written = [
            (position, each.name)
            for position, each in enumerate(schema.arguments)
            if each.alias_info and each.alias_info.is_write
        ]
        self._returns_written = bool(self._written) and all(
            each.alias_info for each in schema.returns
        )
        self._outs = [each.name for each in schema.arguments if each.is_out]
        self._returns_list = [isinstance(each.type, torch.ListType) for each in schema.returns]
        self._returns_one = self._returns_list == [False]
        self._is_window = str(op) in windows.OPERATORS
        self._may_return_self = schema.name in ("aten::to", "aten::type_as")

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with trace.lock:
            try:
                arguments = Arguments(self._signature, args, kwargs, self._lifts)
            except Elsewhere:
                return fallback.across_devices(self._op, args, kwargs)
            call = self._calls.get(arguments.key)
            if call is _BY_VALUE:
                arguments = Arguments(self._signature, args, kwargs, False)
                call = self._calls.get(arguments.key)
            if call is None:
                return self._call_anew(arguments, args, kwargs)
            return self._record(call, arguments, args, kwargs)

    # ---- Recording

    def _add(self, into: Trace, step: Node, is_random: bool, arguments: Arguments) -> int:
        into.begin(step, _OWN_FRAMES)
        if is_random:
            randomness.restart(into, arguments.generator)
        return into.add(step, arguments.operands, arguments.scalars)

    def _record(
        self, call: Call, arguments: Arguments, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if call.is_view:
            return self._nested(self._views(call, arguments, args))
        if arguments.has_host_tensors and any(arguments.given[i].is_cpu for i in call.writes):
            raise Error(f"{self._op} cannot write the device's result to a tensor on the CPU")
        into = current()
        first = self._add(into, call.node, call.random, arguments)
        for written in call.writes:
            into.write(arguments.operands[written])  # type: ignore[arg-type]
        if self._returns_written:
            return self._destinations(args, kwargs)
        if self._returns_one and not call.symbols and (result := call.results[0]):
            return wrap(into.result(result.type, first))
        return self._nested([value and wrap(value) for value in _results(call, first)])

    def _views(self, call: Call, arguments: Arguments, args: Sequence[Any]) -> list[Tensor]:
        recipe = Recipe(call.node, arguments.operands, arguments.scalars)
        views = []
        for index, result in enumerate(call.results):
            assert result and result.alias_of is not None
            base = arguments.given[result.alias_of]
            value: Any = arguments.operands[result.alias_of]
            if self._is_window:
                recipe = windows.recipe_for(value, result.type, args) or recipe
            view = value.view(result.type, recipe, index, result.follows_strides)
            views.append(base if self._may_return_self else wrap_view(view, base))
        return views

    def _nested(self, results: Sequence[Any]) -> Any:
        """The results, grouped as the schema has them."""
        if self._returns_one:
            return results[0]
        if True not in self._returns_list:
            return tuple(results) or None
        at = self._returns_list.index(True)
        end = len(results) - (len(self._returns_list) - at - 1)
        nested = (*results[:at], results[at:end], *results[end:])
        return nested if len(nested) > 1 else nested[0]

    def _destinations(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """What an operator that writes to its arguments returns."""
        written = [args[at] if at < len(args) else kwargs.get(name) for at, name in self._written]
        count = len(self._returns_list)
        return written[0] if count == 1 else tuple(written[:count]) or None

    # ---- A call of a kind not seen before

    def _infer(self, arguments: Arguments) -> Call | None:
        """_BY_VALUE if the scalars decide the types."""
        step, operands = arguments.node(), arguments.operands
        call = calls.infer(step, operands, arguments.scalars)
        if not call or not arguments.scalars:
            return call
        try:
            general = calls.infer(step, operands, [*map(type, arguments.scalars)])
        except Error:
            general = None
        return general if general and general.results == call.results else _BY_VALUE

    def _keep(self, arguments: Arguments, call: Call) -> None:
        if len(self._calls) >= _MOST_KEPT:
            self._calls.clear()
        if not arguments.is_symbolic():
            self._calls[arguments.key] = call

    def _call_anew(self, arguments: Arguments, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            call = self._infer(arguments)
            if call is _BY_VALUE:
                self._keep(arguments, call)
                arguments = Arguments(self._signature, args, kwargs, False)
                call = self._infer(arguments)
        except Error as error:
            if error.code != "unsupported":
                raise
            if not arguments.is_symbolic():
                return fallback.run(self._op, args, kwargs, error)
            args, kwargs = _pytree.tree_map(_with_known_sizes, (args, kwargs))
            current().forbid_padding()
            return self.call(args, kwargs)
        if call and True not in self._returns_list and len(call.results) < len(self._returns_list):
            return fallback.run(self._op, args, kwargs)  # The rule omits what only autograd needs.
        if self._outs and (not call or self._resizes(call, kwargs)):
            return self._into_resized(args, kwargs)
        if call:
            if not call.symbols:
                self._keep(arguments, call)
            return self._record(call, arguments, args, kwargs)
        if self._signature.is_composite:
            return self._op.decompose(*args, **kwargs)
        results = self._run_now(arguments)
        return self._destinations(args, kwargs) if self._returns_written else self._nested(results)

    def _run_now(self, arguments: Arguments) -> list[Any]:
        """For results that are Python numbers, or whose types only running can tell."""
        returns = self._op._schema.returns
        is_random = torch.Tag.nondeterministic_seeded in self._op.tags
        first = self._add(current(), arguments.node().giving(len(returns)), is_random, arguments)
        values = [current().result(sizes.UNKNOWN, first + i) for i in range(len(returns))]
        current().run()
        results: list[Any] = []
        for value, returned in zip(values, returns, strict=True):
            dtype, shape = current().buffer_of(value).type()
            value.type = Type.dense(_torch.dtype_of(dtype), shape)
            tensor = wrap(value)
            results.append(tensor if "Tensor" in str(returned.type) else download(tensor).item())
        return results

    def _resizes(self, call: Call, kwargs: dict[str, Any]) -> bool:
        outs = _pytree.tree_leaves([kwargs[name] for name in self._outs])
        pairs = zip(call.results, outs, strict=False)
        return any(
            result and result.type.shape != value_of(out).type.shape for result, out in pairs
        )

    def _into_resized(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """An `out` of the wrong shape gets new storage."""
        outs = {name: kwargs[name] for name in self._outs}
        fresh = _pytree.tree_map(lambda out: out.new_empty(0), outs)
        arguments = Arguments(self._signature, args, kwargs | fresh, False)
        if call := self._infer(arguments):
            values = _results(call, self._add(current(), call.node, call.random, arguments))
        else:
            values = [value_of(each) for each in self._run_now(arguments)]
        for out, value in zip(_pytree.tree_leaves(outs), values, strict=True):
            alias(out, wrap(value))
        return self._destinations(args, kwargs)


@functools.cache
def recorded(op: OpOverload) -> Handler:
    return Operator(op).call


def _results(call: Call, first: int) -> list[Any]:
    """The values that the latest step made. None stays None."""
    values: list[Any] = [
        result and current().result(result.type, id)
        for id, result in enumerate(call.results, first)
    ]
    for symbol, index, dim in call.symbols:
        current().define(symbol, values[index], dim)
    return values


def _with_known_sizes(arg: Any) -> Any:
    if isinstance(arg, SYMBOLIC):
        return trace.evaluate(numbers.from_torch(arg))
    if is_ours(arg):
        settle(arg)
    return arg
