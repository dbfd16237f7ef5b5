"""The manual page, and completion as each shell does it on a terminal."""

import os
import pathlib
import pty
import select
import shutil
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]
SHARE = ROOT / "share"
# How to start each with no settings, and then load the completion.
SHELLS = {
    "bash": (["--norc"], f"source '{SHARE}/bash-completion/completions/hlow'"),
    "zsh": (["-f"], f"fpath+='{SHARE}/zsh/site-functions'; autoload compinit; compinit -u -D"),
    "fish": (["-N"], f"source '{SHARE}/fish/vendor_completions.d/hlow.fish'"),
}
COMPLETED = {
    "lo\t": "lower",
    "--ve\t": "--version",
    "lower --str\t": "lower --strip-locations",
    "lower --shapes s\t": "lower --shapes sample",
    "run --shapes s\t": "run --shapes specialised",
    "lower --weights=in\t": "lower --weights=inline",
    "devices --plugin tp\t": "devices --plugin tpu",
    "devices --plugin my\t": "devices --plugin my model.pt2",
    "run my\t": "run my model.pt2",
    "run x.pt2 --seed 1 -o my\t": "run x.pt2 --seed 1 -o my model.pt2",
    "cache c\t": "cache clear",
    "run --seed my\t": "run --seed my",
    "ops --plu\t": "ops --plu",
    "ops my\t": "ops my",
}


def test_the_files_follow_the_command():
    subprocess.run([sys.executable, ROOT / "tools/document_command.py", "--check"], check=True)


def type_lines(shell, lines, folder):
    """Each line must print a record separator when it is done."""
    ours, theirs = pty.openpty()
    environment = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": folder, "TERM": "vt100"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    command = ["setsid", "--ctty", "--wait", shell, *SHELLS[shell][0], "-i"]
    with subprocess.Popen(command, env=environment, cwd=folder, **streams) as process:
        try:
            for line in lines:
                os.write(ours, f"{line}\n".encode())
                shown = b""
                while b"\x1e" not in shown:
                    assert select.select([ours], [], [], 60)[0], shown
                    shown += os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("shell", SHELLS)
def test_pressing_tab(shell, tmp_path):
    if shell != "bash" and not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "my model.pt2").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/hlow").write_text('#!/bin/sh\necho "$*" >>log\nprintf "\\036"\n')
    (tmp_path / "bin/hlow").chmod(0o755)
    start = f"{SHELLS[shell][1]}; printf '\\036'"
    type_lines(shell, [start, *(f"hlow {typed}" for typed in COMPLETED)], tmp_path)
    assert (tmp_path / "log").read_text().splitlines() == list(COMPLETED.values())


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
def test_the_manual_page_is_well_formed():
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", SHARE / "man/man1/hlow.1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--weights arguments|inline" in done.stdout and "HLOW_PLUGIN" in done.stdout
