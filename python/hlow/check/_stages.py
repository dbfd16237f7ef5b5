"""The seven stages in order, and what a failure of each means."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import warnings
from collections.abc import Iterator
from typing import Any

from torch.export import ExportedProgram

from hlow._error import Error
from hlow._pytorch.schemas import has_schema
from hlow.check import _case, _device, _origin
from hlow.check._judge import Tolerance, judge
from hlow.check._locate import first_divergence
from hlow.check._oracle import Oracle, seeded
from hlow.check._report import STAGES, Cause, Report, Stage

_CAUSE_OF_CODE: dict[str, Cause] = {
    "unsupported": "missing_lowering",
    "engine": "plugin",
    "io": "plugin",
    "out_of_memory": "plugin",
}
_MOST_LINES = 12  # Of a message. Export's run to pages.


class _Stopped(Exception):
    """A stage failed, so those after it are not reached."""


def _failure(error: Exception, cause: Cause | None) -> Stage:
    if isinstance(error, Error):
        cause = cause or _CAUSE_OF_CODE.get(error.code)
        message = str(error)
        if error.op:  # The origin holds the rest.
            message = message.partition("\n")[0].removeprefix(f"{error.file}:{error.line}: ")
    else:
        message = f"{type(error).__name__}: {error}"
    message = "\n".join(message.strip().splitlines()[:_MOST_LINES])
    return Stage("fail", message, cause or "error", _origin.of_error(error))


class _Check:
    def __init__(self, tolerance: Tolerance) -> None:
        self.stages = dict.fromkeys(STAGES, Stage("not reached"))
        self._tolerance = tolerance

    @contextlib.contextmanager
    def _stage(self, name: str, cause: Cause | None = None) -> Iterator[None]:
        self.stages[name] = Stage("pass")
        try:
            yield
        except Exception as error:
            self.stages[name] = _failure(error, cause)
            raise _Stopped from None

    def eager(self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with self._stage("torch_eval", "invalid_case"):
            self._case = _case.make(fn, args, kwargs)
            self._oracle = Oracle(self._case)

    def device(self) -> None:
        with self._stage("device_eval"):
            outcome = _device.run(self._case)
        with self._stage("device_diff"):
            self.stages["device_diff"] = self._diff(outcome, on_device=True)

    def export(self) -> None:
        with self._stage("can_export", "export"):
            exported = self._case.export()
        with self._stage("can_convert_to_stablehlo"):
            program = self._case.load(exported)
            program.stablehlo()
        with self._stage("stablehlo_can_run"):
            outcome = self._case.run_exported(program)
        with self._stage("stablehlo_diff"):
            verdict = self._diff(outcome, on_device=False)
            if verdict.cause == "wrong_value" and self._is_miscaptured(exported):
                message = f"{verdict.message}\nThe exported graph is wrong in PyTorch too."
                verdict = dataclasses.replace(verdict, message=message, cause="export")
            self.stages["stablehlo_diff"] = verdict

    def _diff(self, outcome: _case.Outcome, on_device: bool) -> Stage:
        verdict = judge(outcome, self._oracle, self._tolerance)
        if verdict.status == "pass":
            return verdict
        try:
            origin = first_divergence(self._case, on_device, self._tolerance)
        except Exception as error:  # The verdict stands without it.
            why = f"No node is named, as the search failed: {_failure(error, None).message}"
            return dataclasses.replace(verdict, message=f"{verdict.message}\n{why}")
        return dataclasses.replace(verdict, origin=origin)

    def _is_miscaptured(self, exported: ExportedProgram) -> bool:
        with contextlib.suppress(Exception):  # Then nothing says that export is at fault.
            outcome = self._case.run_exported(copy.deepcopy(exported.module()))
            return judge(outcome, self._oracle, None).status == "fail"
        return False


def _name(fn: Any) -> str:
    if isinstance(fn, str | os.PathLike):
        return os.fsdecode(fn)
    return str(fn) if has_schema(fn) else getattr(fn, "__name__", type(fn).__name__)


def run(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tolerance: Tolerance) -> Report:
    check = _Check(tolerance)
    with warnings.catch_warnings(action="ignore"), seeded(0), contextlib.suppress(_Stopped):
        check.eager(fn, args, kwargs)
        with contextlib.suppress(_Stopped):
            check.device()
        check.export()
    return Report(_name(fn), check.stages)
