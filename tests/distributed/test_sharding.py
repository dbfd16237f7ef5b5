"""Sharded programs: their results, where their weights lie, and their text."""

import copy
import gc
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import command
import hlow
from consumer import verifies
from harness import randn
from hlow.distributed import Mesh, device_bytes, shard
from xla_fixture import torch_xla as torch_xla

LINE = Mesh([4], ["model"])
GRID = Mesh([2, 2], ["data", "model"], devices=[3, 1, 0, 2])


@pytest.fixture
def held():
    """Gives what each of four devices has come to hold since the test began."""

    def now():
        gc.collect()
        return np.array([*device_bytes(), 0, 0, 0, 0][:4])

    before = now()
    return lambda: list(now() - before)


class Block(nn.Module):
    def __init__(self, width=64, heads=4):
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        normed = self.norms[0](x)
        q, k, v = (
            layer(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norms[1](x))))

    def split(self):
        """Megatron's scheme. Gives the bytes that each device should then hold."""
        sharded = []
        for layer in (self.query, self.key, self.value, self.up):
            sharded += [shard(layer.weight, LINE, ["model", None])]
            sharded += [shard(layer.bias, LINE, ["model"])]
        sharded += [shard(layer.weight, LINE, [None, "model"]) for layer in (self.out, self.down)]
        split = sum(each.nbytes for each in sharded)
        return split // 4 + sum(each.nbytes for each in self.parameters()) - split


def test_a_tensor_parallel_block(held):
    block, x = Block(), randn(2, 16, 64)
    share = block.split()
    program = hlow.export(block, (x,))
    torch.testing.assert_close(program(x), block(x))
    assert held() == [share] * 4
    assert share < 0.26 * sum(each.nbytes for each in block.parameters())
    torch.testing.assert_close(program.state_dict(), block.state_dict(), rtol=0, atol=0)
    text = program.stablehlo()
    assert 'sdy.mesh @mesh = <["model"=4]>' in text and verifies(text)
    assert re.search(r'"down.weight", sdy.sharding = #sdy.sharding<@mesh, \[{}, {"model"}\]>', text)
    hits = hlow.metrics()["cache_hits"]
    torch.testing.assert_close(hlow.export(block, (x,))(x), block(x))
    assert hlow.metrics()["cache_hits"] == hits + 1
    del program
    assert held() == [0] * 4


def test_xla_gathers_nothing_for_that_block(tmp_path, monkeypatch):
    class Marked(Block):
        def forward(self, x):
            self.split()
            return super().forward(x)

    block, x = Marked(), randn(2, 16, 64)
    archive = command.export(tmp_path / "block.pt2", block, x)
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path}/dump")
    torch.testing.assert_close(
        torch.from_numpy(command.results(tmp_path, archive)["out_0"]), block(x).detach()
    )
    (compiled,) = (path.read_text() for path in tmp_path.glob("dump/*after_optimizations.txt"))
    assert (
        re.findall(r" (all-\w+|collective-permute|custom-call)\(", compiled) == ["all-reduce"] * 2
    )


@pytest.mark.parametrize(
    "spec", [("data", "model"), (("model", "data"), None), (None, 0), (None, None)]
)
def test_inputs_intermediates_and_outputs_on_a_grid(spec):
    def forward(x, y):
        total = shard(x + y, GRID, spec)
        return total, shard(total.cumsum(0).t(), GRID, spec) @ x[:, :3], total.sum()

    x, y = shard(randn(8, 6), GRID, spec), randn(6, 8).t()
    program = hlow.export(forward, (x, y))
    torch.testing.assert_close(program(x, y), forward(x, y))
    assert "device_ids=[3, 1, 0, 2]" in program.stablehlo()


