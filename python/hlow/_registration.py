"""The user's two ways to say how a custom operator is lowered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from hlow import _core, _custom
from hlow._error import Error
from hlow._pytorch.schemas import has_schema, schema_of, unwrap_custom_op

Function = TypeVar("Function", bound=Callable[..., Any])


def _schema_text(op: Any) -> str:
    op = unwrap_custom_op(op)
    if hasattr(op, "overloads") and len(overloads := op.overloads()) == 1:
        op = getattr(op, overloads[0])
    if not isinstance(op, str) and not has_schema(op):
        raise Error(f"expected one overload, such as torch.ops.mylib.scale.default, not {op!r}")
    schema = op if isinstance(op, str) else str(schema_of(op))
    _core.custom_op(_core.new_graph(), schema, None, None)  # It refuses what is no schema.
    return schema


def register_decomposition(op: Any) -> Callable[[Function], Function]:
    """A decorator for the function that `op` is lowered as, in programs loaded from now on.

    `op` is an operator, or its schema as PyTorch prints it. The function takes the operator's
    arguments and is traced, as by `torch.export.export`, for each kind of call.
    """
    schema = _schema_text(op)

    def decorate(function: Function) -> Function:
        from hlow._decomposition import Decomposition

        _custom.register(schema, decomposition=Decomposition(schema, function))
        return function

    return decorate


def register_custom_call(op: Any, target: str | None = None) -> None:
    """Lowers `op` to a stablehlo.custom_call, in programs loaded from now on.

    `op` is an operator, or its schema as PyTorch prints it. `target` is by default its name, such
    as "mylib.scale.default". If `op` has a decomposition too, that is what hlow itself runs.
    """
    schema = _schema_text(op)
    if target is not None and not (isinstance(target, str) and target):
        raise Error(f"the target of a custom call must be a name, not {target!r}")
    _custom.register(schema, target=target or _custom.operator_name(schema))
