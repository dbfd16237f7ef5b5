"""What the parts of the suite share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hlow import _engine

Figures = dict[str, float]


class Setup(NamedTuple):
    small: bool  # Models have fewer layers and smaller inputs.

    @property
    def device(self) -> torch.device:
        """PyTorch's name for the plugin's device if it can use that, and otherwise the CPU."""
        facts = _engine.facts(_engine.engine(None))
        if facts.dlpack_device and torch.cuda.is_available():
            return torch.device(facts.platform, facts.dlpack_device[1])
        return torch.device("cpu")


# A case raises if it fails.
Cases = dict[str, Callable[[Setup], Figures | None]]


class Failure(Exception):
    pass


def require(holds: object, message: str) -> None:
    if not holds:
        raise Failure(message)


def error_of(actual: Tensor, truth: Tensor) -> float:
    """As a share of the largest element."""
    actual, truth = (each.detach().cpu().double() for each in (actual, truth))
    return float((actual - truth).abs().max() / truth.abs().max())
