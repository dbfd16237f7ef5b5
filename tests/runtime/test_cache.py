"""Whatever happens to the compilation cache costs a compilation, and nothing else."""

import itertools
import json
import os
import pathlib
import random
import re
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import capped
import faulty
from command import LATEST, hlow, succeeds
from faulty import CNN, assert_cnn_result, machine

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run(cache, name="out.npz", **options):
    succeeds("run", CNN, "-o", cache.parent / name, **options)
    assert_cnn_result(cache.parent / name)


def hits(**options):
    return json.loads(succeeds("bench", CNN, "--json", "--calls=1", **options))["cached"]


def contents(cache):
    return {path.name: path.read_bytes() for path in cache.iterdir()}


def flip(path):
    data = bytearray(path.read_bytes())
    data[-len(data) // 4] ^= 1
    path.write_bytes(data)


def in_its_place(make):
    return lambda path: (path.unlink(), make(path))


DAMAGE = {
    "empty": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, path.stat().st_size - 1),
    "grown to a terabyte": lambda path: os.truncate(path, 1 << 40),
    "a flipped bit": flip,
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "junk": lambda path: path.write_bytes(random.Random(0).randbytes(path.stat().st_size)),
    "a directory": in_its_place(os.mkdir),
    "a pipe": in_its_place(os.mkfifo),
    "a link": in_its_place(lambda path: path.symlink_to(path.parent.parent / "precious")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(cache, damage):
    (precious := cache.parent / "precious").write_text("precious")
    run(cache)
    for entry in list(cache.iterdir()):
        DAMAGE[damage](entry)
    run(cache, **faulty.caps())
    assert hits() and precious.read_text() == "precious"


def test_the_entry_of_another_program_is_not_used(cache):
    succeeds("run", LATEST / "dynamic_batch.pt2")
    other, *_ = contents(cache).values()
    succeeds("cache", "clear")
    run(cache)
    for entry in cache.iterdir():
        entry.write_bytes(other)
    run(cache)
    assert other not in contents(cache).values()


def test_entries_for_another_processor_are_not_used(cache, tmp_path):
    lines = pathlib.Path("/proc/cpuinfo").read_text()
    newer = re.sub(r"^(flags|Features).*", r"\g<0> newer", lines, flags=re.MULTILINE)
    elsewhere = faulty.system(tmp_path, {"proc/cpuinfo": newer})
    assert (hits(env=elsewhere), hits(env=elsewhere)) == (False, True)
    theirs = contents(cache)
    assert not hits()
    # Nor if their names should collide with ours.
    for name, other in itertools.product(contents(cache).keys() - theirs.keys(), theirs.values()):
        (cache / name).write_bytes(other)
        run(cache)
        assert (cache / name).read_bytes() != other


@pytest.mark.parametrize("disk", [{}, {"NETWORK_DISK": 1}], ids=["local", "network"])
def test_a_full_disk(cache, disk):
    expected = succeeds("run", CNN)
    for step in 1, 2, 3:
        shutil.rmtree(cache, ignore_errors=True)
        assert succeeds("run", CNN, env=machine(FULL_AT=step, **disk)) == expected
        assert not list(cache.glob("*.part")) and not hits()


@pytest.mark.parametrize("disk", [{}, {"NETWORK_DISK": 1}], ids=["local", "network"])
def test_being_killed_while_storing(cache, disk):
    succeeds("run", LATEST / "dynamic_batch.pt2")
    before = contents(cache)
    for step in itertools.count(1):
        for path in cache.glob("*.hlow"):
            if path.name not in before:
                path.unlink()
        code = hlow("run", CNN, env=machine(KILL_AT=step, **disk)).returncode
        assert before.items() <= contents(cache).items()
        run(cache)
        if code != -signal.SIGKILL:
            break
    assert code == 0 and step > 2
    succeeds("cache", "clear")
    assert not contents(cache)


def test_a_file_in_the_place_of_the_directory(cache):
    cache.write_text("precious")
    run(cache)
    assert "entries    0" in succeeds("cache", "clear") and cache.read_text() == "precious"


def test_a_read_only_cache_serves_another_user_and_stays_as_it_is(monkeypatch):
    script = """
        program = hlow.load(sys.argv[1])
        eager, assert_close = dict(np.load(sys.argv[2])), np.testing.assert_allclose
        if sys.argv[3] == "drop" and os.geteuid() == 0:
            os.setuid(65534)
        for rows in map(int, sys.argv[4:]):
            y = program(eager["in_0"][:rows])
            assert_close(y, eager["out_0"][: 2 * rows], rtol=1.3e-6, atol=1e-5)
        print(hlow.metrics()["cache_hits"], hlow.metrics()["compiles"])
    """
    files = LATEST / "dynamic_batch.pt2", LATEST / "dynamic_batch.npz"
    with tempfile.TemporaryDirectory() as folder:  # Only its owner can enter pytest's own.
        os.chmod(folder, 0o755)
        cache = pathlib.Path(folder, "cache")
        monkeypatch.setenv("HLOW_CACHE_DIR", str(cache))
        assert faulty.python(f"{' ' * 8}os.umask(0o022){script}", *files, "stay", 5) == "0 1\n"
        cache.chmod(cache.stat().st_mode & 0o555)
        before = contents(cache)
        assert faulty.python(script, *files, "drop", 5, 4) == "1 1\n"
        assert contents(cache) == before


def test_it_hits_under_a_loose_umask_and_once_a_group_can_write(cache):
    assert (hits(umask=0o002), hits(umask=0o002)) == (False, True)
    for path in cache, *cache.iterdir():
        assert path.stat().st_mode & 0o022 == 0
        path.chmod(path.stat().st_mode | 0o020)
    assert hits()


@as_root
def test_a_stranger_is_trusted_unless_anyone_can_write_to_the_directory(cache):
    run(cache)
    for path in cache.iterdir():
        os.chown(path, NOBODY, NOBODY)
    assert hits()
    cache.chmod(0o1777)
    assert (hits(), hits()) == (False, True)


def test_processes_share_a_cache_while_it_is_cleared(cache):
    with ThreadPoolExecutor(6) as pool:
        runs = [pool.submit(run, cache, f"{i}.npz") for i in range(12)]
        for each in runs[:8]:
            each.result()
            succeeds("cache", "clear")
    for each in runs:
        each.result()
    run(cache)
    assert hits() and not list(cache.glob("*.part"))


def test_its_size_is_capped(cache, monkeypatch):
    script = """
        program = hlow.load(sys.argv[1])
        for rows in range(2, 10):
            program(np.ones((rows, 4), "float32"))
            print(sum(each.stat().st_size for each in os.scandir(os.environ["HLOW_CACHE_DIR"])))
    """
    succeeds("run", LATEST / "dynamic_batch.pt2")
    limit = 3 * sum(map(len, contents(cache).values()))
    (notes := cache / "notes.txt").touch()
    monkeypatch.setenv("HLOW_CACHE_MB", str(limit / 2**20))
    sizes = list(map(int, faulty.python(script, LATEST / "dynamic_batch.pt2").split()))
    assert limit / 2 < sizes[-1] and max(sizes) <= limit and notes.exists()


@pytest.mark.parametrize("limit", ["1GB", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, limit):
    monkeypatch.setenv("HLOW_CACHE_MB", limit)
    assert "HLOW_CACHE_MB must be a number of megabytes" in capped.refusal("run", CNN)
