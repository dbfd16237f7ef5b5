"""Runs an FX graph of operators that hlow lowers, on PyTorch's tensors."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from hlow import _core, _fx, _torch
from hlow._compile import explain, layout, nodes, symbols
from hlow._compile.freeze import Snapshots
from hlow._compile.options import Options
from hlow._error import Error


class Refusal(Exception):
    """A rule does not take these nodes' arguments. Nothing has been written."""

    def __init__(self, operators: Mapping[str, str]) -> None:
        self.operators = operators  # By the node's name.


def _permuted(graph: _core.Graph, tensor: _core.Arg, order: layout.Order) -> _core.Arg:
    value = graph.value("permuted", None)
    graph.node("aten.permute.default", "", [(None, tensor), (None, [*order])], [value], None, 0)
    return _fx.reference(value)


class _Program:
    """The graph with some of its inputs, given by position, as weights."""

    def __init__(
        self, module: fx.GraphModule, options: Options, weights: Mapping[int, torch.Tensor]
    ) -> None:
        self._graph = _core.new_graph()
        self._converter = _fx.Converter(self._graph, options.default_dtype)
        self._tensors: list[tuple[int, layout.Order | None]] = []  # Positions in the call.
        self._numbers: list[int] = []
        self._operands: list[int] = []  # Integers that are passed as tensors.

        _fx.add_bounds(self._graph, symbols.ranges(module))
        inputs = self._add_inputs(module, weights)
        (output,) = module.graph.find_nodes(op="output")
        examples = [nodes.example(node) for node in output.args[0]]
        self._count = len(examples)
        self._restore: list[tuple[int, layout.Order]] = []
        for index, result in enumerate(self._converter.convert(module, inputs)):
            if order := layout.memory_order(examples[index]):
                result = _permuted(self._graph, result, order)
                self._restore.append((index, layout.inverse(order)))
            self._graph.output(result)
        self._gaps = [
            (index, each.stride(), each.storage_offset())
            for index, each in enumerate(examples)
            if layout.has_fixed_gaps(each)
        ]
        self._elsewhere = [
            (index, each.device)
            for index, each in enumerate(examples)
            if isinstance(each, torch.Tensor) and each.device.type != "cpu"
        ]
        self._graph.finish()
        del self._converter  # It holds the weights, of which the graph now has its own copy.

        self._program = options.settings.start(self._graph)
        self._seed_lock = threading.Lock() if self._program.is_random() else None
        varies = bool(symbols.ranges(module))
        self._watch = explain.Watch(options.settings.plugin) if varies else None

    def _add_inputs(
        self, module: fx.GraphModule, weights: Mapping[int, torch.Tensor]
    ) -> list[_core.Arg]:
        placeholders = module.graph.find_nodes(op="placeholder")
        operands = symbols.plain_operands(module)
        inputs: dict[int, _core.Arg] = {}
        for index, tensor in weights.items():
            value = self._converter.declare(placeholders[index])
            self._converter.weight(placeholders[index].name, _core.ROLE_PARAMETER, value, tensor)
            inputs[index] = _fx.reference(value)
        for index, node in enumerate(placeholders):
            if node in operands:
                self._operands.append(index)
            elif not isinstance(nodes.example(node), torch.Tensor):
                self._numbers.append(index)
            elif index not in weights:
                self._tensors.append((index, layout.memory_order(nodes.example(node))))
        for index, order in self._tensors:
            inputs[index] = self._add_input(placeholders[index], order)
        for index in self._numbers:
            inputs[index] = self._add_input(placeholders[index], None)
        for index in self._operands:
            inputs[index] = self._add_operand(placeholders[index].name)
        return [inputs[index] for index in range(len(placeholders))]

    def _add_input(self, node: fx.Node, order: layout.Order | None) -> _core.Arg:
        value = self._converter.declare(node, order)
        self._graph.input(node.name, value)
        given = _fx.reference(value)
        return _permuted(self._graph, given, layout.inverse(order)) if order else given

    def _add_operand(self, name: str) -> _core.Arg:
        """hlow compiles for each value of an integer input, but not for a tensor's."""
        scalar = _core.KIND_TENSOR, _core.DTYPES["int64"], (), (), 0, 0
        tensor, number = self._graph.value(name, scalar), self._graph.value(name, None)
        self._graph.input(name, tensor)
        self._graph.node(
            "aten.item.default", "", [(None, _fx.reference(tensor))], [number], None, 0
        )
        return _fx.reference(number)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        data: list[Any] = []
        alive = []
        for index, order in self._tensors:
            alive.append(tensor := _torch.readable(args[index]))
            data.append(_torch.describe(tensor.permute(order) if order else tensor))
        data += [args[index] for index in self._numbers]
        for index in self._operands:
            alive.append(tensor := torch.tensor(args[index], dtype=torch.int64, device="cpu"))
            data.append(_torch.describe(tensor))

        results: list[Any] = [
            _torch.wrap(*each) if type(each) is tuple else each for each in self._run(data)
        ]
        if self._watch:
            self._watch.after_call(data)
        for index, order in self._restore:
            layout.permute_in_place(results[index], order)
        for index, device in self._elsewhere:
            results[index] = results[index].to(device)
        for index, strides, offset in self._gaps:
            results[index] = layout.with_gaps(results[index], strides, offset)
        return results

    def _run(self, data: list[_core.Datum]) -> list[Any]:
        if self._watch:
            self._watch.before_call()
        if self._seed_lock is None:
            return self._program.run(data, self._count)
        with self._seed_lock:
            self._program.seed(_torch.draw_seed())
            return self._program.run(data, self._count)


class Segment:
    """Lowering waits for the first call, which brings the weights to freeze."""

    def __init__(self, module: fx.GraphModule, options: Options) -> None:
        self._module = module
        self._programs = Snapshots(
            options.weights, lambda frozen: _Program(module, options, frozen)
        )

    def __call__(self, *args: Any) -> list[Any]:
        try:
            return self._programs.for_call(args)(args)
        except Error as error:
            if error.code == "unsupported" and (operators := self._blamed(error)):
                raise Refusal(operators) from error
            raise

    def _blamed(self, error: Error) -> dict[str, str]:
        return {
            nodes.producer(node).name: nodes.operator_of(call)
            for node in self._module.graph.nodes
            for call in nodes.calls_in(self._module, node)
            if call.op == "call_function"
            and (call.name, _fx.operator_name(call.target)) == (error.node, error.op)
        }
