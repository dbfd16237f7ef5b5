"""Every collective under each of its signatures, as one program that each rank runs."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.tensor
from torch.utils import _pytree as pytree

import hlow
import hlow.distributed
from harness import Function

named, listed = torch.ops._c10d_functional, torch.ops.c10d_functional

REDUCTIONS = {
    "float32": "sum avg product min max",
    "bfloat16": "sum avg max",
    "complex64": "sum avg",
    "int64": "sum product min max band bor bxor",
    "uint8": "sum bxor",
    "bool": "product max band bor bxor",
}


def inputs(rank):
    """Small whole numbers, so that the order of a reduction changes nothing."""
    x = torch.randint(-4, 5, (8, 4), generator=torch.Generator().manual_seed(rank))
    made = {name: x.to(getattr(torch, name)) for name in REDUCTIONS}
    return made | {"complex64": torch.complex(x.float(), x.flip(0).float())}


def by_name(xs, group):
    x, y, name, size = xs["float32"], xs["int64"], group.group_name, group.size()
    shares = [8 // size] * size
    ring = [*range(1, size), 0]
    return {
        "all_reduce": named.all_reduce(x, "sum", name),
        "all_reduce avg": named.all_reduce(x, "avg", name),
        "all_reduce band": named.all_reduce(y, "band", name),
        "all_reduce scalar": named.all_reduce(x[0, 0], "sum", name),
        "all_reduce empty": named.all_reduce(x[:0], "sum", name),
        "all_reduce strided": named.all_reduce(x.t(), "sum", name),
        "all_reduce_": named.all_reduce_(x + 1, "max", name),
        "all_reduce_coalesced": named.all_reduce_coalesced([x, x[0] * 2], "avg", name),
        "all_reduce_coalesced_": named.all_reduce_coalesced_([y + 1, y[0] * 2], "min", name),
        "all_gather": named.all_gather_into_tensor(x, size, name),
        "all_gather bool": named.all_gather_into_tensor(xs["bool"], size, name),
        "all_gather_out": named.all_gather_into_tensor_out(
            x, size, name, out=x.new_zeros(8 * size, 4)
        ),
        "all_gather_coalesced": named.all_gather_into_tensor_coalesced([x, x[0]], size, name),
        "reduce_scatter": named.reduce_scatter_tensor(x, "sum", size, name),
        "reduce_scatter avg": named.reduce_scatter_tensor(x, "avg", size, name),
        "reduce_scatter max": named.reduce_scatter_tensor(x, "max", size, name),
        "reduce_scatter bxor": named.reduce_scatter_tensor(y, "bxor", size, name),
        "reduce_scatter_out": named.reduce_scatter_tensor_out(
            x, "sum", size, name, out=x.new_zeros(8 // size, 4)
        ),
        "reduce_scatter_coalesced": named.reduce_scatter_tensor_coalesced(
            [x, x[0]], "sum", size, name
        ),
        "all_to_all": named.all_to_all_single(x, shares, shares, name),
        "broadcast": named.broadcast(x, 1, name),
        "broadcast_": named.broadcast_(y + 1, size - 1, name),
        "reduce": named.reduce(x, 1, "sum", name),
        "gather": named.gather(x, 1, name),
        "scatter": named.scatter(x, 1, name),
        "permute": hlow.distributed.permute(x, ring, group),
        "permute some": hlow.distributed.permute(y, [1] + [None] * (size - 1), group),
        "gather along 1": functional.all_gather_single(x, 1, group),
        "shard_dim_alltoall": torch.ops._dtensor.shard_dim_alltoall(x, 0, 1, name),
    }


def by_ranks(xs):
    x, size = xs["float32"], dist.get_world_size()
    where = "", list(range(size)), size
    return {
        "all_reduce": listed.all_reduce(x, "sum", *where),
        "all_reduce product": listed.all_reduce(xs["int64"], "product", *where),
        "all_reduce_coalesced": listed.all_reduce_coalesced([x, x[0] * 2], "max", *where),
        "all_gather": listed.all_gather_into_tensor(x, *where),
        "all_gather_coalesced": listed.all_gather_into_tensor_coalesced([x, x[0]], *where),
        "reduce_scatter": listed.reduce_scatter_tensor(x, "avg", *where),
        "reduce_scatter_coalesced": listed.reduce_scatter_tensor_coalesced(
            [x, x[0]], "sum", *where
        ),
        "all_to_all": listed.all_to_all_single(x, None, None, *where),
        "broadcast": listed.broadcast(x, 1, *where),
    }


def in_place(xs):
    """torch.distributed's own calls, which tracing turns into the functional ones."""
    x, size = xs["float32"], dist.get_world_size()
    whole, gathered, part = x.clone(), x.new_zeros(8 * size, 4), x.new_zeros(8 // size, 4)
    dist.all_reduce(whole[2:4], dist.ReduceOp.MIN)
    dist.all_gather_single(gathered, x)
    dist.reduce_scatter_single(part, x)
    return {"all_reduce": whole, "all_gather": gathered, "reduce_scatter": part}


def everything(xs, subgroup):
    world = dist.group.WORLD
    found = {
        "world": by_name(xs, world),
        "in place": in_place(xs),
        "reductions": {
            f"{dtype} {op}": named.all_reduce(xs[dtype], op, world.group_name)
            for dtype, ops in REDUCTIONS.items()
            for op in ops.split()
        },
    }
    if subgroup:
        found["subgroup"] = by_name(xs, subgroup)
    waited = pytree.tree_map(named.wait_tensor, found)
    return waited | {"ranks": pytree.tree_map(listed.wait_tensor, by_ranks(xs))}


def uneven(x):
    """Rank r sends r + 1 rows to each, after a size that only running can tell."""
    rank, size, name = dist.get_rank(), dist.get_world_size(), dist.group.WORLD.group_name
    total = named.wait_tensor(named.all_reduce(x, "sum", name))
    picked = x[x[:, 0] > 0].sum(0) if rank else torch.ones(total[0, 0].abs().long().item()).sum()
    rows = (x + picked).repeat(2, 1)[: size * (rank + 1)]
    moved = named.all_to_all_single(rows, [*range(1, size + 1)], [rank + 1] * size, name)
    shifted = functional.permute_tensor(x.flatten(), [*range(1, size), 0], dist.group.WORLD)
    return named.wait_tensor(moved), shifted + 0


def run_all(archive):
    """Gives Gloo's results and hlow's. Rank 0 leaves the program in `archive`."""
    rank, size = dist.get_rank(), dist.get_world_size()
    subgroup = [dist.new_group([i, i + 2]) for i in range(2)][rank % 2] if size == 4 else None
    xs = inputs(rank)
    exported = torch.export.export(Function(lambda xs: everything(xs, subgroup)), (xs,))
    if rank == 0:
        torch.export.save(exported, archive)
    x = xs["float32"]
    own = torch.export.export(Function(uneven), (x,))
    expected = everything(xs, subgroup) | {"uneven": uneven(x)}
    return expected, hlow.load(exported)(xs) | {"uneven": hlow.load(own)(x)}
