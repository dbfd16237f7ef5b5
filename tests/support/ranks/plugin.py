"""A rank whose plugin does its own collectives: mock_cuda.c."""

import os

import torch
import torch.distributed as dist

import hlow
from ranks.collectives import named
from ranks.faults import outcome, total


def run(plugin):
    def forward(x, index):
        named.all_gather_into_tensor(x, 2, "0")  # Only another rank might want this.
        return total(x[index])

    log = plugin.with_name(f"{dist.get_rank()}.log")
    os.environ.update(MOCK_LOG=str(log), LOCAL_RANK=str(5 + dist.get_rank()), HLOW_CACHE_DIR="")
    x, index = torch.arange(3.0), torch.tensor([2, 1])
    program = hlow.export(forward, (x, index), plugin=plugin)
    alone = hlow.export(lambda x: x + 1, (x,), plugin=plugin)
    results = program(x, index), outcome(program, x, index + 1)[0], alone(x)
    too_many = hlow.export(lambda x: x + 1, (x,), plugin=plugin, replicas=2)
    return *results, outcome(too_many.call_replicas, [(x,), (x,)])[0], log.read_text("latin-1")
