"""Adds what is new in the interface to tests/project/interface.txt, and refuses what breaks it.

With --check, it fails on additions too, and writes nothing. To make a break on purpose, first take
the lines that it breaks out of the record.
"""

import pathlib
import re
import sys
from collections.abc import Iterator

from interface import c, changes, command

ROOT = pathlib.Path(__file__).resolve().parent.parent
RECORD = ROOT / "tests/project/interface.txt"
HEADING = """\
# The public interface, which later releases keep; see docs/compatibility.md.
# `make record` adds to it. Bytes are counted as on 64-bit Linux.
"""


def variables() -> Iterator[tuple[str, str]]:
    sources = [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("python/hlow/**/*.py")]
    code = "".join(path.read_text() for path in sources)
    for name in sorted(set(re.findall(r'"((?:HLOW_|PJRT_|[CG]PU_NUM_)[A-Z0-9_]+)"', code))):
        yield f"environment {name}", "variable"


def present() -> changes.Record:
    from interface import python

    header = ROOT / "include/hlow.h"
    return dict([*c.facts(header), *command.facts(), *variables(), *python.facts()])


def recorded() -> changes.Record:
    lines = RECORD.read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines if line and not line.startswith("#"))


def main() -> None:
    now = present()
    breaks, additions = changes.compare(recorded(), now)
    if breaks:
        sys.exit("\n  ".join(["These changes break the public interface:", *breaks]))
    if "--check" not in sys.argv:
        RECORD.write_text(HEADING + "".join(f"{name}: {value}\n" for name, value in now.items()))
    elif additions:
        sys.exit("\n  ".join(["These additions are compatible; run `make record`:", *additions]))


if __name__ == "__main__":
    main()
