"""Process groups: finding them by name, as a graph's collectives do, and setting them up."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

# torch.distributed has the stores too, but hides them from type checkers.
from torch._C._distributed_c10d import HashStore, Store, TCPStore, _resolve_process_group

__all__ = [
    "HashStore",
    "Store",
    "TCPStore",
    "forgive_next_init",
    "group_named",
    "group_names",
    "start_all_gather",
]


def group_named(name: str) -> dist.ProcessGroup:
    return _resolve_process_group(name)  # type: ignore[arg-type]


def group_names() -> list[tuple[dist.ProcessGroup, str]]:
    """Each group that this rank belongs to, the default one first. Nothing public lists them."""
    return list(dist.distributed_c10d._world.pg_names.items())


def start_all_gather(group: Any, target: torch.Tensor, source: torch.Tensor) -> Any:
    """Into one tensor. The group's `allgather` takes a list of them."""
    return group._allgather_base(target, source)


def forgive_next_init() -> None:
    """init_process_group raises if there is a default group. Its next call will keep that group."""
    original = dist.init_process_group

    def already_done(*args: Any, **kwargs: Any) -> None:
        dist.init_process_group = original
        if not dist.is_initialized():
            original(*args, **kwargs)

    dist.init_process_group = already_done
