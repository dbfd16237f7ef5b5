"""The three ways to give hlow a file: the command, a C program and Python."""

import functools
import pathlib
import tempfile

import numpy as np
import torch

import c_example
import capped
import command
import hlow


class Command:
    def run(self, folder, model, x, program=None):
        """The one result of a model that takes the array in the file `x`."""
        choice = ["--program", program] if program else []
        return command.results(folder, model, x, *choice)["out_0"]

    def refusal(self, model, program=None):
        """Why a model cannot be read or lowered, under the caps."""
        return capped.refusal("lower", model, *(["--program", program] if program else []))

    def input_refusal(self, folder, model, x):
        return capped.refusal("run", model, x, megabytes=PLUGIN_MEGABYTES)


# The plugin's threads have stacks, which count as data, and there are some for each core.
PLUGIN_MEGABYTES = 8192


@functools.cache
def _client():
    folder = tempfile.TemporaryDirectory()
    source = pathlib.Path(__file__).parents[1] / "c" / "client.c"
    return folder, c_example.build(source, pathlib.Path(folder.name))


class C:
    def _call(self, status, *args, **options):
        done = command.run(_client()[1], *args, **options)
        assert done.returncode == status, done.stderr
        return done.stderr

    def run(self, folder, model, x, program=None):
        self._call(0, model, program or "", x, folder / "out.npz")
        return np.load(folder / "out.npz")["out_0"]

    def refusal(self, model, program=None):
        return self._call(1, model, program or "", **capped.caps())

    def input_refusal(self, folder, model, x):
        return self._call(1, model, "", x, folder / "out.npz", **capped.caps(PLUGIN_MEGABYTES))


_REFUSE = """
import sys, numpy, hlow
try:
    program = hlow.load(sys.argv[1], program=sys.argv[2] or None)
    program(*map(numpy.load, sys.argv[3:]))
except hlow.Error as error:
    print(error)
else:
    sys.exit("it was accepted")
"""


class Python:
    """Here the caller reads the input, which keeps its order, byte order and dtype."""

    def run(self, folder, model, x, program=None):
        given = torch.load(x, weights_only=False) if x.suffix == ".pt" else np.load(x)
        given = next(iter(given.values())) if x.suffix == ".npz" else given
        return np.asarray(hlow.load(model, program=program)(given))

    def refusal(self, model, program=None):
        return capped.python(_REFUSE, model, program or "")

    def input_refusal(self, folder, model, x):
        return capped.python(_REFUSE, model, "", x, megabytes=PLUGIN_MEGABYTES)


WAYS = {"command": Command(), "c": C(), "python": Python()}
