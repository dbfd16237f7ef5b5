"""torch_xla.distributed.spmd, on hlow.distributed."""

from __future__ import annotations

import collections
import dataclasses
import json
import math
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from hlow import _device, _engine, distributed
from hlow._error import Error
from hlow._pytorch.tensors import add_property
from hlow.compat import launch, runtime
from hlow.compat._registry import provide, provide_values

_PATHS = ("distributed.spmd", "distributed.spmd.xla_sharding", "experimental.xla_sharding")

Spec = Sequence[distributed.Axes]

_state = types.SimpleNamespace(is_spmd=False, mesh=None)


@provide("runtime")
def use_spmd(auto: bool = False) -> None:
    """Marks work whether or not this is called."""
    if auto:
        raise Error("hlow has no automatic sharding; use mark_sharding", "unsupported")
    _state.is_spmd = True


@provide("runtime")
def is_spmd() -> bool:
    return bool(_state.is_spmd)


@provide("runtime")
def global_runtime_device_count() -> int:
    """The devices that a mesh can have. On the CPU it can have any number: $CPU_NUM_DEVICES."""
    return launch.configured_devices() or len(
        json.loads(_engine.engine(None).describe())["devices"]
    )


provide_values("runtime", addressable_runtime_device_count=global_runtime_device_count)


@provide(*_PATHS)
class Mesh(distributed.Mesh):
    def __init__(
        self, device_ids: Any, mesh_shape: Sequence[int], axis_names: Sequence[str] | None = None
    ) -> None:
        self.device_ids = np.asarray(device_ids).reshape(-1)
        self.mesh_shape = tuple(mesh_shape)
        names = axis_names or [f"axis_{i}" for i in range(len(mesh_shape))]
        super().__init__(mesh_shape, names, self.device_ids.tolist())

    def size(self) -> int:
        return len(self.devices)

    def shape(self) -> collections.OrderedDict[str, int]:
        return collections.OrderedDict(zip(self.axis_names, self.sizes, strict=True))

    def get_logical_mesh(self) -> Any:
        return self.device_ids.reshape(self.sizes)


@provide(*_PATHS)
def get_1d_mesh(axis_name: str | None = None) -> Mesh:
    count = global_runtime_device_count()
    return Mesh(range(count), (count,), (axis_name,) if axis_name else None)


@provide(*_PATHS)
def set_global_mesh(mesh: Mesh) -> None:
    _state.mesh = mesh


@provide(*_PATHS)
def get_global_mesh() -> Mesh | None:
    return _state.mesh  # type: ignore[no-any-return]


@provide(*_PATHS)
def mark_sharding(t: Tensor, mesh: Mesh, partition_spec: Spec) -> Tensor:
    """Gives the tensor itself, which has `global_tensor` and `local_shards`."""
    return distributed.shard(t, mesh, partition_spec)


@provide(*_PATHS)
def mark_sharding_with_gradients(t: Tensor, mesh: Mesh, partition_spec: Spec) -> Tensor:
    return distributed._shard(t, *mesh._describe(partition_spec, t.dim()))  # type: ignore[no-any-return]


@provide(*_PATHS)
def clear_sharding(t: Tensor) -> Tensor:
    if mark := getattr(t, "_hlow_sharding", None):
        devices, sizes, names, _, _ = mark
        distributed.shard(t, distributed.Mesh(sizes, names, devices), [None] * t.dim())
        del t.__dict__["_hlow_sharding"]
    return t


@provide(*_PATHS)
@dataclasses.dataclass
class ShardingSpec:
    mesh: Mesh
    partition_spec: Spec
    minibatch: bool = False  # One process feeds the whole mesh, so it changes nothing.

    def can_apply(self, t: Tensor) -> bool:
        return t.dim() == len(self.partition_spec)

    def apply(self, t: Tensor) -> None:
        if self.can_apply(t):
            mark_sharding(t, self.mesh, self.partition_spec)


# ---- Reading a tensor's mark


def _tiles(t: Tensor) -> Any:
    """The devices, with a dimension for each of the tensor's and a last one for copies."""
    devices, sizes, _, axes, dims = t.__dict__["_hlow_sharding"]
    grid = np.reshape(devices, sizes).transpose([*axes, *sorted({*range(len(sizes))} - {*axes})])
    pairs = list(zip(axes, dims, strict=True))
    counts = [math.prod(sizes[a] for a, d in pairs if d == dim) for dim in range(t.dim())]
    return grid.reshape([*counts, -1])


@provide("_XLAC")
def _get_xla_sharding_spec(t: Tensor) -> str:
    if "_hlow_sharding" not in t.__dict__:
        return ""
    tiles = _tiles(t)
    if tiles.shape[-1] == tiles.size:
        return "{replicated}"
    copied = tiles.shape[-1] > 1
    shape, devices = (
        ",".join(map(str, each))
        for each in (tiles.shape if copied else tiles.shape[:-1], tiles.flat)
    )
    return f"{{devices=[{shape}]{devices}{' last_tile_dim_replicate' * copied}}}"


@provide(*_PATHS)
@dataclasses.dataclass
class XLAShard:
    data: Tensor
    indices: list[slice]
    shard_device: str
    replica_id: int


def _local_shards(t: Tensor) -> list[XLAShard]:
    if "_hlow_sharding" not in t.__dict__:
        raise AttributeError("the tensor has no local_shards, as it was not given to mark_sharding")
    tiles, whole, shards = _tiles(t), t.detach().cpu(), {}
    lengths = [-(-size // count) for size, count in zip(t.shape, tiles.shape, strict=False)]
    for (*block, copy), device in np.ndenumerate(tiles):
        indices = [slice(i * n, (i + 1) * n) for i, n in zip(block, lengths, strict=True)]
        name = f"{runtime.device_type()}:{device}"
        shards[device] = XLAShard(whole[tuple(indices)], indices, name, copy)
    return [shards[device] for device in sorted(shards)]


add_property(_device.device().type, "global_tensor", lambda t: t)
add_property(_device.device().type, "local_shards", _local_shards)
