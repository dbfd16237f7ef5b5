"""torch.distributed's calls on the device's tensors.

A collective ends the trace and runs at once, as a program of its own. Were it recorded, a rank that
reads a value early, or calls a collective on the CPU, would put its collectives in another order
than the other ranks.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree

from hlow import _core, _fx, _numerics, _torch, _world
from hlow._device import programs, trace
from hlow._device.dispatch import Handler
from hlow._device.sizes import Type
from hlow._device.steps import OPERAND, Node, node
from hlow._device.tensor import DEVICE, download, value_of, wrap
from hlow._device.values import Value
from hlow._error import Error
from hlow._sizing import Sizing

_functional = torch.ops._c10d_functional
_FUNCTIONAL = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
NAMESPACES = (*_FUNCTIONAL, "c10d")
_ASSERT = node("aten._assert_async.msg", OPERAND, "an earlier operation failed", results=0)


# ---- Functional collectives


@functools.lru_cache(maxsize=256)
def _program(step: Node, types: tuple[Type, ...], _group: object) -> _core.Program:
    """Its first input says whether all is well, so that a failed rank can tell the rest."""
    graph = _core.new_graph()
    inputs = []
    for each in (Type.dense(torch.bool, ()), *types):
        inputs.append(value := graph.value("tensor", each.spelled()))
        graph.input("tensor", value)
    operands = map(_fx.reference, inputs)
    _ASSERT.add_to(graph, "check", operands, iter(()))
    for result in step.add_to(graph, "collective", operands, iter(())):
        graph.output(result)
    graph.finish()
    return programs.engine().program(_world.place(graph), Sizing(), _numerics.current())


def _execute(
    step: Node, inputs: Sequence[_core.Datum], types: Sequence[Type], ok: bool
) -> list[Any]:
    flag = torch.tensor(ok, device="cpu")
    outputs: list[_core.Buffer | None] = [None] * step.result_count
    program = _program(step, tuple(types), weakref.ref(dist.group.WORLD))
    program.launch([_torch.describe(flag), *inputs], outputs, False, None, None)
    return outputs


def _adopt(buffer: _core.Buffer) -> Tensor:
    dtype, shape = buffer.type()
    value = Value(Type.dense(_torch.dtype_of(dtype), shape))
    value.buffer = buffer
    return wrap(value)


def _argument(arg: Any) -> Any:
    if isinstance(arg, list | tuple):
        return tuple(map(_argument, arg))
    if isinstance(arg, torch.Tensor):
        return OPERAND
    return int(arg) if isinstance(arg, torch.SymInt) else arg


def _run(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    tensors = args[0] if isinstance(args[0], list) else [args[0]]
    arguments = _argument([*args, *kwargs.values()])
    step = node(str(op), *arguments, names=tuple(kwargs), results=len(tensors))
    with trace.lock:
        whole = [value_of(each.clone() if value_of(each).base else each) for each in tensors]
        try:
            buffers = [trace.current().buffer_of(value) for value in whole]
            trace.current().run()
            programs.engine().wait()  # The others have to hear of an error that would come late.
        except Error:
            if not any(value.type.symbols for value in whole):
                _tell_of_failure(step, tensors)
            raise
        types = [
            Type.dense(each.dtype, b.type()[1]) for each, b in zip(tensors, buffers, strict=True)
        ]
        results = [*map(_adopt, _execute(step, buffers, types, ok=True))]
    return results if isinstance(args[0], list) else results[0]


def _tell_of_failure(step: Node, tensors: Sequence[Tensor]) -> None:
    blanks = [torch.zeros(each.shape, dtype=each.dtype, device="cpu") for each in tensors]
    types = [Type.dense(each.dtype, tuple(each.shape)) for each in blanks]
    with contextlib.suppress(Error):  # It only repeats that there was one.
        _execute(step, [*map(_torch.describe, blanks)], types, ok=False)


def _store(targets: Any, results: Any) -> Any:
    """As in PyTorch, autograd does not see a collective's write."""
    for target, result in zip(*map(_pytree.tree_leaves, (targets, results)), strict=True):
        target.data.copy_(result.view(target.shape))
    return targets


