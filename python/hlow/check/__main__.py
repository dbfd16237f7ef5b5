"""python -m hlow.check: the seven stages for operators and archives."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from hlow import _core, _engine
from hlow._error import Error
from hlow.check import STAGES, Checker, Report, check

if TYPE_CHECKING:
    from hlow.check._operators import Sample

_CELLS = {"pass": "pass", "fail": "FAIL", "not reached": "-"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m hlow.check",
        description="Compares hlow with eager PyTorch, on the device and through export.",
        epilog="Exits with 0 if every stage passes, 1 if one fails, and 2 on a usage error.",
    )
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="aten.add.Tensor, add, or model.pt2")
    add("--core", "--all", action="store_true", help="every Core ATen overload")
    add(
        "--dtype",
        action="append",
        choices=sorted(_core.DTYPES),
        metavar="DTYPE",
        help="of operators' inputs; may be repeated (default: float32 and int64)",
    )
    add("--plugin", help="cpu, cuda, tpu or a PJRT plugin's path (default: $HLOW_PLUGIN, or cpu)")
    add("--rtol", type=float, help="with --atol, a fixed tolerance")
    add("--atol", type=float)
    add("--json", action="store_true", help="print JSON rather than a table")
    return parser


def _checker(options: argparse.Namespace) -> Checker:
    if (options.rtol is None) != (options.atol is None):
        raise Error("--rtol and --atol go together")
    return check if options.rtol is None else check.within(rtol=options.rtol, atol=options.atol)


def _cases(options: argparse.Namespace) -> list[Sample | str]:
    if not options.targets and not options.core:
        raise Error("name an operator or an archive, or pass --core")
    if not importlib.util.find_spec("torch"):
        raise Error("the check compares with PyTorch, which is not installed")
    import torch

    from hlow.check import _operators

    dtypes = [getattr(torch, name) for name in options.dtype or ()]
    cases: list[Sample | str] = [*_operators.core(dtypes)] if options.core else []
    for target in options.targets:
        if os.path.isfile(target):
            cases.append(target)
        elif target.endswith(".pt2") or os.sep in target:
            raise Error(f"{target} is not a file")
        else:
            cases += _operators.named(target, dtypes)
    return cases


def _reports(cases: list[Sample | str], checker: Checker) -> Iterator[Report]:
    for case in cases:
        if isinstance(case, str):
            yield checker(case)
        else:
            report = checker(case.function, *case.args, **case.kwargs)
            yield dataclasses.replace(report, name=str(case))


def _print_table(reports: Iterable[Report], width: int) -> bool:
    """Each row as it comes, so that a plugin's crash shows how far it got."""
    print(" " * width, *STAGES, sep="  ")
    done = []
    for report in reports:
        cells = (_CELLS[stage.status].ljust(len(name)) for name, stage in report.stages.items())
        print("  ".join([report.name.ljust(width), *cells]).rstrip(), flush=True)
        done.append(report)
    for report in done:
        has_notes = any(stage.message for stage in report.stages.values())
        if not report.ok or (has_notes and len(done) == 1):
            print(f"\n{report}")
    print(f"\n{sum(map(bool, done))} of {len(done)} passed")
    return all(done)


def _print_json(reports: Iterable[Report]) -> bool:
    done = list(reports)
    print(json.dumps({"ok": all(done), "reports": [each.to_dict() for each in done]}, indent=2))
    return all(done)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.plugin:
        os.environ["HLOW_PLUGIN"] = options.plugin
    try:
        checker, cases = _checker(options), _cases(options)
    except Error as error:
        parser.error(str(error))
    try:
        _engine.engine(None)
    except Error as error:  # Once, rather than for every case.
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    reports, width = _reports(cases, checker), max((len(str(case)) for case in cases), default=0)
    return 0 if (_print_json(reports) if options.json else _print_table(reports, width)) else 1


if __name__ == "__main__":
    sys.exit(main())
