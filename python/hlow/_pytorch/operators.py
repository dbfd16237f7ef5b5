"""The dispatcher's operators."""

from __future__ import annotations

import torch

# torch.export.default_decompositions() has only those that lead to Core ATen.
from torch._decomp import decomposition_table

# The classes of what torch.ops holds and FX nodes call. They have no public names.
from torch._ops import HigherOrderOperator, OperatorBase, OpOverload, OpOverloadPacket

__all__ = [
    "HigherOrderOperator",
    "OpOverload",
    "OpOverloadPacket",
    "OperatorBase",
    "decomposition_table",
    "parse_schema",
    "registered_names",
]


def parse_schema(text: str) -> torch.FunctionSchema:
    """The public way to have a schema parsed is to define its operator, which may exist."""
    return torch._C.parse_schema(text)


def registered_names() -> list[str]:
    """Such as "aten::add.Tensor". torch.ops lists only those that have been asked for."""
    return torch._C._dispatch_get_all_op_names()