def _run_in_place(twin: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    others = {name: each for name, each in kwargs.items() if name != "out"}
    return _store(kwargs.get("out", args[0]), _run(twin, args, others))


# ---- The process group's own calls


def _reduction(boxed: Any) -> str:
    return str(dist.ReduceOp.RedOpType(boxed.op()).name).lower()


def _all_reduce(tensors: list[Tensor], group: Any, op: Any, *_: Any) -> Any:
    return _functional.all_reduce_coalesced(tensors, _reduction(op), group.group_name)


def _all_gather(_out: Tensor, tensor: Tensor, group: Any, *_: Any) -> Any:
    return _functional.all_gather_into_tensor(tensor, group.size(), group.group_name)


def _reduce_scatter(_out: Tensor, tensor: Tensor, group: Any, op: Any, *_: Any) -> Any:
    name = group.group_name
    return _functional.reduce_scatter_tensor(tensor.reshape(-1), _reduction(op), group.size(), name)


def _broadcast(tensors: list[Tensor], group: Any, root: int, *_: Any) -> Any:
    return [_functional.broadcast(each, root, group.group_name) for each in tensors]


_BY_PROGRAM: dict[str, Callable[..., Any]] = {
    "c10d::allreduce_": _all_reduce,
    "c10d::allreduce_coalesced_": _all_reduce,
    "c10d::_allgather_base_": _all_gather,
    "c10d::_reduce_scatter_base_": _reduce_scatter,
    "c10d::broadcast_": _broadcast,
}


def _finished(op: OpOverload, written: Any) -> Any:
    """What the operator returns: a Work, after its first argument if it has two results."""
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(_pytree.tree_leaves(written))
    work = torch._C._distributed_c10d._create_work_from_future(future).boxed()
    return (None, work, (written, work))[len(op._schema.returns)]


def _by_program(op: OpOverload, args: Sequence[Any], _kwargs: dict[str, Any]) -> Any:
    at = [each.name for each in op._schema.arguments].index("process_group")
    group = dist.ProcessGroup.unbox(args[at])
    results = _BY_PROGRAM[op.name()](*args[:at], group, *args[at + 1 :])
    return _finished(op, _store(args[0], results))


def _by_host(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The rest, such as gather and barrier, may differ from rank to rank in any way."""
    trace.current().run()
    on_host = _pytree.tree_map_only(Tensor, lambda each: download(each).contiguous(), list(args))
    result = op(*on_host, **kwargs)
    if op.name() == "c10d::send":  # It ends only once the other rank receives.
        return result
    if result is not None:
        dist.Work.unbox(result[1] if isinstance(result, tuple) else result).wait()
    if "barrier" not in op.name():
        _store(args[0], _pytree.tree_map(lambda each: each.to(DEVICE), on_host[0]))
    return _finished(op, args[0])


def handler_for(op: OpOverload) -> Handler | None:
    """None for an operator that does not communicate."""
    name = op.name().partition("::")[2]
    if op.namespace == "c10d":
        return functools.partial(_by_program if op.name() in _BY_PROGRAM else _by_host, op)
    if op.name() == "hlow::permute":
        return functools.partial(_run, op)
    if op.namespace not in _FUNCTIONAL or not _core.op_supported(str(op)):
        return None
    if name.startswith("wait_tensor"):
        return lambda args, _: args[0]
    if name == "_wrap_tensor_autograd":
        return lambda args, _: args[0].detach()
    if op._schema.is_mutable:
        twin = getattr(_functional, name.removesuffix("_out").removesuffix("_")).default
        return functools.partial(_run_in_place, twin)
    return functools.partial(_run, op)
