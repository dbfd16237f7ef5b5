"""PyTorch's settings that change an accelerator's results. This never imports PyTorch."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Literal

from hlow import _core
from hlow._error import choose

Precision = Literal["highest", "high", "medium"]

_PRECISIONS = {
    "highest": _core.PRECISION_HIGHEST,
    "high": _core.PRECISION_HIGH,
    "medium": _core.PRECISION_MEDIUM,
}


def _switches(torch: ModuleType) -> tuple[str, bool]:
    """The precision of matrix products, and whether convolutions may use TF32."""
    backends = torch.backends
    if not hasattr(backends.cudnn, "conv"):  # Before PyTorch 2.9.
        return torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32
    # These follow the older switches too, which raise once the newer ones have been set.
    products = "highest"
    if backends.cuda.matmul.fp32_precision == "tf32":
        products = "medium" if backends.mkldnn.matmul.fp32_precision == "bf16" else "high"
    return products, backends.cudnn.conv.fp32_precision == "tf32"


def current(precision: str | None = None) -> _core.Numerics:
    """`precision` overrides PyTorch's, for products and convolutions alike."""
    torch = sys.modules.get("torch")
    deterministic = bool(torch and torch.are_deterministic_algorithms_enabled())
    if precision is not None or not torch:
        chosen = choose("precision", precision or "highest", _PRECISIONS)
        return chosen, chosen, deterministic
    products, allows_tf32 = _switches(torch)
    convolutions = _core.PRECISION_TF32 if allows_tf32 else _core.PRECISION_HIGHEST
    return _PRECISIONS[products], convolutions, deterministic
