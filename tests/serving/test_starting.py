"""A compiled program starts without lowering, and reads only what it needs."""

import json
import shutil
import zlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import chat
import hlow
from command import export, refusal, results, succeeds
from harness import assert_same, randn


@pytest.fixture(autouse=True)
def without_a_cache(monkeypatch):
    monkeypatch.setenv("HLOW_CACHE_DIR", "")
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starting")
    succeeds("compile", chat.archive(folder / "m.pt2"), "--program", "prefill", "-o", folder / "m")
    return folder / "m"


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "moved")


def lowerings():
    return hlow.metrics()["lowerings"]


def served(folder, module, *args, **options):
    hlow.export(module, args, **options).save(folder, compiled=True)
    return hlow.load(folder, compile=False)


def change_graph(folder, change):
    graph = json.loads((folder / "graph.json").read_text())
    change(graph)
    (folder / "graph.json").write_bytes(text := json.dumps(graph).encode())
    signature = json.loads((folder / "signature.json").read_text())
    signature["crc32"]["graph.json"] = zlib.crc32(text)
    (folder / "signature.json").write_text(json.dumps(signature))


# ---- Stored plans


@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"threads": 1}])
def test_no_size_and_no_entry_is_lowered(folder, options):
    model, before = chat.Memory(), lowerings()
    program = hlow.load(folder, compile=False, **options)
    for rows in 1, 2, 40:
        assert_same(program(x := randn(rows, 32)), model.write(x))
    assert_same(program.clone().entry("peek")(x := randn(2, 32)), model.read(x))
    assert lowerings() == before


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 32)

    def forward(self, ids, total, scale):
        total.add_(1)
        rows = self.table(ids)
        return rows[1:].flatten() * scale, ids.shape[0] * 2, "café", None, -1.5, True, ids[ids > 3]


def test_outputs_writes_and_checks(tmp_path):
    model, sizes = Mixed(), ({0: Dim("n", min=3, max=30)}, None, None)
    program = served(tmp_path, model, torch.arange(4), torch.zeros(2), 3, dynamic_shapes=sizes)
    before, ours, theirs = lowerings(), torch.zeros(2), torch.zeros(2)
    for count in 3, 9:
        ids = torch.arange(count)
        found, expected = program(ids, ours, 3), model(ids, theirs, 3)
        assert found[1:-1] == expected[1:-1]
        assert_same((found[0], found[-1]), (expected[0], expected[-1]))
    assert_same(ours, theirs)
    with pytest.raises(hlow.Error, match=r"(?s)index.*self\.table\(ids\)"):
        program(torch.tensor([1, 2, 10]), ours, 3)
    assert lowerings() == before
    with pytest.raises(hlow.Error, match="scale"):
        program(ids, ours, 4)


def test_a_program_that_depends_on_strides(tmp_path):
    def corner(x):
        return x.as_strided((2, 2), (4, 1)) + 1

    export(tmp_path / "m.pt2", corner, x := randn(4, 4))
    succeeds("compile", tmp_path / "m.pt2", "-o", tmp_path / "m")
    program, before = hlow.load(tmp_path / "m", compile=False), lowerings()
    assert_same(program(x), corner(x))
    with pytest.raises(hlow.Error, match="lies in memory"):
        program(x.t())
    assert lowerings() == before


def test_random_numbers_follow_the_generator(tmp_path):
    program, draws = served(tmp_path, nn.Dropout(), torch.ones(99)), []
    for seed in 1, 2, 1:
        torch.manual_seed(seed)
        draws.append(program(torch.ones(99)).tolist())
    assert draws[0] == draws[2] != draws[1]


def test_a_plan_does_not_serve_other_settings(folder, monkeypatch):
    program = hlow.load(folder, compile=False)
    torch.set_flush_denormal(True)
    try:
        with pytest.raises(hlow.Error, match="other sizes or options"):
            program(randn(3, 32))
    finally:
        torch.set_flush_denormal(False)
    monkeypatch.setenv("HLOW_CPU_KERNELS", "0")
    with pytest.raises(hlow.Error, match="other sizes or options"):
        hlow.load(folder, compile=False)(randn(3, 32))


def test_a_plan_does_not_serve_another_graph(tmp_path):
    export(tmp_path / "m.pt2", lambda x: x.sin(), x := randn(3))
    succeeds("compile", tmp_path / "m.pt2", "-o", folder := tmp_path / "m")
    change_graph(folder, lambda graph: graph["steps"][0].update(op="aten.cos.default"))
    assert "other sizes or options" in refusal("run", folder, "--no-compile")
    assert_same(hlow.load(folder, trust=True)(x), x.cos())


