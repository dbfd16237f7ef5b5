"""nn.TransformerEncoder's fast path, which packs a padded batch into a nested tensor and back.

Here the batch stays padded, and the layers get its mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from hlow._device.special import handles
from hlow._error import Error

aten = torch.ops.aten

_KEY_PADDING = 1  # A type of mask.


class _Packed(Tensor):
    """It takes only the operators of that path, as no other would know of the padding."""

    padded: Tensor
    is_padding: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type[_Packed], padded: Tensor, is_padding: Tensor) -> _Packed:
        self: _Packed = Tensor._make_wrapper_subclass(
            cls, padded.shape, dtype=padded.dtype, device=padded.device
        )
        self.padded, self.is_padding = padded, is_padding
        return self

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: OpOverload, _: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Tensor:
        self, *rest = args
        if op is aten._transformer_encoder_layer_fwd.default:
            mask = self.is_padding
            return _Packed(op(self.padded, *rest, mask, _KEY_PADDING), mask)
        if op is aten.to_padded_tensor.default and rest[1:] == [list(self.shape)]:
            unpacked: Tensor = self.padded.masked_fill(self.is_padding[..., None], rest[0])
            return unpacked
        raise Error(
            f"the hlow device has no nested tensors for {op}; in nn.TransformerEncoder, pass "
            "enable_nested_tensor=False",
            "unsupported",
        )


@handles(aten._nested_tensor_from_mask_left_aligned.default)
def _is_left_aligned(_padded: Tensor, keep: Tensor) -> bool:
    keep = keep.cpu()
    return not (keep[:, 1:] & ~keep[:, :-1]).any()


@handles(aten._nested_tensor_from_mask.default)
def _pack(padded: Tensor, keep: Tensor, mask_check: bool = True) -> Tensor:
    if mask_check and not _is_left_aligned(padded, keep):
        raise Error("the mask must keep the first elements of each sequence, with no gaps")
    # As in PyTorch, a sequence ends at its first padding.
    return _Packed(padded, (~keep).cumsum(1) > 0)