def test_state_stays_sharded_and_survives_a_failure(held):
    class Tally(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("counts", shard(torch.zeros(8, 4), LINE, ["model", None]))

        def forward(self, index):
            self.counts[index] += 1
            return self.counts.sum(0)

    program = hlow.export(Tally(), (torch.tensor([0, 1]),))
    program(torch.tensor([1, 6]))
    with pytest.raises(hlow.Error, match="index 8 is out of range"):
        program(torch.tensor([1, 8]))
    assert program(torch.tensor([6, 7])).tolist() == [4] * 4
    assert program.state_dict()["counts"][:, 0].tolist() == [0, 1, 0, 0, 0, 0, 2, 1]
    assert held() == [32] * 4


@pytest.mark.parametrize("shapes", ["specialised", "bounded"])
def test_sizes_that_vary_need_not_divide(shapes):
    def forward(x):
        return shard(x, LINE, ["model", None]).softmax(0)

    varying = ({0: torch.export.Dim("rows", max=12)},)
    program = hlow.export(forward, (randn(8, 3),), None, varying, shapes=shapes)
    for x in (randn(8, 3), randn(7, 3)):
        torch.testing.assert_close(program(x), x.softmax(0))
    assert verifies(program.stablehlo())


def test_marks_under_torch_compile():
    def forward(x, weight):
        return (x @ shard(weight, LINE, [None, "model"])).tanh().sum()

    x, weight = randn(4, 8), randn(8, 8).requires_grad_()
    before = hlow.metrics()["fallbacks"]
    losses = torch.compile(forward, backend="hlow", fullgraph=True)(x, weight), forward(x, weight)
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, weight)) for loss in losses))
    assert hlow.metrics()["fallbacks"] == before


def test_bad_marks_are_refused():
    x = randn(4, 4)

    def two_meshes(x):
        return shard(shard(x, LINE, [0, None]) + 1, Mesh([2], ["a"]), [0, None])

    def raw(*arguments):
        return hlow.export(lambda x: torch.ops.hlow.shard(x, *arguments), (x,))

    for call, message in [
        (lambda: Mesh([2, 2], ["a", "a"]), "a different name"),
        (lambda: Mesh([0], ["a"]), "positive sizes"),
        (lambda: Mesh([2], ["a"], [1, 2]), "each device from 0 to 1"),
        (lambda: shard(x, LINE, ["model"]), "needs 2 entries"),
        (lambda: shard(x, LINE, ["data", None]), "no axis 'data'"),
        (lambda: shard(x, LINE, ["model", 0]), "twice"),
        (lambda: hlow.export(two_meshes, (x,))(x), "meshes of 4 and of 2"),
        (lambda: raw([0, 0], [2], ["a"], [0], [0]), "each device from 0 to 1 once"),
        (lambda: raw([0, 1], [2], ["a"], [1], [0]), "axis 1 is not in the mesh"),
        (lambda: raw([0, 1], [2], ["a"], [0], [2]), "out of range"),
        (lambda: raw([0], [2**40], ["a"], [], []), "from 1 to 256 devices"),
        (lambda: raw([0, 1], [2], ["a" * 32], [], []), "1 to 31 letters"),
        (lambda: raw([0, 1], [2], ['a"]>'], [], []), "1 to 31 letters"),
        (
            lambda: hlow.export(
                lambda x: shard(x, LINE, [0, None]), (x,), replicas=2
            ).call_replicas([(x,), (x,)]),
            "cannot also have replicas",
        ),
    ]:
        with pytest.raises(hlow.Error, match=message):
            call()


def test_training_on_the_device_keeps_weights_and_their_moments_sharded(no_fallbacks, held):
    device, eager, x = hlow.device(), Block(), randn(2, 16, 64)
    lazy = copy.deepcopy(eager).to(device)
    share = lazy.split()
    hlow.sync()
    assert 0.9 * share < held()[0] <= share
    for block, batch in ((eager, x), (lazy, x.to(device))):
        optimizer = torch.optim.SGD(block.parameters(), lr=0.1, momentum=0.9)
        for _ in range(3):
            block(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            hlow.sync()
    assert held() == [2 * share] * 4
    torch.testing.assert_close(lazy.cpu().state_dict(), eager.state_dict())


def test_torch_xla_names(torch_xla, held, monkeypatch):
    import torch_xla.distributed.spmd as xs
    import torch_xla.runtime as xr

    monkeypatch.setenv("CPU_NUM_DEVICES", "4")
    mesh = xs.Mesh(np.arange(xr.global_runtime_device_count()), (2, 2), ("x", "y"))
    assert (mesh.size(), dict(mesh.shape())) == (4, {"x": 2, "y": 2})
    x = randn(8, 4)
    on_device = x.to(torch_xla.device())
    marked = xs.mark_sharding(on_device, mesh, ("y", None))
    spec = "{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}"
    assert torch_xla._XLAC._get_xla_sharding_spec(on_device) == spec
    torch.testing.assert_close([each.data for each in marked.local_shards], [x[:4], x[4:]] * 2)
    assert held() == [x.nbytes // 2] * 4
    torch.testing.assert_close((marked.global_tensor.t() @ on_device).cpu(), x.t() @ x)
    xs.clear_sharding(on_device)
    torch_xla.sync()
    assert held() == [x.nbytes] * 4
