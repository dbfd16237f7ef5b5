"""Tensors whose dimensions lie in memory in another order than row-major, such as channels-last.

hlow's arguments and results are row-major. Such a tensor crosses with its dimensions in the order
of memory, and is permuted on both sides, so that crossing copies nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import torch

T = TypeVar("T")
Order = list[int]


def _typical(size: int | torch.SymInt) -> int:
    """A value that the size can have. Unlike int(), it adds no guard."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.xreplace(dict.fromkeys(size.node.expr.free_symbols, 1024)))


def memory_order(example: Any) -> Order | None:
    """Dimensions from the outermost to the innermost. None if they are in order, or overlap."""
    if not isinstance(example, torch.Tensor):
        return None
    strides = [_typical(stride) for stride in example.stride()]
    long = [dim for dim, size in enumerate(example.shape) if _typical(size) != 1]
    if any(strides[dim] == 0 for dim in long) or long == sorted(long, key=lambda d: -strides[d]):
        return None
    # A dimension of size 1 has the stride of its outer neighbour.
    return sorted(range(example.dim()), key=lambda dim: (-strides[dim], dim not in long))


def fills_storage(example: torch.Tensor) -> bool:
    """Whether its elements start at the storage's first, and leave no gaps."""
    dims = sorted(zip(map(_typical, example.stride()), map(_typical, example.shape), strict=True))
    count = 1
    for stride, size in dims:
        if size != 1 and stride != count:
            return any(size == 0 for _, size in dims)
        count *= size
    return _typical(example.storage_offset()) == 0


def is_fixed_and_dense(example: torch.Tensor) -> bool:
    sizes = (*example.shape, *example.stride())
    is_plain = not example.is_conj() and not example.is_neg()
    return all(isinstance(size, int) for size in sizes) and example.is_contiguous() and is_plain


def has_fixed_gaps(example: Any) -> bool:
    """Whether a result is worth the copy that `with_gaps` takes."""
    if not isinstance(example, torch.Tensor) or fills_storage(example):
        return False
    sizes = (*example.shape, *example.stride(), example.storage_offset())
    return all(isinstance(size, int) for size in sizes) and 0 not in example.stride()


def with_gaps(tensor: torch.Tensor, strides: Sequence[int], offset: int) -> torch.Tensor:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    return (
        tensor.new_zeros(offset + last + 1).as_strided_(tensor.shape, strides, offset).copy_(tensor)
    )


def inverse(order: Order) -> Order:
    return sorted(range(len(order)), key=order.__getitem__)


def pick(items: Sequence[T], order: Order) -> list[T]:
    return [items[dim] for dim in order]


def permute_in_place(tensor: torch.Tensor, order: Order) -> None:
    """Autograd would restrict what can be done with a view."""
    tensor.as_strided_(pick(tensor.shape, order), pick(tensor.stride(), order))
