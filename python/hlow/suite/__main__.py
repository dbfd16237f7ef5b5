"""python -m hlow.suite: its arguments and its report."""

from __future__ import annotations

import argparse
import fnmatch
import importlib.util
import os
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hlow import _engine

if TYPE_CHECKING:
    from hlow.suite._progress import Result

_UNFINISHED = 3


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m hlow.suite",
        description="Tests hlow on this machine's GPU, and times it beside eager and Inductor. It "
        "needs no network. It stops when its time is up, and the same command goes on from there.",
        epilog="Exits with 0 if all passed, 1 if a case failed, 2 on a usage error, and 3 if "
        "cases are left.",
    )
    add = parser.add_argument
    add(
        "cases",
        nargs="*",
        metavar="CASE",
        help="operators, models, training, benchmark, or a pattern such as 'models/resnet*' "
        "(default: all)",
    )
    add("--plugin", help="a plugin's name or path (default: $HLOW_PLUGIN, then cuda)")
    add("--results", type=Path, default="hlow-suite.jsonl", help="(default: %(default)s)")
    add("--minutes", type=float, default=9, help="how long to run (default: %(default)s)")
    add("--again", action="store_true", help="repeat the cases that failed")
    add("--small", action="store_true", help="shrink the models, to try the suite itself")
    return parser


def _select(patterns: Sequence[str]) -> list[str]:
    from hlow.suite._progress import PARTS, cases_of

    whole = [each if "/" in each else f"{each}/*" for each in patterns or PARTS]
    parts = [part for part in PARTS if any(each.startswith(f"{part}/") for each in whole)]
    names = (name for part in parts for name in cases_of(part))
    return [
        name
        for name in names
        if any(name == each or fnmatch.fnmatchcase(name, each) for each in whole)
    ]


def _print(result: Result) -> None:
    figures = "".join(f"  {name}: {value:.3g}" for name, value in result.figures.items())
    print("pass" if result.failure is None else "FAIL", f" {result.name}{figures}", flush=True)


def _report(results: Sequence[Result], left: int) -> int:
    from hlow.suite._benchmark import RATIO

    failed = [each for each in results if each.failure is not None]
    for result in failed:
        print(f"\n{result.name}\n{result.failure}")
    if ratios := [each.figures[RATIO] for each in results if RATIO in each.figures]:
        mean = statistics.geometric_mean(ratios)
        print(f"\n{RATIO}, geometric mean of {len(ratios)} model(s): {mean:.2f}")
    print(f"\n{len(results) - len(failed)} passed, {len(failed)} failed, {left} left")
    if left:
        print("Run the same command again to go on.")
    return _UNFINISHED if left else int(bool(failed))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if not importlib.util.find_spec("torch"):
        parser.error("the suite compares with PyTorch, which is not installed")
    from hlow.suite import _progress
    from hlow.suite._case import Setup

    if not (names := _select(options.cases)):
        parser.error(f"no case is named {' or '.join(options.cases)}")
    os.environ["HLOW_PLUGIN"] = os.fsdecode(_engine.plugin_name(options.plugin, default="cuda"))
    try:
        options.results.touch()
        known = _progress.read(options.results)
    except (OSError, TypeError, ValueError) as error:
        parser.error(f"cannot keep results in {options.results}: {error}")
    if options.again:
        known = {name: result for name, result in known.items() if result.failure is None}
    waiting = [name for name in names if name not in known]
    if waiting and (fault := _progress.start_failure()):
        print(f"{parser.prog}: {fault}", file=sys.stderr)
        return 1
    for result in _progress.run(
        waiting, Setup(options.small), 60 * options.minutes, options.results
    ):
        _print(result)
        known[result.name] = result
    results = [known[name] for name in names if name in known]
    return _report(results, len(names) - len(results))


if __name__ == "__main__":
    sys.exit(main())
