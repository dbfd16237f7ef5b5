"""The layout of the activations that a forward graph saves for its backward one.

hlow computes convolutions, and what follows them, channels-last. In PyTorch's order, each saved
activation would be transposed on its way out of one program and again on its way into the other.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from hlow._compile import layout, nodes
from hlow._pytorch.aot_autograd import rename

aten = torch.ops.aten

_CONTIGUOUS = {"memory_format": torch.contiguous_format}


def _ranks(node: fx.Node) -> set[int]:
    return {tensor.dim() for tensor in nodes.tensors_in(nodes.example(node)) if tensor.dim() > 2}


def _after_convolutions(graph: fx.Graph) -> set[fx.Node]:
    """Convolutions, and what is made from them without a view or a change of rank."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        sources = [each for each in node.all_input_nodes if each in found]
        follows = any(_ranks(each) & _ranks(node) for each in sources) and not nodes.is_view(node)
        if node.target is aten.convolution.default or follows:
            found.add(node)
    return found


def _call(graph: fx.Graph, op: Any, x: fx.Node, *args: Any, **kwargs: Any) -> fx.Node:
    node = graph.call_function(op, (x, *args), kwargs)
    node.meta["val"] = op(nodes.example(x), *args, **kwargs)
    return node


def _channels_last(graph: fx.Graph, x: fx.Node) -> fx.Node:
    order = [0, *range(2, nodes.example(x).dim()), 1]
    permuted = _call(graph, aten.permute.default, x, order)
    copy = _call(graph, aten.clone.default, permuted, **_CONTIGUOUS)
    return _call(graph, aten.permute.default, copy, layout.inverse(order))


def _receive(graph: fx.Graph, old: fx.Node, saved: fx.Node) -> None:
    """Replaces a placeholder. Its users still see the strides that they were traced with."""
    with graph.inserting_after(old):
        new = graph.placeholder(saved.name)
    new.meta = {**old.meta, "val": nodes.example(saved)}
    with graph.inserting_before(min(old.users)):
        old.replace_all_uses_with(_call(graph, aten.clone.default, new, **_CONTIGUOUS))
    graph.erase_node(old)


def save_channels_last(forward: fx.GraphModule, backward: fx.GraphModule, results: int) -> None:
    """The forward graph's outputs after `results` are the backward one's inputs of those names."""
    (output,) = forward.graph.find_nodes(op="output")
    outputs = list(output.args[0])
    inputs = {node.name: node for node in backward.graph.find_nodes(op="placeholder") if node.users}
    candidates = _after_convolutions(forward.graph) - set(outputs[:results])
    for index, node in enumerate(outputs):
        example = nodes.example(node) if node in candidates and node.name in inputs else None
        if not isinstance(example, torch.Tensor) or layout.memory_order(example):
            continue
        with forward.graph.inserting_before(node.next):
            saved = outputs[index] = _channels_last(forward.graph, node)
        saved.meta = {**node.meta, **saved.meta}
        rename(saved, f"{node.name}_channels_last")
        _receive(backward.graph, inputs.pop(node.name), saved)
    output.update_arg(0, tuple(outputs))
    forward.recompile()
    backward.recompile()
