"""Writes docs/operators.md from the operator tables. With --check, fails if it is out of date."""

import json
import pathlib
import re
import subprocess
import sys
import textwrap
from collections import defaultdict

ROOT = pathlib.Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/operators.md"
INTRODUCTION = """\
# Operators

<!-- Written by tools/document_operators.py. Do not edit. -->

hlow has rules for the {rows} overloads below. Their in-place, `out=`, `_copy` and `_foreach_` forms
follow from them, which makes {total}. `hlow ops` lists them all, and `hlow info model.pt2` names
whatever a model needs beyond them. [Known differences](differences.md) has the limits.

Names are in the `aten` namespace unless they say otherwise. Overloads are in brackets.
"""


def section(source: pathlib.Path, supported: set[str]) -> tuple[str, int]:
    code = source.read_text()
    table = code[code.index(f"const Op {source.stem}_ops[]") :]
    names = supported & set(re.findall(r"[\w.]+", " ".join(re.findall(r'"([^"]*)"', table))))
    overloads = defaultdict(list)
    for name in sorted(names):
        has_overloads = name.startswith(("aten.", "prims."))
        packet, _, overload = name.rpartition(".") if has_overloads else (name, "", "default")
        overloads[packet.removeprefix("aten.")].append(overload)
    listed = [
        f"`{packet}`" + ("" if each == ["default"] else f" ({', '.join(each)})")
        for packet, each in overloads.items()
    ]
    title = source.stem.replace("_", " ").capitalize()
    heading = f"## [{title}](../{source.relative_to(ROOT)})"
    return f"{heading}\n\n{textwrap.fill(', '.join(listed), 100)}\n", len(names)


def page() -> str:
    supported = set(json.loads(subprocess.check_output(["hlow", "ops", "--json"])))
    sections = [section(path, supported) for path in sorted((ROOT / "src/lower/ops").glob("*.c"))]
    introduction = INTRODUCTION.format(rows=sum(n for _, n in sections), total=len(supported))
    return "\n".join([introduction, *(text for text, _ in sections)])


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit(f"{PAGE} is out of date; run tools/document_operators.py")
