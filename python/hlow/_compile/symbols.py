"""The sizes and integers of a graph that vary from call to call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from hlow import _fx
from hlow._compile import nodes
from hlow._pytorch import pytree
from hlow._pytorch.operators import OpOverload
from hlow._pytorch.schemas import schema_of


def _sizes(module: fx.GraphModule) -> Iterator[torch.SymInt]:
    for tensor in nodes.tensors_in([nodes.example(node) for node in module.graph.nodes]):
        sizes = (*tensor.shape, *tensor.stride(), tensor.storage_offset())
        yield from (size for size in sizes if isinstance(size, torch.SymInt))


def ranges(module: fx.GraphModule) -> dict[Any, Any]:
    """What PyTorch knows of each symbol's bounds."""
    examples = pytree.tree_leaves([nodes.example(node) for node in module.graph.nodes])
    integers = [*_sizes(module), *(each for each in examples if isinstance(each, torch.SymInt))]
    return {
        symbol: environment.var_to_range[symbol]
        for integer in integers
        if (environment := integer.node.shape_env) is not None
        for symbol in integer.node.expr.free_symbols
    }


def _is_only_an_operand(number: fx.Node) -> bool:
    """Whether it ends up only where an operator takes a Scalar or a Tensor."""

    def takes_as_operand(user: fx.Node) -> bool:
        if not isinstance(user.target, OpOverload):
            return isinstance(nodes.example(user), nodes.NUMBERS) and _is_only_an_operand(user)
        parameters = schema_of(user.target).arguments
        given = {each.name: arg for each, arg in zip(parameters, user.args, strict=False)}
        given |= user.kwargs
        return all(
            _fx.element_type(each) in ("number", "Tensor")
            for each in parameters
            if any(leaf is number for leaf in pytree.tree_leaves(given.get(each.name)))
        )

    return all(user.op == "output" or takes_as_operand(user) for user in number.users)


def plain_operands(module: fx.GraphModule) -> set[fx.Node]:
    """The integer inputs that decide no size, such as a step count."""
    in_sizes = {symbol for size in _sizes(module) for symbol in size.node.expr.free_symbols}
    return {
        node
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(example := nodes.example(node), torch.SymInt)
        and not example.node.expr.free_symbols & in_sizes
        and _is_only_an_operand(node)
    }
