"""Running out of memory is an error that says what to do, and what fits is not refused."""

import resource

import numpy as np
import pytest
import torch

import faulty
from command import export, hlow, refusal, succeeds
from faulty import CNN


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x[:, None] + x + self.calls.add_(1)


@pytest.fixture(scope="module")
def outer(tmp_path_factory):
    path = tmp_path_factory.mktemp("outer") / "outer.pt2"
    return export(path, Outer(), torch.ones(3), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])


def needing(megabytes, folder):
    np.save(folder / "x.npy", np.ones(int((megabytes * 1e6 / 4) ** 0.5), "float32"))
    return folder / "x.npy"


def test_a_call_past_the_limit_of_the_process(outer, tmp_path):
    message = refusal("run", outer, needing(400, tmp_path), **faulty.caps())
    assert "the call needs 400 MB" in message and "ulimit" in message and "smaller batch" in message


def test_a_call_that_no_machine_has_room_for(outer, tmp_path):
    message = refusal("run", outer, needing(4e8, tmp_path), **faulty.caps())
    assert "the call needs 400000000 MB" in message and "smaller batch" in message


def test_the_program_keeps_its_state_and_goes_on(outer):
    script = """
        program = hlow.load(sys.argv[1])
        for size in 3, 20_000, 3, 10**7, 3000:
            try:
                print(np.unique(program(np.ones(size, "float32"))))
            except hlow.Error as error:
                print(error.code)
    """
    expected = ["[3.]", "out_of_memory", "[4.]", "out_of_memory", "[5.]"]
    assert faulty.python(script, outer).split() == expected


@pytest.mark.parametrize(
    ("kind", "megabytes"),
    [("data", range(4, 200, 12)), ("as", range(200, 520, 16))],
)
def test_any_limit_gives_the_answer_or_a_refusal(tmp_path, monkeypatch, kind, megabytes):
    monkeypatch.setenv("HLOW_CACHE_DIR", "")
    codes = []
    for limit in megabytes:
        options = faulty.caps("prlimit", f"--{kind}={limit << 20}")
        done = hlow("run", CNN, "-o", tmp_path / "out.npz", **options)
        codes.append(done.returncode)
        if done.returncode:
            assert done.returncode == 1, (limit, done.stderr)
            assert "out of memory" in done.stderr and "raise" in done.stderr
        else:
            faulty.assert_cnn_result(tmp_path / "out.npz")
    assert (codes[0], codes[-1]) == (1, 0)


def meminfo(total=64_000, swap=0):
    """Nearly all of it is in use, as by a cache that the kernel does not count as available."""
    return f"MemTotal: {total}000 kB\nMemAvailable: 1000 kB\nSwapTotal: {swap}000 kB\n"


def group(megabytes):
    return {
        "proc/meminfo": meminfo(),
        "proc/self/cgroup": "0::/pod/container\n",
        "sys/fs/cgroup/pod/container/memory.max": "max\n",
        "sys/fs/cgroup/pod/memory.max": f"{megabytes}000000\n",
        "sys/fs/cgroup/pod/memory.current": f"{megabytes}000000\n",
    }


def old_group(megabytes):
    """As Docker has it: the group is mounted at the top, whatever its name."""
    return {
        "proc/meminfo": meminfo(),
        "proc/self/cgroup": "5:cpu:/docker/1\n4:memory:/docker/1\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{megabytes}000000\n",
    }


MACHINES = {
    "small": lambda megabytes: {"proc/meminfo": meminfo(megabytes)},
    "swapping": lambda megabytes: {"proc/meminfo": meminfo(50, swap=megabytes - 50)},
    "container": group,
    "old container": old_group,
}


@pytest.mark.parametrize("kind", MACHINES)
def test_the_kernel_would_grant_it_and_then_kill_the_process(outer, tmp_path, kind):
    def on(megabytes):
        return faulty.caps(megabytes=512) | {
            "env": faulty.system(tmp_path, MACHINES[kind](megabytes))
        }

    x = needing(100, tmp_path)
    message = refusal("run", outer, x, **on(90))
    assert "the call needs 100 MB" in message and "give it more memory" in message
    assert "min 3, mean 3, max 3" in succeeds("run", outer, x, **on(200))


def test_large_stacks_are_no_reason_to_refuse(tmp_path):
    def large_stacks():
        hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
        resource.setrlimit(resource.RLIMIT_STACK, (4 << 30 if hard < 0 else hard, hard))

    succeeds("run", CNN, "-o", tmp_path / "out.npz", preexec_fn=large_stacks)
    faulty.assert_cnn_result(tmp_path / "out.npz")
