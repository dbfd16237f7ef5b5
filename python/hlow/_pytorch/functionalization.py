"""The tensors that stand for a program's own while decomposing removes its writes.

A custom operator may not return an alias, and no public hook tells functionalization that one does.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

__all__ = ["FunctionalTensorMode", "same_view", "set_value", "storage_of"]


def storage_of(tensor: Any) -> Any:
    """What all its aliases share. It keeps the attributes that are set on it."""
    return tensor.elem.untyped_storage()


def set_value(tensor: Any, source: Any) -> None:
    """Makes it read as `source`, with no write that its aliases would see."""
    torch._functionalize_replace(tensor.elem, torch._from_functional_tensor(source.elem))


def same_view(view: Any, base: torch.Tensor) -> Any:
    """Takes of `base` the steps that led to a functional tensor from the root of its storage."""
    if not hasattr(torch._C, "_functionalization"):  # It came with PyTorch 2.9.
        return torch._functionalize_apply_view_metas(view.elem, base)
    steps = torch._C._functionalization.get_view_meta_sequence(view.elem)
    return torch._C._functionalization.apply_view_meta_sequence(base, steps)
