"""Collectives on the hlow device. Each function gives what it got, and what it should have got."""

import torch
import torch.distributed as dist
from torch.utils import _pytree as pytree

import hlow
from ranks import collectives, faults, train


def process_group_calls(device):
    rank = dist.get_rank()
    x = collectives.inputs(rank)["float32"].to(device) + 0
    found = {name: x.clone() for name in ("reduce", "broadcast", "view", "async", "received")}
    dist.all_reduce(found["view"][2:4], dist.ReduceOp.AVG)
    if rank == 0:
        x.sum().item()  # Only this rank ends its trace here.
    dist.barrier()
    dist.all_reduce(found["async"], async_op=True).wait()
    dist.broadcast(found["broadcast"], 1)
    dist.reduce(found["reduce"], 0)
    dist.all_gather_single(found.setdefault("gathered", x.new_empty(16, 4)), x)
    dist.all_gather(found.setdefault("list", [torch.empty_like(x) for _ in range(2)]), x)
    dist.reduce_scatter_single(found.setdefault("part", x.new_empty(4, 4)), x)
    dist.all_to_all_single(found.setdefault("moved", torch.empty_like(x)), x)
    dist.send(x, 1) if rank == 0 else dist.recv(found["received"], 0)
    dist.all_gather_object(found.setdefault("objects", [None, None]), rank)
    if rank:
        del found["reduce"]  # Gloo leaves anything there.
    xs = {name: each.to(device) for name, each in collectives.inputs(rank).items()}
    by_name = collectives.by_name(xs, dist.group.WORLD)
    return found, pytree.tree_map(collectives.named.wait_tensor, by_name)


def bad_index(device):
    x, index = torch.ones(2, device=device), torch.tensor([2 * dist.get_rank()], device=device)
    message, _ = faults.outcome(dist.all_reduce, x[index])
    dist.all_reduce(x)
    return "out of range" in message, "rank 1 failed before" in message, x


def xla_model_calls(device):
    import torch_xla.core.xla_model as xm

    rank = dist.get_rank()
    a, b = xs = torch.arange(16.0).view(2, 2, 4)
    x, pair = xs[rank].to(device), [xs[rank].to(device), xs[rank, 0].long().to(device)]
    copies = [xs[rank].to(device)]
    xm.collective_broadcast(copies, root_ordinal=1)
    halves = [each.chunk(2, 1)[rank] for each in (a, b)]
    return [
        (xm.all_reduce(xm.REDUCE_SUM, x, scale=0.5), (a + b) / 2),
        (xm.all_reduce(xm.REDUCE_MUL, pair), [a * b, (a * b)[0].long()]),
        (xm.all_reduce(xm.REDUCE_MAX, x, groups=[[0], [1]]), xs[rank]),
        (xm.all_gather(x, dim=1), torch.cat([a, b], 1)),
        (xm.all_gather(x, groups=[[1, 0]]), torch.cat([b, a])),
        (xm.reduce_scatter(xm.REDUCE_SUM, x, 2.0, 1, 2), 2 * sum(halves)),
        (xm.all_to_all(x, 1, 0, 2), torch.cat(halves)),
        (xm.collective_permute(x, [[0, 1]]), rank * a),
        (copies, [b]),
        (xm.mesh_reduce("total", rank + 1, sum), 3),
        (xm.rendezvous("here", bytes([rank])) == [b"\0", b"\1"], True),
    ]


def everything():
    hlow.compat.install()
    import torch_xla.core.xla_model as xm

    device, rank, rows = hlow.device(), dist.get_rank(), train.own_rows()
    eager = train.train(train.Network())

    def step(optimizer):
        xm.optimizer_step(optimizer, barrier=True)

    pairs = {
        "process group": (process_group_calls(device), process_group_calls("cpu")),
        "bad index": (bad_index(device), (rank == 1, rank == 0, torch.full([2], 2.0))),
        "xla_model": tuple(zip(*xla_model_calls(device), strict=True)),
        "optimizer_step": (train.train(train.Network().to(device), rows, device, step), eager),
        "fallbacks": (len(hlow.metrics()["fallbacks"]), 0),
    }
    return pytree.tree_map_only(torch.Tensor, lambda each: each.cpu(), pairs)


def data_parallel():
    wrapped = torch.nn.parallel.DistributedDataParallel(train.Network().to(hlow.device()))
    return train.train(wrapped, train.own_rows(), hlow.device()), train.train(train.Network())
