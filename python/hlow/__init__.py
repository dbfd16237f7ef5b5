"""Runs PyTorch programs through StableHLO, on XLA or any other PJRT plugin.

Importing hlow never imports PyTorch, and running an archive needs only NumPy.
"""

from hlow._core import VERSION as _VERSION
from hlow._error import Error
from hlow._metrics import metrics
from hlow._program import Program, export, load

__all__ = ["Error", "Program", "export", "load", "metrics"]
__version__: str = _VERSION
