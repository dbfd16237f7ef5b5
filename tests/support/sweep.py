"""Runs PyTorch's own operator samples (op_db) through hlow, from saved archives.

With --gradients it compares their gradients instead, through torch.compile or on the device.
With --device it runs them on the device, or the samples of modules or optimizers.
With --gpu it only compiles them, with no GPU present.

Exports are kept in the directory, and so is each verdict, for --resume. Cases run in worker
processes, so a crash or a hang is only a verdict. The exit status is 1 if any verdict is not one
that opinfo/expectations.py allows.
"""

import argparse
import collections
import contextlib
import dataclasses
import faulthandler
import fnmatch
import functools
import gc
import io
import itertools
import json
import multiprocessing
import multiprocessing.connection
import os
import sys
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch

from opinfo.expectations import is_expected
from opinfo.judge import GRADIENT_VERDICTS, VERDICTS, compile_case, judge_case

ALL_DTYPES = "float32,int64,bfloat16,bool,int32,float16,float64,complex64"
SECONDS_PER_CASE = 900


def exporter():
    """Importing op_db and a first export take seconds, which only new exports need pay."""
    from harness import Function
    from opinfo import export

    torch.export.export(Function(torch.sin), (torch.ones(1),))
    return export


def op_names(directory):
    index = directory / "names.json"
    if not index.exists():
        directory.mkdir(parents=True, exist_ok=True)
        index.write_text(json.dumps(list(exporter().OPS)))
    return json.loads(index.read_text())


@dataclasses.dataclass
class Job:
    name: str
    dtype: str
    way: str  # The treatment of shapes.
    root: Path
    verdicts = VERDICTS

    @property
    def is_static(self):
        return self.way == "static"

    @property
    def directory(self):
        return self.root / f"{self.name}.{self.dtype}{'' if self.is_static else '.dynamic'}"

    @property
    def case_file(self):
        return self.directory / "case.pt"

    @property
    def verdict_file(self):
        return self.directory / ("bounded.json" if self.way == "bounded" else "verdict.json")

    def verdict(self):
        return json.loads(self.verdict_file.read_text())

    def is_as_expected(self):
        return is_expected(self.name, self.dtype, self.way, self.verdict()[0])

    def record(self, verdict):
        self.directory.mkdir(exist_ok=True)
        self.verdict_file.write_text(json.dumps(verdict))

    def export(self):
        from opinfo import export, resize

        source = export if self.is_static else resize
        with contextlib.redirect_stderr(io.StringIO()):  # Export prints each graph it gives up on.
            case = source.export_case(self.name, getattr(torch, self.dtype), self.directory)
        draft = self.case_file.with_suffix(f".{os.getpid()}")
        torch.save(case, draft)
        draft.replace(self.case_file)

    def run(self):
        if not self.case_file.exists():
            self.export()
        case = torch.load(self.case_file, weights_only=False)
        self.record(self.judge(case))
        return self.verdict()

    def judge(self, case):
        return judge_case(case, self.directory, padded=self.way == "bounded")


@dataclasses.dataclass
class GradientJob(Job):
    """Its way is "compile" or "device"."""

    samples: int = 2
    verdicts = GRADIENT_VERDICTS

    @property
    def directory(self):
        return self.root / f"{self.name}.{self.dtype}.gradients"

    @property
    def verdict_file(self):
        return self.directory / f"{self.way}.{self.samples}.json"

    def run(self):
        from opinfo.gradients import judge_gradients

        self.record(judge_gradients(self.name, getattr(torch, self.dtype), self.way, self.samples))
        return self.verdict()


@dataclasses.dataclass
class DeviceJob(GradientJob):
    """Its way is "operators", "modules" or "optimizers"."""

    @property
    def directory(self):
        return self.root / f"{self.name}.{self.dtype}.device"

    def run(self):
        from opinfo.device import judge_on_device

        self.record(judge_on_device(self.way, self.name, getattr(torch, self.dtype), self.samples))
        return self.verdict()


def names_for(way, root):
    if way not in ("modules", "optimizers"):
        return op_names(root)
    from opinfo.device import DATABASES

    root.mkdir(parents=True, exist_ok=True)
    return list(DATABASES[way][0])


