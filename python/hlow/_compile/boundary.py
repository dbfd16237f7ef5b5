"""How a segment's arguments and results cross between PyTorch and a program.

Each class adds its side to the graph once, and then converts for every call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from hlow import _core, _fx, _torch
from hlow._compile import layout, nodes, symbols
from hlow._compile.freeze import Frozen


def _apply(graph: _core.Graph, op: str, *args: _core.Arg) -> _core.Arg:
    result = graph.value(op, None)
    graph.node(op, "", [(None, arg) for arg in args], [result], None, _core.NO_DTYPE)
    return _fx.reference(result)


def _permuted(graph: _core.Graph, tensor: _core.Arg, order: layout.Order | None) -> _core.Arg:
    return _apply(graph, "aten.permute.default", tensor, [*order]) if order else tensor


class Arguments:
    """The program takes the tensors and then the numbers, without the weights that it holds."""

    def __init__(self, module: fx.GraphModule, weights: Mapping[int, Frozen]) -> None:
        self._placeholders: list[fx.Node] = module.graph.find_nodes(op="placeholder")
        self._tensors: list[tuple[int, layout.Order | None]] = []  # By position in the call.
        self._numbers: list[int] = []
        # hlow compiles for each value of an integer input. These are passed as tensors instead.
        self._operands: list[int] = []
        operands = symbols.plain_operands(module)
        for index, node in enumerate(self._placeholders):
            if node in operands:
                self._operands.append(index)
            elif not isinstance(nodes.example(node), torch.Tensor):
                self._numbers.append(index)
            elif index not in weights:
                self._tensors.append((index, layout.memory_order(nodes.example(node))))

    def define(
        self, graph: _core.Graph, converter: _fx.Converter, weights: Mapping[int, Frozen]
    ) -> list[_core.Arg]:
        """Gives what stands for each placeholder."""

        def add_input(index: int, value: int) -> _core.Arg:
            graph.input(self._placeholders[index].name, value)
            return _fx.reference(value)

        defined: dict[int, _core.Arg] = {}
        for index, frozen in weights.items():
            value = converter.declare(self._placeholders[index])
            graph.shared_weight(self._placeholders[index].name, value, frozen.owner, frozen.index)
            defined[index] = _fx.reference(value)
        for index, order in self._tensors:
            given = add_input(index, converter.declare(self._placeholders[index], order))
            defined[index] = _permuted(graph, given, order and layout.inverse(order))
        for index in self._operands:
            scalar = graph.value(
                "operand", (_core.KIND_TENSOR, _core.DTYPES["int64"], (), (), 0, 0)
            )
            defined[index] = _apply(graph, "aten.item.default", add_input(index, scalar))
        for index in self._numbers:
            defined[index] = add_input(index, converter.declare(self._placeholders[index]))
        return [defined[index] for index in sorted(defined)]

    def take(self, args: Sequence[Any]) -> tuple[list[torch.Tensor], list[_core.Datum]]:
        """The program's inputs: its tensors, and then its numbers."""
        tensors = [
            args[index].permute(order) if order else args[index] for index, order in self._tensors
        ]
        tensors += [torch.tensor(args[index], device="cpu") for index in self._operands]
        return tensors, [args[index] for index in self._numbers]


class Results:
    """They get the strides and the devices that PyTorch recorded."""

    def __init__(
        self, graph: _core.Graph, module: fx.GraphModule, results: Sequence[_core.Arg]
    ) -> None:
        (output,) = module.graph.find_nodes(op="output")
        self.count = len(results)
        self._orders: list[tuple[int, layout.Order]] = []
        self._devices: list[tuple[int, torch.device]] = []
        self._on_host: list[int] = []
        self._gaps: list[tuple[int, Sequence[int], int]] = []
        for index, example in enumerate(map(nodes.example, output.args[0])):
            order = layout.memory_order(example)
            graph.output(_permuted(graph, results[index], order))
            if order:
                self._orders.append((index, layout.inverse(order)))
            if isinstance(example, torch.Tensor) and example.device.type != "cpu":
                self._devices.append((index, example.device))
            elif isinstance(example, torch.Tensor):
                self._on_host.append(index)
            if layout.has_fixed_gaps(example):
                self._gaps.append((index, example.stride(), example.storage_offset()))

    def wrap(self, data: Sequence[Any], lent: bool = False) -> list[Any]:
        """With `lent`, the tensors are PyTorch's already, and on a GPU."""
        results: list[Any] = [_torch.wrap(*each) if type(each) is tuple else each for each in data]
        for index, order in self._orders:
            layout.permute_in_place(results[index], order)
        for index in self._on_host if lent else ():
            results[index] = results[index].cpu()
        for index, device in self._devices:
            results[index] = results[index].to(device)
        for index, strides, offset in self._gaps:
            results[index] = layout.with_gaps(results[index], strides, offset)
        return results
