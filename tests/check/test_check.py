"""The seven-stage check: what passes, each way to fail, and the command."""

import copy
import functools
import importlib
import itertools
import json
import subprocess
import sys

import pytest
import torch
from torch import nn

import hlow
from harness import Function, randn
from hlow.check import STAGES
from hlow.check.__main__ import main

aten = torch.ops.aten
X = randn(3, 4)


@torch.library.custom_op("check_test::unknown", mutates_args=())
def unknown(x: torch.Tensor) -> torch.Tensor:
    return x + 1


unknown.register_fake(torch.empty_like)


def summary(report):
    """One character for each stage."""
    marks = {"pass": ".", "fail": "F", "not reached": "-"}
    assert tuple(report.stages) == STAGES
    return "".join(marks[stage.status] for stage in report.stages.values())


def failure(report, expected):
    assert summary(report) == expected, report
    assert not report.ok and not report
    stage = next(stage for stage in report.stages.values() if stage.status == "fail")
    assert stage.meaning[:40] in str(report) and stage.advice[:40] in str(report)
    return stage


def notes(report):
    assert report.ok, report
    return report.stages["device_diff"].message, report.stages["stablehlo_diff"].message


def on_device(x):
    return x.device.type == "hlow"


def in_eager(x):
    return not on_device(x) and not torch.compiler.is_exporting()


class Net(nn.Module):
    def __init__(self, is_faulty=lambda x: False):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.offsets, self.is_faulty = torch.arange(4.0), is_faulty

    def forward(self, x, *, gain=1.0):
        x = self.norm(self.linear(x)) + self.offsets
        x = x * (1.01 if self.is_faulty(x) else 1.0)
        return {"y": x.tanh() * gain + torch.ones(4), "nothing": None}


# ---- Passing


def test_module_and_arguments_are_left_untouched():
    net, state = Net(), torch.get_rng_state()
    before, x = copy.deepcopy(net.state_dict()), X.clone()
    assert notes(hlow.check(net, x, gain=2.0)) == ("", "")
    assert notes(hlow.check(lambda x: net(x.mul_(2))["y"], x)) == ("", "")
    torch.testing.assert_close((net.state_dict(), x), (before, X), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


def shifted(y):
    return y + X


@pytest.mark.parametrize(
    "call",
    [
        lambda: hlow.check(aten.sum, X, [0], dtype=torch.float64),
        lambda: hlow.check(functools.partial(torch.add, X), X.clone().requires_grad_() * 2),
        lambda: hlow.check(X.mul, 2),
        lambda: hlow.check(Net().forward, X),
        lambda: hlow.check(lambda net, xs: net(xs[0] + xs[1]), Net(), [X, X]),
        lambda: hlow.check(lambda x: shifted(x), X.to(hlow.device())),
        lambda: hlow.check(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), X),
    ],
    ids=["packet", "partial", "tensor method", "method", "module argument", "global", "cond"],
)
def test_kinds_of_callable(call):
    assert notes(call()) == ("", "")


