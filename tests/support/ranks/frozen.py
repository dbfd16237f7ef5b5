"""What each rank does to see whether a collective's write to a frozen weight is noticed."""

import torch
import torch.distributed as dist

from hlow._compile import contents

WIDTH = 160  # Too large for the checksum to be taken on every call.


def changed_by_collectives():
    rank = dist.get_rank()
    tensor, changed = torch.full((WIDTH, WIDTH), rank + 1.0), []
    for collective in (
        lambda: dist.broadcast(tensor, 0),
        lambda: dist.all_reduce(tensor),
        lambda: dist.all_gather_single(tensor, torch.zeros(WIDTH // 2, WIDTH)),
        lambda: dist.recv(tensor, 0) if rank else dist.send(torch.ones_like(tensor), 1),
    ):
        before = contents.checksum(tensor)
        collective()
        changed.append(contents.checksum(tensor) != before)
    return changed
