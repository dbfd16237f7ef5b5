"""What the tests of faults share: a machine that misbehaves, and processes with small needs."""

import functools
import os
import pathlib
import subprocess
import sys
import tempfile
import textwrap

import numpy as np

import capped
import command

SOURCES = pathlib.Path(__file__).parent / "faults"
CNN = command.LATEST / "cnn.pt2"


def library(path, source, *flags):
    subprocess.run(["cc", "-shared", "-fPIC", SOURCES / source, *flags, "-o", path], check=True)
    return path


@functools.cache
def _machine():
    folder = tempfile.TemporaryDirectory()  # It lasts as long as the process.
    return folder, library(f"{folder.name}/machine.so", "machine.c", "-ldl")


def machine(**faults):
    """An environment that has the faults of faults/machine.c."""
    preload = f"{os.environ.get('LD_PRELOAD', '')} {_machine()[1]}"
    return os.environ | {"LD_PRELOAD": preload} | {k: str(v) for k, v in faults.items()}


def system(folder, files):
    """An environment in which files of /proc and /sys have other contents."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return machine(SYSTEM=folder)


def caps(*through, **limits):
    """`capped.caps` on two cores, since the plugin takes memory for a thread on each."""
    options, cores = capped.caps(**limits), sorted(os.sched_getaffinity(0))[:2]
    options["through"] += ["taskset", "-c", ",".join(map(str, cores)), *through]
    return options


def python(script, *args, code=0, env=None, megabytes=512, seconds=30):
    """The output of a script that has os, sys, np and hlow, and ends with that code."""
    script = "import os, sys, numpy as np, hlow\n" + textwrap.dedent(script)
    arguments = sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *args
    done = command.run(*arguments, env=env, **caps(megabytes=megabytes, seconds=seconds))
    assert done.returncode == code, done.stderr
    return done.stdout


def assert_cnn_result(path):
    with np.load(path) as ours, np.load(CNN.with_suffix(".npz")) as eager:
        np.testing.assert_allclose(ours["out_0"], eager["out_0"], rtol=1.3e-6, atol=1e-5)
