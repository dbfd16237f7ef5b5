"""Adds the nodes of an FX graph of ATen operators to an hlow graph.

It knows nothing of signatures. The caller defines the placeholders and says what the results are.
A node's meta["val"] is passed on as its recorded type, and may be missing.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import sympy
import torch
from torch import fx

from hlow import _core, _torch
from hlow._error import Error
from hlow._pytorch.operators import HigherOrderOperator, OperatorBase, OpOverload, OpOverloadPacket
from hlow._pytorch.schemas import schema_of
from hlow._pytorch.tensors import is_fake

if TYPE_CHECKING:
    from hlow._core import Arg

_UNTYPED = object()  # In place of meta["val"], where hlow is to infer the type.


def operator_name(target: Any) -> str:
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target)
    return f"{target.__module__}.{target.__name__}"


def element_type(parameter: torch.Argument) -> str:
    """As "Tensor" for Tensor, Tensor? or Tensor[], and "number" for Scalar."""
    return str(parameter.type).rstrip("]").rpartition("[")[2]


def reference(value: int) -> Arg:
    return _core.ARG_VALUE, value


def value_of(arg: Arg) -> int:
    return arg[1] if isinstance(arg, tuple) else _core.NO_VALUE


# ---- Recorded types


@functools.lru_cache(maxsize=1024)
def formula(expression: sympy.Expr) -> str:
    return str(sympy.srepr(expression))


def add_bounds(graph: _core.Graph, ranges: Mapping[sympy.Expr, Any]) -> None:
    """Takes PyTorch's ValueRanges for each symbol or formula."""

    def end(bound: Any, unbounded: int) -> int:
        finite = isinstance(bound, sympy.Integer) and abs(bound) < 2**63
        return int(bound) if finite else unbounded

    for size, bounds in ranges.items():
        if size.is_integer:
            graph.bound(formula(size), end(bounds.lower, -(2**63)), end(bounds.upper, 2**63 - 1))


def _size(size: int | torch.SymInt) -> _core.Size:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_Integer else formula(expression)


def _tensor_type(tensor: torch.Tensor, order: Sequence[int] | None = None) -> _core.Type:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Error("sparse and nested tensors are not supported", "unsupported")
    shape, strides = list(map(_size, tensor.shape)), list(map(_size, tensor.stride()))
    if order:
        shape, strides = [shape[dim] for dim in order], [strides[dim] for dim in order]
    offset = _size(tensor.storage_offset())
    return _core.KIND_TENSOR, _torch.dtype_code(tensor.dtype), shape, strides, offset, 0


def _type(example: Any) -> _core.Type | None:
    if isinstance(example, torch.Tensor):
        return _tensor_type(example)
    if isinstance(example, bool | torch.SymBool):
        return _core.KIND_BOOL, _core.NO_DTYPE, (), (), 0, 0
    if isinstance(example, int | torch.SymInt):
        return _core.KIND_INT, _core.NO_DTYPE, (), (), 0, _size(example)
    if isinstance(example, float | torch.SymFloat):
        return _core.KIND_FLOAT, _core.NO_DTYPE, (), (), 0, 0
    return None


def _unpacked(node: fx.Node, at_least: int = 0) -> Any:
    """The nesting of a result, as far as the getitem nodes that take it apart show it."""
    items = {user.args[1]: user for user in node.users if user.target is operator.getitem}
    indices = [index for index in items if isinstance(index, int)]
    count = max(at_least, max(indices, default=-1) + 1)
    return [_unpacked(items[i]) if i in items else _UNTYPED for i in range(count)] or _UNTYPED


def _result_example(node: fx.Node) -> Any:
    returns = schema_of(node.target).returns if isinstance(node.target, OpOverload) else None
    if returns == []:
        return None
    example = node.meta.get("val")
    if example is None:
        return _unpacked(node, len(returns) if returns and len(returns) > 1 else 0)
    if node.target is torch.ops.higher_order.with_effects:
        return [None, *example[1:]]  # The first result is a token.
    return example


def _leaves(arg: Arg) -> Iterator[Arg]:
    if isinstance(arg, list):
        for item in arg:
            yield from _leaves(item)
    else:
        yield arg


# ---- Nodes


