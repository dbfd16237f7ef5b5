"""StableHLO's portable artifacts, which jaxlib makes."""

import re
from typing import Any

from hlow._error import Error

# The newest that torch_xla 2.9 reads.
TORCH_XLA_VERSION = "1.13.0"


def _jaxlib() -> tuple[Any, Any]:
    """Its stablehlo and ir modules."""
    try:
        from jaxlib.mlir import ir
        from jaxlib.mlir.dialects import stablehlo
    except ImportError as error:
        message = f"portable artifacts need jaxlib: pip install 'hlow[jax]' ({error})"
        raise Error(message, "unsupported") from None
    return stablehlo, ir


def _numbers(version: str) -> list[int]:
    if not isinstance(version, str) or not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", version):
        raise Error(f"a StableHLO version reads like '1.9.0', not {version!r}")
    return [int(part) for part in version.split(".")]


def serialize(text: str, version: str | None = None) -> bytes:
    """A module's text as bytecode that StableHLO `version` and all later ones read.

    By default the version is one that is at least twelve weeks older than jaxlib.
    """
    stablehlo, _ = _jaxlib()
    if version is None:
        age = stablehlo.StablehloCompatibilityRequirement.WEEK_12
        version = stablehlo.get_version_from_compatibility_requirement(age)
    oldest, newest = stablehlo.get_minimum_version(), stablehlo.get_current_version()
    if not _numbers(oldest) <= _numbers(version) <= _numbers(newest):
        raise Error(f"this jaxlib writes StableHLO {oldest} to {newest}, not {version}")
    try:
        return bytes(stablehlo.serialize_portable_artifact_str(text, version))
    except ValueError as error:
        message = f"StableHLO {version} cannot express this program: {error}"
        raise Error(message, "unsupported") from None
