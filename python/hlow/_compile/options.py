"""What torch.compile's `mode` and `options` mean to hlow."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hlow._compile.freeze import Weights
from hlow._error import Error
from hlow._pytorch.dynamo import inductor_modes, inductor_options
from hlow._runner import Settings

_SETTINGS = ("plugin", "shapes", "buckets", "precision")


def _is_inductors(option: str) -> bool:
    return option.replace("-", "_") in inductor_options()


@dataclasses.dataclass(frozen=True)
class Options:
    settings: Settings
    default_dtype: torch.dtype  # As traced. A backward graph is compiled later.
    weights: Weights | None  # Those to freeze.

    @staticmethod
    def read(mode: str | None, options: Mapping[str, Any], examples: Sequence[Any]) -> Options:
        """Code written for Inductor runs unchanged, and a misspelt name is refused."""
        modes = inductor_modes() if mode else []
        if mode and mode not in modes:
            raise Error(f"mode must be one of {modes}, not {mode!r}")
        known = ("freeze", *_SETTINGS)
        for name in options:
            if name not in known and not _is_inductors(name):
                raise Error(f"there is no option {name!r}; hlow's are {', '.join(known)}")
            if name not in known:
                warnings.warn(f"hlow ignores Inductor's option {name!r}", stacklevel=2)
        return Options(
            # Dynamo leaves a size open only once it has changed, or when it is told to.
            Settings(
                sizes_vary=True,
                among_eager=True,
                **{each: options[each] for each in _SETTINGS if each in options},
            ),
            torch.get_default_dtype(),
            Weights(examples) if options.get("freeze") else None,
        )
