"""The seven-stage check, which finds where an operator or a model goes wrong.

torch_eval ─┬─ device_eval ── device_diff
            └─ can_export ── can_convert_to_stablehlo ── stablehlo_can_run ── stablehlo_diff
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from hlow._error import Error
from hlow.check._report import STAGES, Origin, Report, Stage

if TYPE_CHECKING:
    from collections.abc import Callable

    from torch.export import ExportedProgram

    from hlow._engine import StrPath

__all__ = ["STAGES", "Checker", "Origin", "Report", "Stage", "check"]


@dataclasses.dataclass(frozen=True)
class Checker:
    """Runs the seven stages. `hlow.check` is one."""

    tolerance: tuple[float, float] | None = None  # rtol and atol

    def __call__(
        self, fn: Callable[..., Any] | ExportedProgram | StrPath, /, *args: Any, **kwargs: Any
    ) -> Report:
        """Runs `fn(*args, **kwargs)` in eager PyTorch, on the device and exported, and compares.

        `fn` is a function, an operator, a module, an ExportedProgram or the path of an archive.
        The last two default to their sample inputs. Each stage works on its own copy of `fn` and
        of the arguments.
        """
        from hlow.check import _stages

        return _stages.run(fn, args, kwargs, self.tolerance)

    def within(self, *, rtol: float, atol: float) -> Checker:
        """A checker that holds floats to `atol + rtol * abs(eager)`, and allows nothing more."""
        if not (rtol >= 0 and atol >= 0):
            raise Error(f"tolerances must be zero or more, not rtol={rtol} and atol={atol}")
        return Checker((rtol, atol))


check = Checker()