@dataclasses.dataclass
class GpuJob(Job):
    """It only compiles. Its way is a model of GPU."""

    is_static = True

    @property
    def verdict_file(self):
        return self.directory / f"{self.way}.json"

    def is_as_expected(self):
        return self.verdict()[0] != "crash"

    def judge(self, case):
        return compile_case(case, self.directory, self.way)


def serve(pipe):
    while job := pipe.recv():
        faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
        job.run()
        faulthandler.cancel_dump_traceback_later()
        pipe.send(None)


def start_worker():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve, args=(theirs,), daemon=True).start()
    theirs.close()
    return ours


def run_all(jobs, workers):
    """Yields each job as it ends, and replaces a worker that dies."""
    gc.freeze()  # Collecting would make each worker copy all of PyTorch's pages.
    waiting, idle, busy = collections.deque(jobs), [], {}
    while waiting or busy:
        while waiting and len(busy) < workers:
            worker = idle.pop() if idle else start_worker()
            busy[worker] = waiting.popleft()
            worker.send(busy[worker])
        for worker in multiprocessing.connection.wait(busy):
            job = busy.pop(worker)
            try:
                worker.recv()
                idle.append(worker)
            except EOFError:
                job.record(["crash", "the process died"])
            yield job
    for worker in idle:
        worker.send(None)


def summarise(jobs):
    verdicts = jobs[0].verdicts if jobs else VERDICTS
    print("\n| dtype | way | OpInfos |", " | ".join(verdicts[1:]), "| pass, % |")
    print("|---" * (len(verdicts) + 3) + "|")
    for kind, group in itertools.groupby(jobs, lambda job: (job.dtype, job.way)):
        counts = collections.Counter(job.verdict()[0] for job in group)
        exported = counts.total() - counts["absent"]
        cells = [*kind, exported, *(counts[verdict] for verdict in verdicts[1:])]
        share = 100 * counts["pass"] / max(exported, 1)
        print("|", " | ".join(map(str, cells)), f"| {share:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="OpInfo names, with wildcards")
    parser.add_argument("--dtypes", default=ALL_DTYPES, help="default: %(default)s")
    parser.add_argument("--shapes", default="static", help="any of static,specialised,bounded")
    parser.add_argument("--gradients", help="any of compile,device")
    parser.add_argument("--device", help="any of operators,modules,optimizers")
    parser.add_argument("--gpu", help="only compile, for a model such as h100")
    parser.add_argument(
        "--samples", type=int, default=2, help="for --gradients and --device; default: 2"
    )
    parser.add_argument("--directory", type=Path, default="build/sweep")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--resume", action="store_true", help="keep the verdicts that exist")
    parser.add_argument("--failed", action="store_true", help="keep only those that passed")
    options = parser.parse_args()

    root = options.directory / torch.__version__
    make = functools.partial(GradientJob, samples=options.samples) if options.gradients else Job
    make = functools.partial(DeviceJob, samples=options.samples) if options.device else make
    make = GpuJob if options.gpu else make
    jobs = [
        make(name, dtype, way, root)
        for dtype in options.dtypes.split(",")
        for way in (options.gpu or options.device or options.gradients or options.shapes).split(",")
        for name in names_for(way, root)
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.names)
    ]

    def is_kept(job):
        if not job.verdict_file.exists():
            return False
        return options.resume or (options.failed and job.verdict()[0] in ("absent", "pass"))

    kept, todo = [job for job in jobs if is_kept(job)], [job for job in jobs if not is_kept(job)]
    if not all(job.case_file.exists() for job in todo):
        exporter()
    for job in itertools.chain(kept, run_all(todo, options.jobs)):
        verdict, detail = job.verdict()
        if verdict not in ("absent", "pass"):
            print(f"{verdict:12}{job.name} {job.dtype} {job.way}: {detail[:600]}", flush=True)
    summarise(jobs)
    unexpected = [job for job in jobs if not job.is_as_expected()]
    for job in unexpected:
        print(f"Not in the expectations: {job.verdict()[0]} for {job.name} {job.dtype} {job.way}")
    return bool(unexpected)


if __name__ == "__main__":
    sys.exit(main())