def test_entries_with_one_graph_keep_their_own_weights(tmp_path):
    x = randn(3, 32)
    models = {name: nn.Sequential(nn.Linear(32, 64), nn.Linear(64, 32)) for name in ("a", "b")}
    programs = {name: torch.export.export(model, (x,)) for name, model in models.items()}
    archive = chat.package(tmp_path / "m.pt2", **programs)
    hlow.load(archive, program="a").save(tmp_path / "m", compiled=True)
    program, before = hlow.load(tmp_path / "m", compile=False), lowerings()
    for name, model in models.items():
        assert_same(program.entry(name)(x), model(x))
    assert lowerings() == before


def test_a_program_made_from_a_snapshot_has_its_buffers(folder):
    program, model = hlow.load(folder, trust=True), chat.Memory()
    for _ in range(2):
        assert_same(program(x := randn(3, 32)), model.write(x))
        runner = program._runner  # As hlow_program_snapshot and hlow_program_new do in C.
        runner._start(runner.program.snapshot(), runner.engine)


# ---- The graph's nodes, which are read late


def test_all_that_needs_the_nodes_has_them(folder, tmp_path):
    plain = shutil.copytree(folder, tmp_path / "plain")
    (plain / "compiled.bin").unlink()
    for command, *options in ("info", "--json"), ("lower",), ("lower", "--program", "peek"):
        assert succeeds(command, folder, *options) == succeeds(command, plain, *options)
    program = hlow.load(folder, compile=False)
    shutil.rmtree(folder)
    program.save(tmp_path / "again")
    for name in "graph.json", "entries/1/graph.json", "weights.safetensors":
        assert (tmp_path / "again" / name).read_bytes() == (plain / name).read_bytes()


def test_damaged_nodes_are_refused(folder):
    change_graph(folder, lambda graph: graph["steps"].reverse())
    for command in ("info",), ("lower",), ("run",), ("run", "--no-compile"):
        assert "used before it is defined" in refusal(command[0], folder, *command[1:])


# ---- Weights, which are read late too


class Caches(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("zeros", torch.zeros(2, 3000, 32))
        self.register_buffer("negative", -torch.zeros(5))
        self.register_buffer("almost", torch.zeros(9000).index_fill(0, torch.tensor(8999), 1))

    def forward(self, x, positions):
        self.zeros.index_copy_(1, positions, x)
        return self.zeros.sum(1), 1 / self.negative.mul_(2), self.almost.mul_(2).sum()


@pytest.mark.parametrize("mmap", [False, True])
def test_buffers_that_start_as_zeros_or_nearly(tmp_path, mmap):
    served(tmp_path, Caches(), randn(2, 2, 32), torch.arange(2))
    fresh = hlow.load(tmp_path, compile=False, mmap=mmap)
    pairs = [(fresh.clone(), Caches()), (fresh, Caches())]
    for step in range(3):
        for program, model in pairs:
            inputs = torch.randn(2, 2, 32), torch.tensor([step, 2999 - step])
            assert_same(program(*inputs), model(*inputs))
    clone, model = fresh.clone(), pairs[1][1]
    fresh.load_state_dict(Caches().state_dict())
    assert_same(fresh(*inputs), Caches()(*inputs))
    del fresh, pairs, program
    assert_same(dict(clone.state_dict()), dict(model.state_dict()))


def test_writing_into_the_files_of_a_running_program(folder):
    program, model = hlow.load(folder, compile=False), chat.Memory()
    assert_same(program(x := randn(3, 32)), model.write(x))
    for name in "weights.safetensors", "compiled.bin":
        (folder / name).write_bytes(b"")
    assert_same(program(x), model.write(x))
    with pytest.raises(hlow.Error, match="has changed since hlow opened it"):
        program.entry("decode")(randn(1, 32))
    with pytest.raises(hlow.Error, match="has changed since hlow opened it"):
        program.state_dict()


@pytest.mark.parametrize("mmap", [[], ["--mmap"]])
def test_weights_that_several_threads_verify(tmp_path, mmap):
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(6)))
    served(folder := tmp_path / "m", model, x := randn(2, 1024))
    with (folder / "compiled.bin").open("r+b") as file:
        for at in None, 10 << 20:
            if at:
                file.seek(at)
                file.write(np.float32(1e9).tobytes())
                file.flush()
            found = results(tmp_path, folder, "--no-compile", "--threads", 3, *mmap)
            assert_same(torch.tensor(found["out_0"]), model(x))
