"""Finds the first node that diverges.

The case is wrapped so that it returns what every call of PyTorch's gave. That runs in eager and in
hlow like any other case, and the two lists of calls are lined up, as the code may have branched.
"""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

from hlow._pytorch import pytree
from hlow.check import _device, _origin
from hlow.check._case import Call, Case, Graph, Outcome, users_name
from hlow.check._judge import Tolerance, judge_value
from hlow.check._oracle import Oracle
from hlow.check._report import Origin


class _Recorder(TorchFunctionMode):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self._fn = call.held("fn")
        self._paths = {id(module): users_name(path) for path, module in call.named_modules()}
        self.origins: list[Origin] = []
        self.values: list[Tensor] = []

    def _origin(self, name: str) -> Origin:
        node = self._fn.node if isinstance(self._fn, Graph) else None
        return _origin.of_node(node) if node else _origin.here(name, self._paths)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_dynamo_compiling():  # torch.cond traces its branches.
            return result
        name = resolve_name(func) or getattr(func, "__name__", str(func))
        # A call that returns nothing may have written to its arguments.
        writes = result is None and not name.endswith("__get__")
        for value in pytree.tree_leaves(args if writes else result):
            if isinstance(value, Tensor):
                self.origins.append(self._origin(name))
                self.values.append(value.clone())
        return result


class _Trace:
    """A case whose results are the intermediate values of another."""

    def __init__(self, case: Case) -> None:
        self.origins: list[Origin] = []  # Of the latest run.
        call, inputs = case.copy()
        self.case = Case(Call(self._record(), (call, *inputs), {}))

    def _record(self) -> Callable[..., list[Tensor]]:
        def record(call: Call, *inputs: Tensor) -> list[Tensor]:
            with _Recorder(call) as recorder:
                call(*inputs)
            self.origins = recorder.origins
            values: list[Tensor] = recorder.values
            return values

        return record

    def on_device(self) -> tuple[Outcome, list[Origin]]:
        return _device.run(self.case), self.origins

    def exported(self) -> tuple[Outcome, list[Origin]]:
        exported = self.case.export()
        clones = exported.graph.output_node().args[0][-len(self.origins) :]
        nodes = [_origin.of_node(clone.args[0]) for clone in clones]
        named = [
            at if at.node or not node.op else dataclasses.replace(at, op=node.op, node=node.node)
            for at, node in zip(self.origins, nodes, strict=True)
        ]
        return self.case.run_exported(self.case.load(exported)), named


def first_divergence(case: Case, on_device: bool, tolerance: Tolerance) -> Origin | None:
    trace = _Trace(case)
    oracle, eagers = Oracle(trace.case), trace.origins
    outcome, named = trace.on_device() if on_device else trace.exported()
    matcher = difflib.SequenceMatcher(None, eagers, trace.origins, autojunk=False)
    detour = None  # Where the two went different ways, if nothing since has shown that harmless.
    for kind, start, end, our_start, our_end in matcher.get_opcodes():
        if kind != "equal":
            detour = named[our_start] if our_start < our_end else eagers[start]
            continue
        for theirs, ours in zip(range(start, end), range(our_start, our_end), strict=True):
            value = outcome[f"result {ours}"]
            if judge_value(f"result {theirs}", value, oracle, tolerance).status == "fail":
                return detour or named[ours]
            detour = None
    return detour
