"""Exits straight after a collective, while Gloo's threads run only on an idle processor."""

import os
import pathlib

import torch
import torch.distributed as dist

import hlow

dist.init_process_group("gloo")
x = torch.ones(3, device=hlow.device())
dist.all_reduce(x)
core = sorted(os.sched_getaffinity(0))[:1]
for task in pathlib.Path("/proc/self/task").iterdir():
    os.sched_setaffinity(int(task.name), core)
    if "gloo_runloop" in (task / "comm").read_text():
        os.sched_setscheduler(int(task.name), os.SCHED_IDLE, os.sched_param(0))
dist.all_reduce(x)
print(f"{x.tolist()}\n", end="")
