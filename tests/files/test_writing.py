"""What hlow writes takes the place of what was there whole, or not at all."""

import itertools
import os
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import faulty
from command import LATEST, hlow, succeeds
from faulty import CNN, assert_cnn_result, machine

OUTPUTS = [("run", "out.npz"), ("lower", "out.mlir"), ("lower", "saved")]
outputs = pytest.mark.parametrize(("verb", "name"), OUTPUTS)
disks = pytest.mark.parametrize("disk", [{}, {"NETWORK_DISK": 1}], ids=["local", "network"])


def contents(path):
    if path.is_dir():
        return {each.name: contents(each) for each in path.iterdir()}
    return path.read_bytes() if path.exists() else None


def old_and_new(verb, path):
    """What two models give, and a function that puts the first back."""
    old = path.parent.parent / f"old-{path.name}"
    succeeds(verb, LATEST / "mutation.pt2", "-o", old)
    succeeds(verb, CNN, "-o", path)

    def restore():
        shutil.rmtree(path, ignore_errors=True)
        (shutil.copytree if old.is_dir() else shutil.copy)(old, path)

    return contents(old), contents(path), restore


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "results").mkdir()
    return tmp_path / "results"


@outputs
@disks
def test_being_killed_at_each_step_loses_nothing(folder, verb, name, disk):
    old, new, restore = old_and_new(verb, folder / name)
    for step in itertools.count(1):
        restore()
        code = hlow(verb, CNN, "-o", folder / name, env=machine(KILL_AT=step, **disk)).returncode
        if disk and not (folder / name).exists():  # It came between the two renamings.
            (aside,) = folder.glob("saved.*.old")
            aside.rename(folder / name)
        assert contents(folder / name) in (old, new)
        if code != -signal.SIGKILL:
            break
        # The next writer removes half a draft. A kill just around the renaming leaves a whole one.
        succeeds(verb, CNN, "-o", folder / name, env=machine(**disk))
        assert contents(folder / name) == new
        for aside in folder.glob("saved.*.old"):
            shutil.rmtree(aside)
        assert all(each in (old, new) for each in contents(folder).values())
    assert code == 0 and step > 2


@outputs
@disks
def test_a_disk_that_fills_at_each_step_loses_nothing(folder, verb, name, disk):
    old, new, restore = old_and_new(verb, folder / name)
    restore()
    for step in itertools.count(1):
        options = faulty.caps() | {"env": machine(FULL_AT=step, HLOW_CACHE_DIR="", **disk)}
        done = hlow(verb, CNN, "-o", folder / name, **options)
        if done.returncode != 1:
            break
        assert "cannot write" in done.stderr and "No space left" in done.stderr
        assert contents(folder) == {name: old}
    assert done.returncode == 0 and step > 1 and contents(folder) == {name: new}


def test_being_killed_while_python_saves_over_the_program_that_it_loaded(folder):
    script = """
        program = hlow.load(sys.argv[1])
        program(np.ones((2, 3), "float32"))
        program.save(sys.argv[1])
    """
    succeeds("lower", LATEST / "mutation.pt2", "-o", saved := folder / "saved")
    old = contents(saved)
    environment = machine(KILL_AT=4, HLOW_CACHE_DIR="", PYTHONDONTWRITEBYTECODE=1)
    faulty.python(script, saved, code=-signal.SIGKILL, env=environment)
    assert contents(saved) == old and len(contents(folder)) == 2
    faulty.python(script, saved)
    assert contents(saved) != old and len(contents(folder)) == 1


@pytest.mark.parametrize("name", ["out.mlir", "saved"])
def test_of_several_writers_one_wins(folder, name):
    old, new, _ = old_and_new("lower", folder / name)
    with ThreadPoolExecutor(8) as pool:
        models = [CNN, LATEST / "mutation.pt2"] * 20
        list(pool.map(lambda model: succeeds("lower", model, "-o", folder / name), models))
    assert contents(folder) in ({name: old}, {name: new})


def test_a_file_keeps_its_mode_and_its_links(folder):
    (link := folder / "link.mlir").symlink_to("target.mlir")
    succeeds("lower", LATEST / "mutation.pt2", "-o", link, umask=0o022)
    assert stat.S_IMODE(link.stat().st_mode) == 0o644
    link.chmod(0o640)
    succeeds("lower", CNN, "-o", link)
    assert link.is_symlink() and stat.S_IMODE(link.stat().st_mode) == 0o640
    assert (folder / "target.mlir").read_text() == succeeds("lower", CNN)


def test_a_pipe_is_written_to_and_not_replaced(folder):
    os.mkfifo(pipe := folder / "pipe")
    with open(folder / "out.npz", "wb") as copy, subprocess.Popen(["cat", pipe], stdout=copy):
        succeeds("run", CNN, "-o", pipe)
    assert pipe.is_fifo()
    assert_cnn_result(folder / "out.npz")
