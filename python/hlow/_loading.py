"""The two ways to get a Program."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from hlow import _core, _custom, _tree, _world
from hlow._engine import StrPath
from hlow._error import Error
from hlow._numerics import Precision
from hlow._program import Program
from hlow._runner import Runner, Settings
from hlow._sizing import Buckets, Shapes

if TYPE_CHECKING:
    import torch
    from torch.export import ExportedProgram


def _assume_default_dtype(graph: _core.Graph) -> _core.Graph:
    """Where the graph does not show its own, PyTorch too would run it with that of this process."""
    if torch := sys.modules.get("torch"):
        from hlow import _torch

        graph.assume_default_dtype(_torch.dtype_code(torch.get_default_dtype()))
    return graph


def _load_archive(path: StrPath, program: str | None, settings: Settings) -> Program:
    graph = _assume_default_dtype(_core.read_graph(os.fsencode(path), program))
    _custom.declare(graph)
    return Program(Runner(settings.place(graph), settings))


def _load_exported(
    exported: ExportedProgram, settings: Settings, default_dtype: torch.dtype | None = None
) -> Program:
    from hlow import _export

    inputs, outputs = map(_tree.from_spec, exported.call_spec)
    graph = _assume_default_dtype(_export.to_graph(exported, default_dtype))
    return Program(Runner(settings.place(graph), settings), (inputs, outputs))


def load(
    source: StrPath | ExportedProgram,
    *,
    program: str | None = None,
    plugin: StrPath | None = None,
    shapes: Shapes = "auto",
    buckets: Buckets = None,
    replicas: int | None = None,
    groups: _world.Groups | None = None,
    device: int | str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
    trust: bool = False,
    compile: bool = True,
    mmap: bool = False,
) -> Program:
    """Loads a .pt2 file or a saved directory, or takes a snapshot of an ExportedProgram.

    `plugin` is "cpu", "cuda", "tpu" or the path of a PJRT plugin; by default $HLOW_PLUGIN, then
    "cpu". The program has its own copy of the weights, so the file may be replaced or deleted.
    `program` names one of the programs in an archive that holds several.

    Unless a plugin is named, CUDA tensors choose "cuda" and their GPU. `device` is a GPU's number,
    or for `Program.compile` alone a model such as "h100". On an accelerator, float32 follows
    PyTorch's precision settings, or else `precision`: "highest", "high" or "medium".

    Sizes that vary are served by a few executables. With shapes="specialised" each new set of
    sizes is compiled, and with shapes="bounded" one executable serves them all. `buckets` sets the
    sizes to compile for, in a list or as in {"ids": {1: [64, 512]}}.

    With `replicas`, the program runs on that many devices of this process, and `groups` gives the
    ranks of the process groups that its collectives name. Without, they go to torch.distributed.

    `threads` is how many compute on the CPU: by default PyTorch's number if it is imported, then
    $OMP_NUM_THREADS, and at most what the process may use.

    A compiled program's executables are machine code, and are used only with `trust=True`.
    `compile=False` implies that, and raises an error where it would otherwise compile. Such a
    program reads its files as it needs them, so they may be replaced but not written into. With
    `mmap=True` the weights stay in their files, which processes then share.
    """
    settings = Settings(
        plugin, shapes, buckets, replicas, groups, device, precision, threads, trust, compile, mmap
    )
    if isinstance(source, str | bytes | os.PathLike):
        return _load_archive(source, program, settings)
    exporter = sys.modules.get("torch.export")
    if not exporter or not isinstance(source, exporter.ExportedProgram):
        raise Error(
            f"hlow.load takes a path or an ExportedProgram, not a {type(source).__name__}; "
            "for a module, use hlow.export"
        )
    if program is not None:
        raise Error("`program` chooses within an archive, but this is one ExportedProgram")
    return _load_exported(source, settings)


def _tracing_collectives() -> contextlib.AbstractContextManager[None]:
    if not _world.distributed():
        return contextlib.nullcontext()
    from hlow._permute import permute
    from hlow._pytorch.collectives import permutations_traced_as

    return permutations_traced_as(permute)


def export(
    module: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    *,
    plugin: StrPath | None = None,
    shapes: Shapes = "auto",
    buckets: Buckets = None,
    replicas: int | None = None,
    groups: _world.Groups | None = None,
    device: int | str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
) -> Program:
    """Exports a module or a function with `torch.export.export`, and loads the result."""
    import torch

    from hlow import _export

    settings = Settings(plugin, shapes, buckets, replicas, groups, device, precision, threads)
    with _tracing_collectives():
        exported = _export.trace(module, args, kwargs, dynamic_shapes)
    return _load_exported(exported, settings, torch.get_default_dtype())
