"""What an ExportedProgram holds outside its public attributes."""

from __future__ import annotations

from collections.abc import Sequence

from torch.export import ExportedProgram


def guards(program: ExportedProgram) -> Sequence[str]:
    """The conditions on its inputs, as Python source. They came with PyTorch 2.9."""
    return getattr(program, "_guards_code", ())
