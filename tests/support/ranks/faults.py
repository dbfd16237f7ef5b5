"""Ranks that fail, die or differ. Each function gives what its rank saw."""

import datetime
import os
import time

import torch
import torch.distributed as dist

import hlow
from ranks.collectives import named


def total(x):
    return named.wait_tensor(named.all_reduce(x, "sum", "0"))


def outcome(function, *args):
    """The result or the error's message, and the seconds that it took."""
    start = time.monotonic()
    try:
        seen = function(*args)
    except hlow.Error as error:
        seen = str(error)
    return seen, time.monotonic() - start


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, x, index, kind):
        picked = x[index]
        if kind == "all_reduce":
            picked = total(picked)
        elif kind == "all_gather":
            picked = named.all_gather_into_tensor(picked, 2, "0")[2:6]
        elif kind == "reduce_scatter":
            picked = named.reduce_scatter_tensor(picked.repeat(2), "sum", 2, "0")
        elif kind == "all_to_all":
            picked = named.all_to_all_single(picked, [2, 2], [2, 2], "0")
        else:
            picked = named.broadcast(picked, 1, "0")
        self.seen += total(picked)
        return self.seen.clone()


KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast")


def bad_indices():
    """Rank 1 has a bad index, then both do, and then neither."""
    x, good, bad = torch.ones(4), torch.arange(4), torch.arange(4) + 1
    seen = {}
    for kind in KINDS:
        program = hlow.export(Lookup(), (x, good, kind))
        program(x, good, kind)
        indices = bad if dist.get_rank() else good, bad, good
        seen[kind] = [outcome(program, x, index, kind) for index in indices]
    return seen


def differing_programs():
    """Rank 0 never uses the first result, and its peer is first hlow and then eager PyTorch."""

    def forward(x):
        first, second = total(x), total(2 * x)
        parts = named.reduce_scatter_tensor(second, "sum", 2, "0")
        whole = named.all_gather_into_tensor(named.wait_tensor(parts), 2, "0")
        moved = named.all_to_all_single(named.wait_tensor(whole), [2, 2], [2, 2], "0")
        last = named.wait_tensor(named.broadcast(named.wait_tensor(moved), 1, "0"))
        return first + last if dist.get_rank() else last

    x = torch.ones(4)
    program = hlow.export(forward, (x,))
    return program(x), (forward if dist.get_rank() else program)(x)


def in_a_loop():
    def step(i, x):
        return i + 1, total(x).clone()

    def forward(x, trips):
        return torch.while_loop(lambda i, _: i < trips, step, (torch.tensor(0), x))[1]

    args = torch.ones(2), torch.tensor(3)
    return hlow.export(forward, args)(*args)


def survivable():
    return bad_indices(), differing_programs(), in_a_loop()


def silence_and_death():
    """Rank 1 ignores one group's collective, and then dies before the world's."""
    patient = dist.new_group(timeout=datetime.timedelta(seconds=2))
    x = torch.ones(3)
    waits = hlow.export(lambda x: named.all_reduce(x, "sum", patient.group_name), (x,))
    program = hlow.export(total, (x,))
    program(x)
    ignored = outcome(waits, x) if dist.get_rank() == 0 else None
    dist.barrier()
    if dist.get_rank() == 1:
        os._exit(3)
    return ignored, outcome(program, x)
