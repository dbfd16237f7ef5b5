"""The operator hlow::permute, which names every rank's target, as a program for all ranks must."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from hlow._error import Error
from hlow._pytorch.process_groups import group_named


@torch.library.custom_op(
    "hlow::permute", mutates_args=(), schema="(Tensor x, int[] targets, str group_name) -> Tensor"
)
def _permute(x: Tensor, targets: list[int], group_name: str) -> Tensor:
    group = group_named(group_name)
    if len(targets) != group.size():
        raise Error(f"a permutation needs a target for each of the group's {group.size()} ranks")
    sent = [x.nbytes * (rank == targets[group.rank()]) for rank in range(group.size())]
    received = [x.nbytes * (target == group.rank()) for target in targets]
    result = x.new_zeros(x.shape)
    source, target = (each.flatten().view(torch.uint8) for each in (x.contiguous(), result))
    dist.all_to_all_single(target[: sum(received)], source[: sum(sent)], received, sent, group)
    return result


def _keep_arguments(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.targets, ctx.group_name = inputs[1:]


def _permute_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    targets, group_name = ctx.targets, ctx.group_name
    sources = [targets.index(rank) if rank in targets else -1 for rank in range(len(targets))]
    return _permute(gradient, sources, group_name), None, None


_permute.register_fake(lambda x, *_: x.new_empty(x.shape))
_permute.register_autograd(_permute_backward, setup_context=_keep_arguments)


def permute(
    tensor: Tensor, targets: Sequence[int | None], group: dist.ProcessGroup | str | None = None
) -> Tensor:
    """The group's rank i sends its tensor to targets[i], unless that is None.

    A rank that is sent nothing gets zeros. `group` may be a name, and is by default the world.
    """
    given = [each for each in targets if each is not None]
    if len(set(given)) != len(given) or any(not 0 <= each < len(targets) for each in given):
        raise Error(f"the targets must be different ranks of the group, not {list(targets)}")
    if group is None and not dist.is_initialized():
        raise Error("permute needs the name of a group, as torch.distributed is not set up")
    name = group if isinstance(group, str) else (group or dist.group.WORLD).group_name  # type: ignore[union-attr]
    return _permute(tensor, [-1 if each is None else each for each in targets], name)  # type: ignore[no-any-return]
