"""Runs PyTorch's own operator samples (op_db) through hlow, from saved archives.

Exports are kept in the directory, and so is each verdict, for --resume. Cases run in worker
processes, so a crash or a hang is only a verdict.
"""

import argparse
import collections
import faulthandler
import fnmatch
import gc
import json
import multiprocessing
import multiprocessing.connection
import os
import sys
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch

from opinfo.judge import VERDICTS, judge_case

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


def run_case(name, dtype, directory, export_only):
    saved = directory / "case.pt"
    if not saved.exists():
        from opinfo.export import export_case

        with open(os.devnull, "w") as nowhere:  # Export prints each graph that it gives up on.
            sys.stderr = nowhere
            case = export_case(name, getattr(torch, dtype), directory)
            sys.stderr = sys.__stderr__
        torch.save(case, saved.with_suffix(".part"))
        saved.with_suffix(".part").replace(saved)
    if not export_only:
        verdict = judge_case(torch.load(saved, weights_only=False), directory)
        (directory / "verdict.json").write_text(json.dumps(verdict))


def serve(pipe, export_only):
    while case := pipe.recv():
        faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
        run_case(*case, export_only)
        faulthandler.cancel_dump_traceback_later()
        pipe.send(None)


def start_worker(export_only):
    ours, theirs = multiprocessing.Pipe()
    fork = multiprocessing.get_context("fork")
    fork.Process(target=serve, args=(theirs, export_only), daemon=True).start()
    theirs.close()
    return ours


def run_all(cases, jobs, export_only):
    """Yields each case as it ends, and replaces a worker that dies."""
    gc.freeze()  # Collecting would make each worker copy all of PyTorch's pages.
    waiting, idle, busy = collections.deque(cases), [], {}
    while waiting or busy:
        while waiting and len(busy) < jobs:
            worker = idle.pop() if idle else start_worker(export_only)
            busy[worker] = waiting.popleft()
            worker.send(busy[worker])
        for worker in multiprocessing.connection.wait(busy):
            case = busy.pop(worker)
            try:
                worker.recv()
                idle.append(worker)
            except EOFError:
                case[2].mkdir(exist_ok=True)
                (case[2] / "verdict.json").write_text(json.dumps(["crash", "the process died"]))
            yield case
    for worker in idle:
        worker.send(None)


def verdict_of(case):
    return json.loads((case[2] / "verdict.json").read_text())


def show(case):
    verdict, detail = verdict_of(case)
    if verdict not in ("absent", "pass"):
        print(f"{verdict:8}{case[0]} {case[1]}: {detail[:600]}", flush=True)


def summarise(cases, dtypes):
    print("\n| dtype | exported |", " | ".join(VERDICTS[1:]), "| pass, % |")
    print("|---" * (len(VERDICTS) + 2) + "|")
    for dtype in dtypes:
        counts = collections.Counter(verdict_of(case)[0] for case in cases if case[1] == dtype)
        exported = counts.total() - counts["absent"]
        cells = [dtype, exported, *(counts[verdict] for verdict in VERDICTS[1:])]
        print(
            "|", " | ".join(map(str, cells)), f"| {100 * counts['pass'] / max(exported, 1):.1f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="OpInfo names, with wildcards")
    parser.add_argument("--dtypes", default=ALL_DTYPES, help="default: %(default)s")
    parser.add_argument("--directory", type=Path, default="build/sweep")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--resume", action="store_true", help="keep the verdicts that exist")
    parser.add_argument("--failed", action="store_true", help="keep only those that passed")
    parser.add_argument("--export-only", action="store_true")
    options = parser.parse_args()

    root, dtypes = options.directory / torch.__version__, options.dtypes.split(",")
    names = [n for n in op_names(root) if any(fnmatch.fnmatchcase(n, p) for p in options.names)]
    cases = [(name, dtype, root / f"{name}.{dtype}") for dtype in dtypes for name in names]

    def is_done(case):
        if options.export_only:
            return (case[2] / "case.pt").exists()
        if not (case[2] / "verdict.json").exists():
            return False
        return options.resume or (options.failed and verdict_of(case)[0] in ("absent", "pass"))

    todo = [case for case in cases if not is_done(case)]
    if not all((case[2] / "case.pt").exists() for case in todo):
        exporter()
    for case in () if options.export_only else [case for case in cases if case not in todo]:
        show(case)
    for case in run_all(todo, options.jobs, options.export_only):
        if not options.export_only:
            show(case)
    if options.export_only:
        return 0
    summarise(cases, dtypes)
    return any(verdict_of(case)[0] in ("wrong", "crash") for case in cases)


if __name__ == "__main__":
    sys.exit(main())
