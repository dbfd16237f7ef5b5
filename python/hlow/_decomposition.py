"""Traces a user's decomposition for one call of its operator, when the library asks for that."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from hlow import _core, _export, _torch
from hlow._error import Error
from hlow._pytorch.operators import parse_schema

if TYPE_CHECKING:
    from hlow._core import Arg, Type

_MOST_KEPT = 256


class _Traced(NamedTuple):
    graph: _core.Graph
    # The tensors that the function closed over, each with a copy of what the graph holds.
    constants: list[tuple[torch.Tensor, torch.Tensor]]

    def is_current(self) -> bool:
        return all(torch.equal(now, then) for now, then in self.constants)


class Decomposition:
    def __init__(self, schema: str, function: Callable[..., Any]) -> None:
        try:
            self._parameters = parse_schema(schema).arguments
        except RuntimeError as error:
            raise Error(f"{schema!r} is not a schema: {error}") from None
        self._function = function
        self._graphs: dict[str, _Traced] = {}

    def __call__(self, args: list[Arg], operands: list[Type]) -> _core.Graph | str:
        """The graph, or why there is none. Layers that are alike share one."""
        key = repr((args, operands, torch.get_default_dtype()))
        known = self._graphs.get(key)
        if known and not known.constants:
            return known.graph
        try:
            # A new thread is outside whatever modes the program's caller is in, such as autocast.
            with ThreadPoolExecutor(1) as thread:
                if known and thread.submit(known.is_current).result():
                    return known.graph
                traced = thread.submit(self._trace, args, operands).result()
        except Exception as error:
            return "".join(traceback.format_exception_only(error)).strip()
        if len(self._graphs) == _MOST_KEPT:
            self._graphs.clear()
        self._graphs[key] = traced
        return traced.graph

    def _call(self, args: list[Arg], operands: list[Type], tensors: Sequence[torch.Tensor]) -> Any:
        sizes = {
            size: tensor.shape[d]
            for operand, tensor in zip(operands, tensors, strict=True)
            for d, size in enumerate(operand[2])
            if isinstance(size, str)
        }

        def convert(arg: Arg) -> Any:
            if isinstance(arg, list):
                return [convert(item) for item in arg]
            if not isinstance(arg, tuple):
                return arg
            if arg[0] == _core.ARG_DTYPE:
                return _torch.dtype_of(arg[1])
            kind, *_, number = operands[arg[1]]
            if kind == _core.KIND_TENSOR:
                return tensors[arg[1]]
            return sizes[number] if number in sizes else tensors[arg[1]].item()

        given = list(zip(self._parameters, map(convert, args), strict=True))
        return self._function(
            *(value for parameter, value in given if not parameter.kwarg_only),
            **{parameter.name: value for parameter, value in given if parameter.kwarg_only},
        )

    def _trace(self, args: list[Arg], operands: list[Type]) -> _Traced:
        # Export refuses a function that holds only for some sizes of a named Dim.
        shapes = [operand[2] for operand in operands]
        varying = sorted({size for shape in shapes for size in shape if isinstance(size, str)})
        dims: dict[Any, Any] = {s: torch.export.Dim(f"size{i}") for i, s in enumerate(varying)}
        examples = [
            torch.empty(
                [n if isinstance(n, int) else 11 + varying.index(n) for n in shape],
                dtype=_torch.dtype_of(dtype),
            )
            for _, dtype, shape, *_ in operands
        ]
        dynamic = [{d: dims[n] for d, n in enumerate(shape) if n in dims} for shape in shapes]
        program = _export.trace(
            lambda tensors: self._call(args, operands, tensors), (examples,), None, (dynamic,)
        )
        program.example_inputs = None
        constants = [x for x in program.constants.values() if torch.is_tensor(x) and x.is_cpu]
        graph = _export.to_graph(program, torch.get_default_dtype())
        return _Traced(graph, [(each, each.detach().clone()) for each in constants])