class Converter:
    """Fills `graph`, and keeps the weights' memory alive, so it must outlive `graph.finish()`."""

    def __init__(self, graph: _core.Graph, default_dtype: torch.dtype | None = None) -> None:
        self._graph = graph
        self._default_dtype = _torch.dtype_code(default_dtype) if default_dtype else _core.NO_DTYPE
        self._weights: list[torch.Tensor] = []

    def declare(self, placeholder: fx.Node, order: Sequence[int] | None = None) -> int:
        """A value of the placeholder's type, permuted by `order`, for the caller to define."""
        example = placeholder.meta.get("val")
        recorded = _tensor_type(placeholder.meta["val"], order) if order else _type(example)
        return self._graph.value(placeholder.name, recorded)

    def weight(self, name: str, role: int, value: int, tensor: torch.Tensor) -> None:
        if tensor.is_meta or is_fake(tensor):  # It can be lowered, though not run.
            data: _core.Tensor = _torch.dtype_code(tensor.dtype), 0, tensor.shape, tensor.stride()
        else:
            self._weights.append(_torch.readable(tensor))
            data = _torch.describe(self._weights[-1])
        self._graph.weight(name, role, value, data)

    def convert(self, module: fx.GraphModule, placeholders: Sequence[Arg]) -> list[Arg]:
        """Adds the module's nodes, given what stands for each placeholder. Gives its outputs."""
        known: dict[fx.Node, Any] = dict(
            zip(module.graph.find_nodes(op="placeholder"), placeholders, strict=True)
        )
        for node in module.graph.nodes:
            if node.op == "output":
                return list(_leaves(self._argument(node.args[0], known)))
            if node.op == "get_attr":
                known[node] = self._attribute(node, operator.attrgetter(node.target)(module))
            elif node.op == "call_function":
                known[node] = self._call(node, known)
            elif node.op != "placeholder":
                raise Error(f"node {node.name} is a {node.op}, not an ATen operator", "unsupported")
        return []

    def _attribute(self, node: fx.Node, attribute: Any) -> Any:
        if not isinstance(attribute, torch.Tensor):
            return attribute if isinstance(attribute, fx.GraphModule) else _opaque(attribute)
        value = self._graph.value(node.name, _type(attribute))
        self.weight(str(node.target), _core.ROLE_CONSTANT, value, attribute)
        return reference(value)

    def _call(self, node: fx.Node, known: dict[fx.Node, Any]) -> Any:
        if node.target is operator.getitem:
            whole = self._argument(node.args[0], known)
            if isinstance(whole, list) and isinstance(node.args[1], int):
                return whole[node.args[1]]
        op = operator_name(node.target)
        try:
            args: list[tuple[str | None, Arg]] = [
                (name, self._argument(arg, known))
                for name, arg in [*((None, arg) for arg in node.args), *node.kwargs.items()]
            ]
            result = self._results(node.name, _result_example(node))
        except Error as error:
            if error.op:
                raise
            message = f"unsupported: {error}\n  in {op}, node {node.name}"
            raise Error(message, error.code, op, node.name) from None
        values = [] if result is None else [value_of(leaf) for leaf in _leaves(result)]
        trace = node.meta.get("stack_trace")
        self._graph.node(op, node.name, args, values, trace, self._default_dtype, _module(node))
        return result

    def _results(self, name: str, example: Any) -> Arg:
        if isinstance(example, tuple | list):
            return [self._results(f"{name}_{i}", item) for i, item in enumerate(example)]
        return None if example is None else reference(self._graph.value(name, _type(example)))

    def _block(self, module: fx.GraphModule) -> Arg:
        parameters = [self.declare(node) for node in module.graph.find_nodes(op="placeholder")]
        self._graph.begin_block(parameters)
        results = self.convert(module, [reference(value) for value in parameters])
        return _core.ARG_BLOCK, self._graph.end_block(results)

    def _argument(self, arg: Any, known: dict[fx.Node, Any]) -> Any:
        if isinstance(arg, fx.Node):
            return self._block(known[arg]) if isinstance(known[arg], fx.GraphModule) else known[arg]
        if isinstance(arg, tuple | list):
            return [self._argument(item, known) for item in arg]
        return constant(arg)


def _module(node: fx.Node) -> str | None:
    """The path of the innermost module that was running."""
    stack = node.meta.get("nn_module_stack")
    return next(reversed(stack.values()))[0] if stack else None


def constant(arg: Any) -> Arg:
    if arg is None or isinstance(arg, int | float | complex | str):
        return arg
    if isinstance(arg, torch.dtype):
        return _core.ARG_DTYPE, _torch.dtype_code(arg)
    if isinstance(arg, torch.device):
        return arg.type
    if isinstance(arg, torch.layout | torch.memory_format):
        return str(arg).removeprefix("torch.")
    if isinstance(arg, OperatorBase):
        return operator_name(arg)
    if isinstance(arg, torch.SymInt) and arg.node.expr.is_Integer:
        return int(arg)
    return _opaque(arg)


def _opaque(thing: Any) -> str:
    """No operator takes this string, so the node is refused later, with its line of source."""
    return f"<{type(thing).__name__}>"
