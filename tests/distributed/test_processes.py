"""Several processes: training, the device, torch_xla's launch, and what happens when one fails."""

import contextlib
import importlib.util
import os
import pathlib
import re
import socket
import subprocess
import sys

import pytest
import torch

from ranks import device, faults, on_ranks, plugin

SCRIPTS = pathlib.Path(__file__).parents[1] / "support/ranks"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


def start(command, **variables):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(list(map(str, command)), env=environment, **pipes)


def lines_of(*processes):
    try:
        outputs = [process.communicate(timeout=900) for process in processes]
    finally:
        for process in processes:
            process.terminate()
    assert not any(process.returncode for process in processes), "".join(
        error for _, error in outputs
    )
    return sorted(line for output, _ in outputs for line in output.splitlines())


def assert_both_ranks_follow_eager(lines):
    assert [re.sub(r" to \S+", "", line) for line in lines] == [
        f"rank {rank} follows eager" for rank in range(2)
    ]


@pytest.mark.ci
def test_exiting_straight_after_a_collective():
    run = start([*TORCHRUN, "--standalone", "--nproc-per-node=2", SCRIPTS / "exiting.py"])
    assert lines_of(run) == ["[4.0, 4.0, 4.0]"] * 2


# ---- Training


def test_data_parallel_training_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    where = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    forked = ["--start-method=fork", "--run-path"]  # So PyTorch is imported once.
    run = start([*TORCHRUN, "--nproc-per-node=2", *where, *forked, SCRIPTS / "train.py"])
    assert_both_ranks_follow_eager(lines_of(run))


@contextlib.contextmanager
def two_namespaces():
    """Each has loopback, and one end of a veth pair as `wire`, at 10.77.0.1 and 10.77.0.2."""
    names = [f"hlow-{os.getpid()}-{side}" for side in "ab"]

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True, capture_output=True)

    with contextlib.ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
            ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces: {getattr(error, 'stderr', error)}")
        for number, name in enumerate(names, 1):
            ip(f"-n {name} address add 10.77.0.{number}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield names


@pytest.mark.slow
def test_data_parallel_training_across_network_namespaces():
    options = ["--nnodes=2", "--nproc-per-node=1", "--master-addr=10.77.0.1", "--master-port=29500"]
    with two_namespaces() as names:
        commands = [
            ["ip", "netns", "exec", name, *TORCHRUN, *options, f"--node-rank={rank}"]
            for rank, name in enumerate(names)
        ]
        runs = [
            start([*each, SCRIPTS / "train.py"], GLOO_SOCKET_IFNAME="wire") for each in commands
        ]
        lines = lines_of(*runs)
    print(lines)
    assert_both_ranks_follow_eager(lines)


# ---- The device


def test_collectives_and_training_on_the_device():
    for pairs in on_ranks(2, device.everything):
        for name, (actual, expected) in pairs.items():
            torch.testing.assert_close({name: actual}, {name: expected})


@pytest.mark.slow
def test_distributed_data_parallel_on_the_device():
    for actual, expected in on_ranks(2, device.data_parallel):
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_launch_starts_a_process_for_each_device(method):
    script = SCRIPTS / "launched.py"
    run = start([sys.executable, "-m", "hlow.compat", script, method], CPU_NUM_DEVICES="2")
    assert lines_of(run) == [f"{rank} of 2: [30, 30] [20, 20]" for rank in range(2)]


# ---- Faults


def test_a_bad_index_raises_on_every_rank_and_the_group_goes_on():
    for rank, (by_kind, differing, looped) in enumerate(on_ranks(2, faults.survivable)):
        for kind, ((one, seconds), (both, _), (neither, _)) in by_kind.items():
            assert (
                "index 4 is out of range" if rank else f"rank 1 failed before the {kind}"
            ) in one
            assert seconds < 15  # The group's own timeout is 90.
            assert "index 4 is out of range" in both
            each_call = 4 if kind in ("all_reduce", "reduce_scatter") else 2
            assert neither.tolist() == [2 * each_call] * 4
        assert [each.tolist() for each in differing] == [[10 if rank else 8] * 4] * 2
        assert looped.tolist() == [8, 8]


def test_a_rank_that_is_silent_or_dies_is_an_error():
    ((ignored, died),) = on_ranks(2, faults.silence_and_death, dying=[1])
    assert re.search("all_reduce in the process group '1' failed.*Timed out", ignored[0])
    assert 2 <= ignored[1] < 15
    assert "all_reduce in the process group '0' failed" in died[0] and died[1] < 15


# ---- A plugin that spans processes


def test_the_cuda_plugin_gets_the_store_and_its_own_collectives(tmp_path, monkeypatch):
    (package,) = importlib.util.find_spec("xla_plugins.xla_cpu_pjrt").submodule_search_locations
    mock = tmp_path / "mock_cuda.so"
    flags = ["-shared", "-fPIC", f"-I{package}/include"]
    subprocess.run(["cc", *flags, SCRIPTS / "mock_cuda.c", "-o", mock, "-ldl"], check=True)
    monkeypatch.setenv("MOCK_CPU_PLUGIN", f"{package}/xla_cpu_pjrt.so")
    for rank, (total, failure, alone, refusal, log) in enumerate(on_ranks(2, plugin.run, mock)):
        assert (total.tolist(), alone.tolist()) == ([4, 2], [1, 2, 3])
        assert "index 3 is out of range" in failure
        assert "needs 2 devices, but the cuda plugin has 1" in refusal
        assert log.splitlines()[:9] == [
            *("preallocate = 0", "memory_fraction = 1", f"visible_devices = {5 + rank}"),
            *(f"node_id = {rank}", "num_nodes = 2", "got 2 bytes: a", "got 2 bytes: b"),
            "error 4: no rank has put in the store the key k",
            "error 5: the store lacks the key absent",
        ]
        # Before each collective, the ranks tell each other whether they have failed.
        collectives = re.findall(r"stablehlo\.(all_\w+|custom_call)", log)
        assert collectives == ["all_reduce", "all_gather", "all_reduce", "all_reduce"]
        assert re.findall("executing (.*)", log) == ["1 of 2", "1 of 2", "1 of 1"]
