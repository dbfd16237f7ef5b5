"""The functional collectives, which are the ones that can be traced."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.distributed import _functional_collectives as functional

from hlow._pytorch.patching import replaced

# Their operators, which take a group's name and leave the waiting to the caller.
functional_ops = torch.ops._c10d_functional


def permutations_traced_as(
    permute: Callable[[Tensor, list[int], str], Tensor],
) -> AbstractContextManager[None]:
    """PyTorch traces permute_tensor as one rank's splits, which say nothing of the others.

    `permute` is called instead, with the tensor, every rank's target and the group's name.
    """

    def whole(tensor: Tensor, src_dst: list[int], group: Any, tag: str = "") -> Tensor:
        return permute(tensor, src_dst, functional._resolve_group_name(group, tag))

    return replaced(functional, "permute_tensor", whole)
