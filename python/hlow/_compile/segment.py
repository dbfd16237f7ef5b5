"""Runs an FX graph of operators that hlow lowers, on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx

from hlow import _core, _custom, _dlpack, _fx, _torch
from hlow._compile import nodes, symbols
from hlow._compile.boundary import Arguments, Results
from hlow._compile.freeze import Frozen, Snapshots
from hlow._compile.options import Options
from hlow._error import Error
from hlow._runner import Runner


class Refusal(Exception):
    """A rule does not take these nodes' arguments. Nothing has been written."""

    def __init__(self, operators: Mapping[str, str]) -> None:
        self.operators = operators  # By the node's name.


class _Program:
    """The graph with some of its inputs, given by position, as weights."""

    def __init__(
        self, module: fx.GraphModule, options: Options, weights: Mapping[int, Frozen]
    ) -> None:
        graph = _custom.new_graph()
        converter = _fx.Converter(graph, options.default_dtype)
        _fx.add_bounds(graph, symbols.ranges(module))
        self._arguments = Arguments(module, weights)
        inputs = self._arguments.define(graph, converter, weights)
        self._results = Results(graph, module, converter.convert(module, inputs))
        graph.finish()
        self._runner = Runner(options.settings.place(graph), options.settings)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        tensors, numbers = self._arguments.take(args)
        runner, count = self._runner, self._results.count
        shared = {
            i: x for i, x in enumerate(tensors) if not x.is_cpu and runner.shares_memory_with(x)
        }
        alive = {i: _torch.readable(x) for i, x in enumerate(tensors) if i not in shared}
        data: list[_core.Datum] = [
            _torch.describe(alive[i]) if i in alive else None for i in range(len(tensors))
        ]
        if not shared:
            return self._results.wrap(runner.run(data + numbers, count))
        for index, buffer in zip(
            shared, _dlpack.borrow(runner.engine, [*shared.values()]), strict=True
        ):
            data[index] = buffer
        device = next(iter(shared.values())).device
        return self._results.wrap(
            _dlpack.lend(runner.engine, runner.launch(data + numbers, count), device), lent=True
        )


class Segment:
    """Lowering waits for the first call, which brings the weights to freeze."""

    def __init__(self, module: fx.GraphModule, options: Options) -> None:
        self._module = module
        self._writes = [node for node in module.graph.nodes if nodes.is_write(node)]
        placeholders = module.graph.find_nodes(op="placeholder")
        written = [placeholders.index(node.args[0]) for node in self._writes]
        self._programs = Snapshots(
            options.weights, written, lambda frozen: _Program(module, options, frozen)
        )

    def __call__(self, *args: Any) -> list[Any]:
        try:
            return self._programs.for_call(args)(args)
        except Error as error:
            if error.code == "unsupported" and (operators := self._blamed(error)):
                raise Refusal(operators) from error
            if error.code == "unsupported" and self._writes:  # As when two inputs overlap.
                raise Refusal({node.name: "" for node in self._writes}) from error
            raise
        except ValueError as error:  # An integer that varies is passed as an int64.
            given = zip(self._module.graph.find_nodes(op="placeholder"), args, strict=True)
            wide = [node for node, arg in given if type(arg) is int and arg >= 2**63]
            if users := {user.name: nodes.operator_of(user) for n in wide for user in n.users}:
                raise Refusal(users) from error
            raise

    def _blamed(self, error: Error) -> dict[str, str]:
        return {
            nodes.producer(node).name: nodes.operator_of(call)
            for node in self._module.graph.nodes
            for call in nodes.calls_in(self._module, node)
            if call.op == "call_function"
            and (call.name, _fx.operator_name(call.target)) == (error.node, error.op)
        }
