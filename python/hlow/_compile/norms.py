"""Corrects the dtypes that tracing records for a norm with a 16-bit input and float32 parameters.

Eager gives its statistics and its parameters' gradients in float32, and so does hlow. Tracing on
the CPU records the input's dtype, in which a saved mean could not cross to the backward program.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx

from hlow._compile import nodes
from hlow._pytorch import pytree
from hlow._pytorch.operators import OpOverload

aten = torch.ops.aten

_NORMS = {
    aten.native_batch_norm,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
    aten.native_layer_norm,
    aten.native_group_norm,
    aten.native_group_norm_backward,
}


def _dtypes(example: Any) -> list[torch.dtype]:
    return [tensor.dtype for tensor in nodes.tensors_in(example)]


def _is_mixed_norm(node: fx.Node) -> bool:
    if not isinstance(node.target, OpOverload) or node.target.overloadpacket not in _NORMS:
        return False
    first, *others = _dtypes([nodes.example(each) for each in node.all_input_nodes])
    return first.itemsize == 2 and torch.float32 in others


def _as_in_eager(node: fx.Node) -> Any:
    """The second and third results are the statistics, or the parameters' gradients."""
    results = nodes.example(node)
    dtypes = nodes.example(node.all_input_nodes[0]).dtype, torch.float32, torch.float32
    pairs = zip(results, dtypes, strict=False)
    return *(each if each is None else each.to(dtype) for each, dtype in pairs), *results[3:]


def _traced_again(node: fx.Node) -> Any:
    args, kwargs = pytree.tree_map_only(fx.Node, nodes.example, (node.args, node.kwargs))
    assert callable(node.target)
    return node.target(*args, **kwargs)


def correct_norm_dtypes(module: fx.GraphModule) -> None:
    """Also those of whatever is computed from such results."""
    changed: set[fx.Node] = set()
    for node in module.graph.nodes:
        is_plain = isinstance(node.target, OpOverload) or node.target is operator.getitem
        if _is_mixed_norm(node):
            example = _as_in_eager(node)
        elif is_plain and not changed.isdisjoint(node.all_input_nodes):
            example = _traced_again(node)
        else:
            continue
        if _dtypes(example) != _dtypes(nodes.example(node)):
            node.meta["val"] = example
            changed.add(node)
