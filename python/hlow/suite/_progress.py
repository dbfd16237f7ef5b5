"""Runs cases in another process, where a crash or a hang is only a result, and keeps results."""

from __future__ import annotations

import functools
import importlib
import json
import multiprocessing
import time
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from hlow import _engine
from hlow._error import Error
from hlow.suite._case import Cases, Failure, Figures, Setup

PARTS = "operators", "models", "training", "benchmark"


class Result(NamedTuple):
    name: str  # "part/case"
    failure: str | None
    figures: Figures


@functools.cache
def cases_of(part: str) -> Cases:
    cases: Cases = importlib.import_module(f"hlow.suite._{part}").cases()
    return {f"{part}/{name}": case for name, case in cases.items()}


def read(path: Path) -> dict[str, Result]:
    """The latest result of each case. A line that was cut short is left out."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    results = (Result(**json.loads(line)) for line in lines if line.endswith("}}"))
    return {result.name: result for result in results}


def _serve(pipe: Connection, setup: Setup) -> None:
    while name := pipe.recv():
        try:
            pipe.send(Result(name, None, cases_of(name.partition("/")[0])[name](setup) or {}))
        except Exception as error:
            pipe.send(
                Result(
                    name, str(error) if isinstance(error, Failure) else traceback.format_exc(), {}
                )
            )
            return  # A GPU that has faulted would fail every later case.


def _in_one_process(names: Sequence[str], setup: Setup, deadline: float) -> Iterator[Result]:
    """It stops after a failure, and at the deadline."""
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, setup))
    worker.start()
    theirs.close()
    try:
        for name in names:
            ours.send(name)
            if not ours.poll(max(deadline - time.monotonic(), 0)):
                return
            yield (result := ours.recv())
            if result.failure is not None:
                return
    except (EOFError, ConnectionError):
        worker.join()
        yield Result(name, f"the process died with status {worker.exitcode}", {})
    finally:
        worker.kill()
        worker.join()


def run(names: Sequence[str], setup: Setup, seconds: float, path: Path) -> Iterator[Result]:
    """Runs cases in order for as long as there is time, and adds each result to the file."""
    deadline, done = time.monotonic() + seconds, 0

    def kept(result: Result) -> Result:
        with path.open("a", encoding="utf-8") as file:
            print(f"\n{json.dumps(result._asdict())}", end="", file=file)
        return result

    while done < len(names) and time.monotonic() < deadline:
        for result in _in_one_process(names[done:], setup, deadline):
            done += 1
            yield kept(result)
    if names and not done:
        yield kept(Result(names[0], f"it alone took over {seconds:g} seconds", {}))


def start_failure() -> str | None:
    """Why the plugin does not start, which would fail every case."""
    try:
        _engine.engine(None)
    except Error as error:
        return str(error)
    return None