def test_cpu_autocast_applies_on_the_device():
    def product(x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ x.t()

    assert hlow.check(product, X).ok


def test_topk_may_break_ties_either_way():
    assert all("tie" in note for note in notes(hlow.check(torch.topk, torch.arange(20) % 3, 5)))


def test_only_the_arbitrary_part_goes_uncompared():
    def partly_written(x, error):
        out = torch.empty(2, 4)
        out[0] = x[0] + (0 if in_eager(x) else error)
        return out, torch.rand(5) > 0.5

    assert all("shape and dtype" in note for note in notes(hlow.check(partly_written, X, 0)))
    assert "result 0" in failure(hlow.check(partly_written, X, 1), "..F...F").message


# ---- Each stage fails when it should


def test_invalid_case():
    stage = failure(hlow.check(lambda x: x @ x, X), "F------")
    assert stage.cause == "invalid_case" and "cannot be multiplied" in stage.message
    assert stage.origin.file == __file__ and "x @ x" in stage.origin.source


@pytest.mark.parametrize("most", [1, 1000])
def test_function_that_does_not_repeat_itself(most):
    calls = itertools.count()
    report = hlow.check(lambda x: x + min(next(calls), most), X)
    assert failure(report, "..F...F").cause == "invalid_case"


def test_device_cannot_evaluate():
    def needs_the_cpu(x):
        if on_device(x):
            raise ValueError("not here")
        return x + 1

    stage = failure(hlow.check(needs_the_cpu, X), ".F-....")
    assert (stage.cause, stage.message) == ("error", "ValueError: not here")


@pytest.mark.parametrize("strict", ["0", "1"])
def test_missing_lowering(strict, monkeypatch):
    def model(x):
        return unknown(x.sin())

    monkeypatch.setenv("HLOW_STRICT", strict)
    report = hlow.check(model, X)
    failure(report, ".F-.F--")
    for name in ("device_eval", "can_convert_to_stablehlo"):
        stage = report.stages[name]
        assert (stage.cause, stage.origin.op) == ("missing_lowering", "check_test.unknown.default")
        assert stage.origin.source == "return unknown(x.sin())"


def test_cannot_export():
    stage = failure(hlow.check(lambda x: x + 1 if x.sum() > 0 else x - 1, X), "...F---")
    assert stage.cause == "export" and "x.sum() > 0" in stage.origin.source


def test_cannot_run():
    def look_up(x, index):
        return x[index + (100 if torch.compiler.is_exporting() else 0)]

    stage = failure(hlow.check(look_up, X, torch.tensor([1])), ".....F-")
    assert stage.cause == "error" and stage.origin.source.startswith("return x[index")


def test_names_the_first_node_that_diverges_on_the_device():
    stage = failure(hlow.check(Net(on_device), X), "..F....")
    assert stage.cause == "wrong_value" and "mul" in stage.origin.op
    assert stage.origin.source.startswith("x = x * (1.01")


def test_blames_export_for_a_graph_that_is_wrong_in_pytorch():
    stage = failure(hlow.check(Net(lambda x: torch.compiler.is_exporting()), X), "......F")
    assert (stage.cause, stage.origin.op, stage.origin.node) == ("export", "aten.mul.Tensor", "mul")
    assert stage.origin.source.startswith("x = x * (1.01")


def test_names_a_call_that_eager_does_not_make():
    def branching(x):
        x = x.sin()
        if on_device(x):
            x = x.neg()
        return x.exp()

    assert failure(hlow.check(branching, X), "..F....").origin.source == "x = x.neg()"


class Flushing:
    """An engine whose programs flush denormals where eager does not, as some accelerators' do."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        method = getattr(self.inner, name)

        def run(*args):
            torch.set_flush_denormal(True)
            try:
                return method(*args)
            finally:
                torch.set_flush_denormal(False)

        if name == "program":
            return lambda *args: Flushing(method(*args))
        return run if name in ("run", "launch") else method


@pytest.fixture
def flushing_plugin(monkeypatch):
    importlib.import_module("hlow._device.programs").engine()  # It is remembered.
    for module in "hlow._engine", "hlow._device.programs":
        engine = importlib.import_module(module).engine
        monkeypatch.setattr(f"{module}.engine", lambda *args, real=engine: Flushing(real(*args)))


class Flushed(nn.Module):
    def forward(self, x):
        tiny = x.sin() * 1e-40
        signs = tiny.sign()
        return signs.exp()


@pytest.mark.parametrize("is_saved", [False, True])
def test_wrong_value(is_saved, tmp_path, flushing_plugin):
    report = hlow.check(archive(tmp_path, Flushed())) if is_saved else hlow.check(Flushed(), X)
    failure(report, "..F...F")
    for stage in (report.stages["device_diff"], report.stages["stablehlo_diff"]):
        assert (stage.cause, stage.origin.source) == ("wrong_value", "signs = tiny.sign()")
    assert report.stages["stablehlo_diff"].origin.node == "sign"


def test_names_a_module_of_pytorchs_own(flushing_plugin):
    model = nn.Sequential(nn.Tanh(), nn.Hardtanh(-1e-40, 1e-40), nn.Threshold(0, -1), nn.Tanh())
    report = hlow.check(model, X)
    failure(report, "..F...F")
    assert {report.stages[name].origin.module for name in ("device_diff", "stablehlo_diff")} == {
        "2"
    }


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()), persistent=False)

    def forward(self, x):
        self.count += 1 if in_eager(x) else 2
        return x + 1


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (Counter(), "state count differs"),
        (lambda x: x.add_(1 if in_eager(x) else 2) * 0, "input 0 differs"),
        (lambda x: x + 1 if in_eager(x) else x.double() + 1, "float64[3, 4], where eager"),
        (lambda x: x[:1] * 0 if in_eager(x) else x * 0, "eager gives float32[1, 4]"),
        (lambda x: [x + 1] * (1 if in_eager(x) else 2), "there is a result 1"),
        (lambda x: x * (1 if in_eager(x) else torch.nan), "hlow nan"),
        (lambda x: x.exp().pow(20) + (0 if in_eager(x) else 0.01), "result 0 differs"),
    ],
    ids=["buffer", "input", "dtype", "shape", "count", "nan", "beside large values"],
)
def test_what_is_compared(fn, message):
    assert message in failure(hlow.check(fn, X), "..F...F").message


# ---- 16 bits


@torch.backends.mkldnn.flags(enabled=False)
def test_sixteen_bits_are_judged_against_float64():
    # Without oneDNN, eager rounds each partial sum of this, and hlow only the total.
    x, weight = randn(1, 1, 12, 12, dtype=torch.bfloat16), randn(1, 1, 7, 7, dtype=torch.bfloat16)
    convolve = nn.functional.conv_transpose2d
    assert all("against float64" in note for note in notes(hlow.check(convolve, x, weight)))
    tight = hlow.check.within(rtol=1e-3, atol=1e-5)(convolve, x, weight)
    assert failure(tight, "..F...F").cause == "tolerance"
    assert hlow.check.within(rtol=0.1, atol=1)(convolve, x, weight).ok


def test_float64_does_not_excuse_a_wrong_value():
    report = hlow.check(lambda x: x * (1 if in_eager(x) else 1.03), X.bfloat16())
    assert failure(report, "..F...F").cause == "wrong_value"


def test_float64_does_not_excuse_a_dropped_cast():
    report = hlow.check(lambda x: x.bfloat16().to(x.dtype) if in_eager(x) else x + 0, X)
    assert failure(report, "..F...F").cause == "wrong_value"


# ---- The command


def archive(tmp_path, module, **kwargs):
    torch.export.save(torch.export.export(module, (X,), kwargs), tmp_path / "model.pt2")
    return str(tmp_path / "model.pt2")


def test_table(capsys):
    assert main(["aten.add.Tensor", "silu"]) == 0
    header, *rows, _, total = capsys.readouterr().out.splitlines()
    assert tuple(header.split()) == STAGES and total == "3 of 3 passed"
    cases = ["aten.add.Tensor float32", "aten.add.Tensor int64", "aten.silu.default float32"]
    assert [" ".join(row.split()) for row in rows] == [case + " pass" * 7 for case in cases]


def test_json_and_failure(capsys):
    assert main(["--json", "--dtype", "int32", "gelu"]) == 1
    printed = json.loads(capsys.readouterr().out)
    (report,) = printed["reports"]
    assert (printed["ok"], report["name"]) == (False, "aten.gelu.default int32")
    assert report["stages"]["torch_eval"]["cause"] == "invalid_case"
    assert report["stages"]["stablehlo_diff"]["status"] == "not reached"


def test_archive(tmp_path, capsys):
    assert main([archive(tmp_path, Net(), gain=2.0)]) == 0, capsys.readouterr().out
    assert hlow.check(tmp_path / "model.pt2", X * 2, gain=2.0).ok


def test_archive_with_a_missing_lowering_and_a_broken_one(tmp_path):
    failure(hlow.check(archive(tmp_path, Function(unknown))), ".F-.F--")
    (tmp_path / "broken.pt2").write_text("not a zip")
    assert main([str(tmp_path / "broken.pt2")]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name an operator"),
        (["aten.nonesuch"], "not an ATen operator"),
        (["add.Nonesuch"], "not an ATen operator"),
        (["_unsafe_view"], "no sample"),
        (["absent.pt2"], "not a file"),
        (["add", "--dtype", "float33"], "invalid choice"),
        (["add", "--rtol", "1"], "go together"),
        (["add", "--rtol", "nan", "--atol", "0"], "zero or more"),
    ],
)
def test_usage_errors(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_plugin_that_does_not_load(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HLOW_PLUGIN", "cpu")  # So that what main() sets is undone.
    assert main(["abs", "--plugin", str(tmp_path / "absent.so")]) == 1
    assert "absent.so" in capsys.readouterr().err


def test_names_need_no_pytorch():
    code = (
        "import hlow.check, runpy, sys\n"
        "assert callable(hlow.check) and callable(hlow.compat.install)\n"
        "assert 'torch' not in sys.modules\n"
        "runpy.run_module('hlow.check', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-Werror", "-c", code], capture_output=True, text=True)
    assert done.returncode == 2 and "name an operator" in done.stderr, done.stderr
