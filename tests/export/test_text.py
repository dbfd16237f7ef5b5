"""What the text looks like, its portable artifacts, and the count of work by module."""

import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from jax._src.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import hlow
from command import LATEST, export, info, succeeds
from consumer import assert_plain, run_text, to_torch
from harness import assert_same, lowered, randn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(2, 4, 3, groups=2), nn.ConvTranspose2d(4, 2, 2, stride=2)
        )
        self.add_module('odd "name"\n', nn.Linear(6, 6))
        self.head = nn.Linear(6, 300)

    def forward(self, image):
        rows = self.get_submodule('odd "name"\n')(self.body(image))
        return {"logits": self.head(rows @ rows.mT), "more": [rows.sum()]}


@pytest.fixture(scope="module")
def program():
    return lowered(Net(), randn(1, 2, 5, 5))


def test_names_and_locations(program):
    text, stripped = program.stablehlo(), program.stablehlo(locations=False)
    assert re.search(r'convolution.* loc\("body.0/conv2d"\(".*test_text.py":\d+:0\)\)', text)
    assert r'loc("odd \22name\22\0A/linear"' in text
    assert stripped == re.sub(r" loc\(\"[^\"]*\"(\([^)]*\))?\)", "", text)
    names = re.findall(r'_info = "([^"]*)"', stripped)
    assert names[0] == "body.0.weight" and names[-3:] == ["image", "logits", "more.0"]
    assert_plain(text, without=["i64", "f64"])
    assert "loc(" not in succeeds("lower", LATEST / "cnn.pt2", "--strip-locations")


def test_an_archive_and_a_module_give_the_same_bytes(program):
    model, x = Net(), randn(1, 2, 5, 5)
    assert hlow.export(model, (x,)).stablehlo() == program.stablehlo()


def test_outputs_only():
    program = lowered(nn.BatchNorm1d(3), randn(4, 3))
    assert program.stablehlo().count("result_info") == 4
    assert program.stablehlo(outputs_only=True).count("result_info") == 1
    assert_plain(program.stablehlo(outputs_only=True))


def run_inline(function, *args):
    text = lowered(function, *args).stablehlo("inline")
    assert_same([to_torch(result) for result in run_text(text, *args)], function(*args))
    return text


def test_guards_keep_nan_and_can_be_left_out():
    def function(x):
        rows, index = x.reshape(-1, 4), torch.arange(4096) % 3
        scattered = x[:3].scatter_reduce(0, index, x, "amin")
        pairs = torch.maximum(x, x.roll(1)), x.clamp(x.flip(0), x + 1), x.relu(), x / 3
        holes = rows.masked_fill(rows[:, :1] > 0, -torch.inf), rows * rows[:, :1]
        return (
            *(torch.ops.aten._safe_softmax(each, 1) for each in holes),
            *pairs,
            rows.amax(0),
            rows.amin(1),
            F.max_pool1d(rows, 2),
            rows.cummax(1)[0],
            scattered,
        )

    x = randn(4096).index_fill(0, torch.tensor([1, 4, 4000]), torch.nan)
    guarded = run_inline(function, x)
    assert "select" in guarded
    program = lowered(
        lambda x: (F.max_pool1d(x[None].relu(), 2).amax() / 3, x[:1].expand(9) / 3), x
    )
    for guard in "select", "optimization_barrier":
        assert guard in program.stablehlo() and guard not in program.stablehlo(guards=False)


# ---- Integers are as wide as they need to be

X = randn(2, 4, 6)
INDEX = torch.tensor([-1, 0, -4], dtype=torch.int32)


def test_positions_that_fit_are_int32():
    def function(x, index):
        return (
            F.scaled_dot_product_attention(x, x, x, is_causal=True),
            x[:, index],
            x.gather(1, x.argmax(1, keepdim=True)) + x.gather(2, x.argsort(2)),
            F.max_pool2d(x, 2, return_indices=True)[1].float(),
            (x > 0).cumsum(2).amax(1).float(),
            torch.linalg.det(x[:, :, :4]),
        )

    assert_plain(run_inline(function, X, INDEX), without=["i64", "f64"])


@pytest.mark.parametrize(
    "function",
    [
        lambda i: (torch.arange(5) * 2**29).double(),
        lambda i: (i.long() - 1 < 0, i.long().sum().double(), (-i.long()).double()),
        lambda i: (torch.arange(3) << 31).double(),
        lambda i: (torch.arange(40).clamp(2, 2).cumprod(0) > 0,),
        lambda i: torch.while_loop(
            lambda n, x: n < 40, lambda n, x: (n + 1, x * 2), (torch.tensor(0), torch.tensor(1))
        )[1].double(),
    ],
)
def test_integers_that_do_not_fit_stay_int64(function):
    run_inline(function, torch.tensor([-(2**31), 2**31 - 1, 2**31 - 1, 9], dtype=torch.int32))


# ---- Portable artifacts


@pytest.mark.parametrize("version", [None, "1.0.0", stablehlo.get_current_version()])
def test_a_portable_artifact_runs(version):
    model, x = nn.Linear(3, 2), randn(4, 3)
    artifact = hlow.export(model, (x,)).portable_artifact(version, weights="inline")
    assert f"StableHLO_v{version or ''}".encode() in artifact[:32]
    with mlir.make_ir_context() as context:
        text = str(stablehlo.deserialize_portable_artifact(context, artifact))
    assert_same(to_torch(*run_text(text, x)), model(x))


def test_versions_that_cannot_be_written(program):
    for version, match in (
        ("1.9", "reads like"),
        ("0.1.0", "writes StableHLO"),
        ("9.0.0", "not 9.0"),
    ):
        with pytest.raises(hlow.Error, match=match):
            program.portable_artifact(version)
    with pytest.raises(hlow.Error, match=r"StableHLO 1\.0\.0 cannot express"):
        lowered(torch.tan, X).portable_artifact("1.0.0")


def test_jax_is_optional():
    code = """
import sys, hlow
sys.modules["jax"] = sys.modules["jaxlib"] = None
program = hlow.load(sys.argv[1])
for attempt in program.portable_artifact, lambda: hlow.to_jax(program):
    try:
        attempt()
    except hlow.Error as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", code, LATEST / "cnn.pt2"], text=True)
    assert printed.count("pip install 'hlow[jax]'") == 2


# ---- hlow info


def test_parameters_and_flops_by_module(tmp_path):
    model, x = Net(), randn(3, 2, 5, 5)
    with FlopCounterMode(display=False) as counter:
        model(x)
    flops = {path[4:]: sum(ops.values()) for path, ops in counter.get_flop_counts().items()}
    archive = export(tmp_path / "net.pt2", model, x)
    assert {each.pop("path"): each for each in info(archive)["modules"]} == {
        path: {"parameters": sum(p.numel() for p in module.parameters()), "flops": flops[path]}
        for path, module in model.named_modules()
    }
    assert re.search(r"2\.1 k +9\d% +129\.6 k +\d\d%  head\n", succeeds("info", archive))


def test_a_loop_counts_for_each_trip(tmp_path):
    archive = export(tmp_path / "gru.pt2", nn.GRU(3, 4), randn(20, 2, 3))
    assert info(archive)["modules"][0]["flops"] == 20 * 2 * 2 * 12 * (3 + 4)
