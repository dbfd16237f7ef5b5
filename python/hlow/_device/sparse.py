"""Sparse COO tensors, as far as an embedding's gradient and the optimizers need them.

One is a pair of ordinary tensors on the device, its indices and its values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from hlow._device import fallback
from hlow._device.dispatch import recorded
from hlow._device.special import handles
from hlow._device.tensor import settle

aten = torch.ops.aten

# PyTorch's kernels for these only keep books, or call operators on the indices and the values.
_FOR_ANY_DEVICE = """
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors empty empty_like
    _indices _values indices values _nnz sparse_dim dense_dim _dimI _dimV is_coalesced _coalesced_
    sparse_resize_ sparse_resize_and_clear_ resize_as_sparse_ copy_ copy_sparse_to_sparse_ clone
    zero_ neg neg_ div div_ pow sqrt sqrt_ abs isnan isinf native_norm norm sum
"""
FOR_ANY_DEVICE = frozenset(f"aten::{name}" for name in _FOR_ANY_DEVICE.split())


def made_of(indices: Tensor, values: Tensor, like: Tensor, is_coalesced: bool = False) -> Tensor:
    made: Tensor = aten._sparse_coo_tensor_unsafe(
        indices, values, like.shape, device=values.device, is_coalesced=is_coalesced
    )
    return made


def _positions(sparse: Tensor) -> tuple[Tensor, ...]:
    return sparse._indices().unbind()


def _to_dense(self: Tensor, dtype: torch.dtype | None = None, masked_grad: Any = None) -> Tensor:
    return _add_(self._values().new_zeros(self.shape, dtype=dtype), self)


def _add_(self: Tensor, other: Tensor, alpha: Any = 1) -> Tensor:
    if self.is_sparse:
        return self.copy_(_add(self, other, alpha))
    values = (other._values() * alpha).to(self.dtype)
    return self.index_put_(_positions(other), values, accumulate=True)


def _add(self: Tensor, other: Tensor, alpha: Any = 1) -> Tensor:
    if self.shape != other.shape or not other.is_sparse:
        raise RuntimeError("a sparse tensor can only be added to a tensor of its shape")
    if not self.is_sparse:
        return _add_(self.to(torch.result_type(self, other), copy=True), other, alpha)
    indices = torch.cat([self._indices(), other._indices()], 1)
    return made_of(indices, torch.cat([self._values(), other._values() * alpha]), self)


def _scaled(self: Tensor, factor: Any) -> Any:
    if torch.is_tensor(factor) and factor.dim():
        return fallback.on_the_cpu(aten.mul.Tensor, (self, factor), {})
    values = self._values() * factor
    return made_of(self._indices().clone(), values, self, self.is_coalesced())


def _coalesce(self: Tensor) -> Tensor:
    """A sparse tensor's sizes cannot be symbols, so the indices are sorted on the host."""
    indices, places = self._indices().cpu().unique(dim=1, return_inverse=True)
    values = self._values()
    sums = values.new_zeros(indices.shape[1], *values.shape[1:])
    sums.index_add_(0, places.to(self.device), values)
    return made_of(indices.to(self.device), sums, self, True)


def _sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    values = self.to_dense()[_positions(mask)]
    return made_of(mask._indices().clone(), values, mask, mask.is_coalesced())


FUNCTIONS: dict[OpOverload, Callable[..., Any]] = {
    aten._to_dense.default: _to_dense,
    aten.add.Tensor: _add,
    aten.add_.Tensor: _add_,
    aten.sub.Tensor: lambda self, other, alpha=1: _add(self, other, -alpha),
    aten.sub_.Tensor: lambda self, other, alpha=1: _add_(self, other, -alpha),
    aten.mul.Tensor: lambda a, b: _scaled(a, b) if a.is_sparse else _scaled(b, a),
    aten.mul_.Tensor: lambda self, other: self.copy_(self * other),
    aten._coalesce.default: _coalesce,
    aten.sparse_mask.default: _sparse_mask,
}


def kernel(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    if function := FUNCTIONS.get(op):
        return function(*args, **kwargs)
    if op is aten._sparse_coo_tensor_with_dims_and_tensors.default:
        args = tuple(map(settle, args))  # The number of its elements cannot be a symbol.
    if op._schema.name in FOR_ANY_DEVICE:
        return op._op_dk(torch._C.DispatchKey.SparseCPU, *args, **kwargs)
    return fallback.on_the_cpu(op, args, kwargs)


@handles(aten._embedding_bag_backward.default)
def _bag_gradient(*args: Any, **kwargs: Any) -> Any:
    grad, indices, offsets, _, sizes, _, rows, by_frequency, mode, is_sparse, *rest = args
    if not is_sparse:
        return recorded(aten._embedding_bag_backward.default)(args, kwargs)
    places = torch.arange(len(indices), device=indices.device, dtype=offsets.dtype)
    bags = torch.searchsorted(offsets, places, right=True) - 1
    return aten._embedding_bag_sparse_backward(
        grad,
        indices,
        offsets,
        bags.to(indices.dtype),
        sizes,
        rows,
        by_frequency,
        mode,
        *rest,
        **kwargs,
    )
