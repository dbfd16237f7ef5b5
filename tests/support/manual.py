"""Reads the manual's pages, and runs the examples on one."""

import dataclasses
import os
import pathlib
import re
import shutil
import subprocess
import sys
import textwrap
import types

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^( *)```(\w*) ?(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)
# Its targets build and test hlow, which is what is going on already.
SHELL_START = 'make() { command make --dry-run -C "$CHECKOUT" "$@" >/dev/null; }\n'


@dataclasses.dataclass
class Block:
    line: int
    language: str
    mark: str  # "", "fragment", "file" or "from"
    path: str
    code: str

    @property
    def runs(self):
        return self.language in ("python", "sh") and not self.mark


def blocks(page):
    text, found = page.read_text(), []
    for match in FENCED.finditer(text):
        mark, _, path = match[3].partition("=")
        line = text.count("\n", 0, match.start(4))
        found.append(Block(line, match[2], mark, path, textwrap.dedent(match[4])))
    return found


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\([^)]*\)", "", prose(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def run(page, folder, environment):
    """Examples register devices and operators, so this takes a process of its own."""
    os.environ.update(environment, CHECKOUT=str(ROOT))
    os.chdir(folder)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/digits.pt2", "model.pt2")
    session = sys.modules["example"] = types.ModuleType("example")
    for block in blocks(page):
        if block.mark == "file":
            pathlib.Path(block.path).write_text(block.code)
        elif block.runs and block.language == "python":
            exec(compile("\n" * block.line + block.code, page, "exec"), vars(session))
        elif block.runs:
            command = ["bash", "-e", "-o", "pipefail", "-c", SHELL_START + block.code]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert done.returncode == 0, f"{page}:{block.line}\n{done.stdout}{done.stderr}"
