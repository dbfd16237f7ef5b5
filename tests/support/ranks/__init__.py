"""Runs a function on several ranks of a Gloo group, over loopback.

The ranks are forked from a server that has imported PyTorch and has never used hlow. The functions
that they run are in this package's modules, as a test module cannot be imported by name.
"""

import contextlib
import datetime
import multiprocessing
import os
import pathlib
import tempfile
import time
import traceback

import torch
import torch.distributed as dist

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["torch", "torch._dynamo", "torch.export.pt2_archive._package"])


def _rank(function, rank, size, folder, timeout, environment, args):
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    try:
        dist.init_process_group(
            "gloo",
            init_method=f"file://{folder}/store",
            rank=rank,
            world_size=size,
            timeout=datetime.timedelta(seconds=timeout),
        )
        torch.save(function(*args), folder / f"{rank}.pt")
    except BaseException:
        (folder / f"{rank}.txt").write_text(traceback.format_exc())
    else:
        dist.destroy_process_group()


def on_ranks(size, function, *args, timeout=90, dying=()):
    """What the function gives on each rank. Those in `dying` are expected to give nothing."""
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        common = size, folder, timeout, dict(os.environ), args
        processes = [
            context.Process(target=_rank, args=(function, rank, *common)) for rank in range(size)
        ]
        deadline = time.monotonic() + 3 * timeout
        for process in processes:
            process.start()
        try:
            for process in processes:
                process.join(max(0, deadline - time.monotonic()))
        finally:
            for process in processes:
                process.kill()
        problems = [f"{path.stem}: {path.read_text()}" for path in sorted(folder.glob("*.txt"))]
        assert not problems, "\n".join(problems)
        living = [rank for rank in range(size) if rank not in dying]
        assert [processes[rank].exitcode for rank in living] == [0] * len(living)
        return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in living]


@contextlib.contextmanager
def fake_world(size, rank=0):
    """PyTorch's fake process group, under which one process can export for many."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=rank, world_size=size, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()
