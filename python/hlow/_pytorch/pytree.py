"""Nested containers of tensors.

torch.export flattens with this module, and libraries register their classes with it. PyTorch has no
public one that is sure to know the same classes.
"""

from torch.utils._pytree import (
    tree_any,
    tree_flatten,
    tree_is_leaf,
    tree_leaves,
    tree_map,
    tree_map_only,
    tree_unflatten,
)

__all__ = [
    "tree_any",
    "tree_flatten",
    "tree_is_leaf",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "tree_unflatten",
]
