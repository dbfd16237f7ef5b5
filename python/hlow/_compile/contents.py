"""Tells whether a tensor's elements have changed, mostly without reading them.

The version counter does not: it stands still for a batch norm's statistics, inference tensors,
`.data`, fused optimizers, `.numpy()` and collectives. So a checksum is taken, and that of a large
tensor is kept for as long as one of two things shows that nothing has written to it:

- Its storage is still marked copy-on-write. PyTorch clears the mark whenever it hands out a
  writable pointer, and copies nothing if the storage has no other owner.
- It lies in a private mapping of a file, and the kernel has not had to copy any of its pages.
"""

from __future__ import annotations

import contextlib
import dataclasses
import mmap
import os
import threading
import weakref

import numpy as np
import torch

from hlow import _core
from hlow._pytorch.storage import (
    count_holders,
    is_copy_on_write,
    mark_copy_on_write,
    storage_address,
)

_SMALL = 1 << 16  # Bytes that are about as quick to read as to ask after.

# The top three bits of an entry in /proc/self/pagemap say: present, swapped, the file's own.
_PAGE_KIND_SHIFT, _ABSENT, _FROM_FILE = 61, 0b000, 0b101


@dataclasses.dataclass
class _Watch:
    """What is known of a storage while it stays at one address."""

    address: int
    is_mapped: bool
    checksums: dict[tuple[int, int], int] = dataclasses.field(default_factory=dict)  # By span.


# Graphs may share a weight, and marking it again for one must not hide a write from another.
_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """Where its bytes start in its storage, and how many they are, gaps included."""
    start = int(tensor.storage_offset()) * tensor.itemsize
    if tensor.is_contiguous():
        return start, tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return start, (last + 1) * tensor.itemsize


def _read(tensor: torch.Tensor, start: int, size: int) -> int:
    if not tensor.is_cpu:
        copy = tensor.detach().cpu()
        return _read(copy, *_span(copy))
    return _core.checksum(storage_address(tensor) + start, size)


def _is_private_file_mapping(address: int, size: int) -> bool:
    try:
        with open("/proc/self/maps", "rb") as maps:
            for line in maps:
                bounds, permissions, _, _, inode = line.split()[:5]
                start, end = (int(each, 16) for each in bounds.split(b"-"))
                if start <= address < end:
                    return address + size <= end and permissions.endswith(b"p") and inode != b"0"
    except OSError:
        pass
    return False


def _has_no_copied_page(address: int, size: int) -> bool:
    first, last = address // mmap.PAGESIZE, (address + size - 1) // mmap.PAGESIZE
    count = last - first + 1
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            entries = np.frombuffer(os.pread(pagemap.fileno(), 8 * count, 8 * first), np.uint64)
    except OSError:
        return False
    kinds = entries >> _PAGE_KIND_SHIFT
    return len(kinds) == count and bool(((kinds == _FROM_FILE) | (kinds == _ABSENT)).all())


def _mark(tensor: torch.Tensor, storage: torch.UntypedStorage) -> None:
    """Marks the storage copy-on-write, unless a write could get past the mark."""
    # A NumPy array has its pointer already. It holds a storage, and makes it one that cannot grow.
    has_other_holders = count_holders(storage) > 2  # The tensor and `storage`.
    if storage.resizable() or not has_other_holders:
        with contextlib.suppress(RuntimeError):  # PyTorch does not own this memory.
            mark_copy_on_write(tensor)


def checksum(tensor: torch.Tensor) -> int:
    """Of the elements as they are now."""
    start, size = span = _span(tensor)
    if size <= _SMALL and tensor.is_cpu:
        return _read(tensor, start, size)
    storage, address = tensor.untyped_storage(), storage_address(tensor)
    with _lock:
        watch = _watches.get(storage)
        if not watch or watch.address != address:
            is_foreign = tensor.is_cpu and not storage.resizable()
            is_mapped = is_foreign and _is_private_file_mapping(address, storage.nbytes())
            watch = _watches[storage] = _Watch(address, is_mapped)
        if watch.is_mapped:
            if not _has_no_copied_page(address + start, size):
                watch.checksums.pop(span, None)
        elif not is_copy_on_write(tensor):
            watch.checksums.clear()
            _mark(tensor, storage)
        if span not in watch.checksums:
            watch.checksums[span] = _read(tensor, start, size)
        return watch.checksums[span]
