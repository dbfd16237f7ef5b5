"""Runs a trace that has ended. After an error it leaves what eager PyTorch would have left."""

from __future__ import annotations

from typing import NamedTuple

from hlow import _core, _metrics
from hlow._device import programs
from hlow._device.steps import Input, Recording
from hlow._device.values import Value
from hlow._error import Error


class Job(NamedTuple):
    recording: Recording
    inputs: list[_core.Buffer]
    made: list[Value]  # One for each output.
    first_write: float  # The first step to write to an input.

    def run(self) -> None:
        outputs: list[_core.Buffer | None] = [None] * len(self.made)
        try:
            programs.run(self.recording, self.inputs, outputs)
        except BaseException as cause:
            if not isinstance(cause, Error) or not (cause.node or "").isdigit():
                self._keep(outputs, len(self.recording.steps), cause)
                raise
            failed = int(cause.node or 0)
            error = _at(cause, self.recording.places[failed])
            self._keep(outputs, failed, error)
            # Running the earlier steps again would repeat their writes.
            if not any(outputs) or self.first_write >= failed:
                self._head(failed).run()
            raise error from None
        for value, buffer in zip(self.made, outputs, strict=True):
            value.buffer, value.error = buffer, None

    def _keep(self, outputs: list[_core.Buffer | None], failed: int, cause: BaseException) -> None:
        reason = str(cause) or type(cause).__name__
        lost = Error(f"this tensor was never computed, because of an earlier error:\n{reason}")
        for value, buffer in zip(self.made, outputs, strict=True):
            is_right = buffer and value.changed < failed
            value.buffer, value.error = (buffer, None) if is_right else (None, lost)

    def _head(self, length: int) -> Job:
        head = self.recording.head(length)
        input_count = sum(isinstance(step, Input) for step in head.steps)
        made = [value for value in self.made if value.id in head.outputs]
        return Job(head, self.inputs[:input_count], made, self.first_write)


def _at(error: Error, place: _metrics.Place | None) -> Error:
    """A program serves every trace like its own, so it does not know their lines."""
    reason = str(error).rpartition("\n  in ")[0]
    if error.file:
        reason = reason.removeprefix(f"{error.file}:{error.line}: ").removesuffix(
            f"\n    {error.source}"
        )
    if not place:  # As in a backward pass.
        return Error(f"{reason}\n  in {error.op}", error.code, error.op)
    file, line, source = _metrics.located(place)
    message = f"{file}:{line}: {reason}\n    {source}\n  in {error.op}"
    return Error(message, error.code, error.op, None, file, line, source)
