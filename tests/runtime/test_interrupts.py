"""Ctrl-C, fork() and exit() in the middle of a program's work."""

import os
import pathlib
import shutil
import signal
import subprocess
import textwrap
import time

import numpy as np
import pytest
import torch
from torch._higher_order_ops import while_loop

import faulty
import hlow
from command import export

# Signals go by the CPU time that the process has used, so a busy machine changes nothing.
START = """
import signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
program, ENDLESS = hlow.load(sys.argv[1]), 2**62

def count(n, size=3):
    return np.unique(program(np.array(n), np.zeros(size, "float32"))).item()

def in_background(work):
    threading.Thread(target=work, daemon=True).start()

def wait_until_busy():
    start = time.process_time()
    while time.process_time() < start + 0.1:
        time.sleep(0.02)

def press_ctrl_c():
    in_background(lambda: (wait_until_busy(), os.kill(os.getpid(), signal.SIGINT)))

def interrupt(work):
    try:
        press_ctrl_c()
        work()
    except KeyboardInterrupt:
        print("interrupted")
"""


def python(script, archive, **options):
    return faulty.python(START + textwrap.dedent(script), archive, **options).split()


class Count(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("begun", torch.tensor(0))
        self.register_buffer("ended", torch.tensor(0))

    def forward(self, n, x):
        self.begun.add_(1)
        _, x = while_loop(lambda i, x: i < n, lambda i, x: (i + 1, x + 1), (n * 0, x))
        self.ended.add_(1)
        return x


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    path, varies = tmp_path_factory.mktemp("loop") / "loop.pt2", {0: torch.export.Dim.DYNAMIC}
    return export(path, Count(), torch.tensor(2**62), torch.ones(3), dynamic_shapes=[None, varies])


def slow_to_compile(x):
    for i in range(24):
        x = torch.digamma(x.flip(0) + (i + 3)).cumsum(0)
    return x


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return export(tmp_path_factory.mktemp("slow") / "slow.pt2", slow_to_compile, torch.ones(5))


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setenv("HLOW_CACHE_DIR", "")


# ---- Ctrl-C


@pytest.mark.parametrize("archive", ["loop", "slow"])
def test_it_ends_the_command_and_leaves_the_output(request, no_cache, tmp_path, archive):
    def ticks():
        return int(pathlib.Path(f"/proc/{process.pid}/stat").read_text().split()[13])

    (output := tmp_path / "out.npz").write_text("precious")
    command = [shutil.which("hlow"), "run", request.getfixturevalue(archive), "-o", output]
    through = faulty.caps("env", "--default-signal=INT", seconds=30)["through"]
    with subprocess.Popen([*through, *command]) as process:
        while process.poll() is None and ticks() < os.sysconf("SC_CLK_TCK") / 10:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("size", [3, 5000])
def test_a_loop_stops_and_keeps_the_writes_before_it(loop, size):
    script = f"""
        print(count(2, {size}))
        interrupt(lambda: count(ENDLESS, {size}))
        print(count(7, {size}), *program.state_dict().values())
    """
    assert python(script, loop) == ["2.0", "interrupted", "7.0", "3", "2"]


def test_a_small_loop_counts_across_its_stretches(loop):
    program, x = hlow.load(loop), torch.zeros(3)
    for n in 0, 1, 1023, 1024, 1025, 2048, 100_000:
        assert program(torch.tensor(n), x).tolist() == [n] * 3


def test_replicas_stop_together(loop):
    script = """
        program, x = hlow.load(sys.argv[1], replicas=2), np.zeros(3, "float32")
        both = lambda *counts: program.call_replicas([(np.array(n), x) for n in counts])
        both(1, 1)
        interrupt(lambda: both(ENDLESS, ENDLESS))
        print(*(y[0] for y in both(2, 3)))
    """
    assert python(script, loop) == ["interrupted", "2.0", "3.0"]


def test_the_next_call_takes_over_an_interrupted_compilation(slow, no_cache):
    script = """
        x = np.ones(5, "float32")
        interrupt(lambda: program(x))
        print(hlow.metrics()["compiles"], *program(x), hlow.metrics()["compiles"])
    """
    word, before, *y, after = python(script, slow)
    assert (word, before, after) == ("interrupted", "0", "1")
    torch.testing.assert_close(torch.from_numpy(np.float32(y)), slow_to_compile(torch.ones(5)))


def test_waiting_for_a_turn_stops_and_the_process_ends_under_the_other_thread(loop):
    script = """
        count(2)
        in_background(lambda: count(ENDLESS))
        wait_until_busy()
        interrupt(lambda: count(2))
        interrupt(program.state_dict)
    """
    assert python(script, loop) == ["interrupted"] * 2


def test_a_handler_that_does_not_raise_lets_the_loop_go_on_but_cannot_call_it(loop):
    script = """
        def handle(*_):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                count(2)
            except hlow.Error as error:
                print("handler" in str(error))
            press_ctrl_c()

        count(2)
        signal.signal(signal.SIGINT, handle)
        interrupt(lambda: count(ENDLESS))
    """
    assert python(script, loop) == ["True", "interrupted"]


# ---- Ending the process while the compiler is at work


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("press_ctrl_c(), compile()", -signal.SIGINT),
        ("interrupt(compile), sys.exit(3)", 3),
        ("in_background(compile), wait_until_busy(), sys.exit(3)", 3),
    ],
    ids=["uncaught", "caught", "daemon"],
)
def test_the_process_ends_with_its_own_code(slow, no_cache, script, code):
    python(f"compile = lambda: program(np.ones(5, 'float32'))\n{script}", slow, code=code)


# ---- fork()


def test_a_child_is_told_to_spawn_even_if_a_call_was_under_way(loop):
    script = """
        y = program(np.array(2), np.zeros(3, "float32"))
        in_background(lambda: count(ENDLESS))
        wait_until_busy()
        if os.fork() == 0:
            for use in lambda: count(2), program.state_dict, lambda: hlow.load(sys.argv[1]):
                try:
                    use()
                except hlow.Error as error:
                    print("fork()" in str(error) and "'spawn'" in str(error))
            print(y[0])
            del y, program
            sys.exit(3)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(script, loop) == ["True", "True", "True", "2.0", "3"]


def test_forking_before_any_program_is_loaded_does_no_harm(loop):
    script = """
        try:
            hlow.load(sys.argv[1], plugin="/absent.so")
        except hlow.Error:
            child = os.fork()
        if child:
            os.wait()
        print(hlow.load(sys.argv[1])(np.array(2), np.zeros(3, "float32"))[0])
    """
    assert faulty.python(script, loop).split() == ["2.0", "2.0"]
