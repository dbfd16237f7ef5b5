"""Runs PyTorch programs through StableHLO, on XLA or any other PJRT plugin.

Importing hlow never imports PyTorch, and running an archive needs only NumPy.
"""

import importlib

from hlow import compat
from hlow._core import VERSION as _VERSION
from hlow._device import device, stablehlo, sync
from hlow._error import Error
from hlow._metrics import metrics
from hlow._program import Program, export, load, to_jax
from hlow.check import check

__all__ = [
    "Error",
    "Program",
    "check",
    "compat",
    "device",
    "export",
    "load",
    "metrics",
    "stablehlo",
    "sync",
    "to_jax",
]
__version__: str = _VERSION


def __getattr__(name: str) -> object:
    if name != "distributed":  # It imports PyTorch, so it waits until it is wanted.
        raise AttributeError(f"module 'hlow' has no attribute {name!r}")
    return importlib.import_module("hlow.distributed")
