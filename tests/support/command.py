"""Runs the hlow program, and makes the files that its tests give it."""

import json
import pathlib
import shutil
import subprocess
import zipfile

import numpy as np

ARCHIVES = pathlib.Path(__file__).parents[1] / "archives"
RELEASES = sorted(path.name for path in ARCHIVES.glob("[0-9]*"))
LATEST = ARCHIVES / "2.16.0"


def run(*args, through=(), **options):
    """`through` is a command that starts the other, as prlimit does."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120} | options
    return subprocess.run(
        [*through, *map(str, args)], encoding="utf-8", errors="replace", check=False, **options
    )


def hlow(*args, **options):
    program = shutil.which("hlow")
    assert program, "the hlow program is not on PATH"
    return run(program, *args, **options)


def succeeds(*args, **options):
    """The standard output of a command that succeeds and has nothing else to say."""
    done = hlow(*args, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def refusal(*args, **options):
    """The one message of a command that is refused."""
    done = hlow(*args, **options)
    assert done.returncode == 1, done.stderr
    assert done.stderr.startswith("hlow: ") and done.stderr.count("hlow: ") == 1, done.stderr
    return done.stderr


def info(archive):
    return json.loads(succeeds("info", archive, "--json"))


def results(folder, archive, *inputs):
    succeeds("run", archive, *inputs, "-o", folder / "out.npz")
    with np.load(folder / "out.npz") as saved:
        return dict(saved)


def export(path, forward, *args, kwargs=None, **options):
    """Saves a module, or a function as a module's forward."""
    import torch

    if not isinstance(forward, torch.nn.Module):
        forward = type("Model", (torch.nn.Module,), {"forward": staticmethod(forward)})()
    torch.export.save(torch.export.export(forward, args, kwargs, **options), path)
    return path


def rezip(source, target, edit=lambda name, data: data, compression=zipfile.ZIP_STORED):
    """Copies a zip. `edit` gives each entry's new contents, or None to leave it out."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in old.namelist():
            data = edit(name, old.read(name))
            if data is not None:
                new.writestr(name, data)
    return target


def edit_json(source, target, change, entry="models/model.json"):
    """Copies an archive, letting `change` alter one of its JSON documents in place."""

    def edit(name, data):
        if not name.endswith(entry):
            return data
        document = json.loads(data)
        change(document)
        return json.dumps(document)

    return rezip(source, target, edit)


def nodes_of(program):
    return program["graph_module"]["graph"]["nodes"]
