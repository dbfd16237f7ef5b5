"""An operator's schema, which no public attribute gives. This never imports PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import FunctionSchema
    from torch._ops import OpOverload, OpOverloadPacket


def has_schema(op: object) -> bool:
    return hasattr(op, "_schema")


def schema_of(op: OpOverload) -> FunctionSchema:
    return op._schema


def schemas_of(packet: OpOverloadPacket) -> list[FunctionSchema]:
    return list(packet._schemas.values())


def unwrap_custom_op(op: Any) -> Any:
    """The overload within what torch.library.custom_op gives. Anything else comes back as it is."""
    return getattr(op, "_opoverload", op)
