"""The exception that hlow raises."""

from collections.abc import Mapping
from typing import Literal

Code = Literal["invalid", "unsupported", "raised", "io", "engine", "out_of_memory", "internal"]


class Error(RuntimeError):
    """Something that hlow refused or failed to do.

    `code` is "raised" where PyTorch would have raised too. The other attributes say where in the
    user's program it happened, and are None when that is unknown.
    """

    __module__ = "hlow"

    def __init__(
        self,
        message: str,
        code: Code = "invalid",
        op: str | None = None,
        node: str | None = None,
        file: str | None = None,
        line: int | None = None,
        source: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.op = op
        self.node = node
        self.file = file
        self.line = line
        self.source = source


def choose(name: str, choice: str, choices: Mapping[str, int]) -> int:
    """The number that a word stands for, where a user picks among several."""
    if choice not in choices:
        raise Error(f"{name} must be one of {list(choices)}, not {choice!r}")
    return choices[choice]
