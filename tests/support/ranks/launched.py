"""A script for torch_xla, to be run by `python -m hlow.compat`."""

import sys

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend
import torch_xla.runtime as xr


def main(index, scale):
    dist.init_process_group("xla", init_method="xla://")
    x = torch.full([2], scale * (index + 1), device=torch_xla.device())
    total = xm.all_reduce(xm.REDUCE_SUM, x)
    dist.all_reduce(x, dist.ReduceOp.MAX)
    print(f"{xr.global_ordinal()} of {xr.world_size()}: {total.tolist()} {x.tolist()}\n", end="")


if __name__ == "__main__":
    torch_xla.launch(main, (10,), start_method=sys.argv[1])
