"""Copy-on-write storages, which show whether anything has asked to write to a weight."""

from __future__ import annotations

from collections.abc import Callable

import torch

# The address of a tensor's storage. data_ptr() would ask for a writable pointer.
storage_address: Callable[[torch.Tensor], int] = torch._C._data_address  # type: ignore[attr-defined]


def count_holders(storage: torch.UntypedStorage) -> int:
    """The count of references in C++, which Python's count does not show."""
    return torch._C._storage_Use_Count(storage._cdata)


def mark_copy_on_write(tensor: torch.Tensor) -> None:
    """A lazy clone marks both sides. Raises RuntimeError if PyTorch does not own the memory."""
    torch._lazy_clone(tensor.detach())


def is_copy_on_write(tensor: torch.Tensor) -> bool:
    return torch._C._is_cow_tensor(tensor)
