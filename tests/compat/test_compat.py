"""torch_xla's interface, as its users' scripts call it."""

import collections
import copy
import importlib
import io
import subprocess
import sys

import pytest
import torch
from torch import nn

import hlow
from harness import assert_same, randn
from xla_fixture import torch_xla as torch_xla

X = randn(3, 4)


def imported(path):
    return importlib.import_module(f"torch_xla.{path}")


@pytest.fixture
def xm(torch_xla):
    return imported("core.xla_model")


@pytest.fixture
def met(torch_xla):
    torch_xla.sync()
    imported("debug.metrics").clear_all()
    return imported("debug.metrics")


def saved(thing, **options):
    file = io.BytesIO()
    torch.save(thing, file, **options)
    file.seek(0)
    return file


def made_within(device):
    with device:
        return torch.ones(3, 4)


# ---- Names


def test_devices(torch_xla, xm):
    assert torch_xla.devices() == [torch_xla.device()] == [xm.xla_device()] == [hlow.device()]
    assert torch_xla.device_count() == len(xm.get_xla_supported_devices()) == 1
    assert torch.device(xm.get_xla_supported_devices()[0]) == hlow.device()
    assert xm.xla_device_hw("xla") == torch_xla.runtime.device_type() == "CPU"
    assert xm.is_xla_tensor(X.to("xla")) and not xm.is_xla_tensor(X)
    with pytest.raises(IndexError):
        torch_xla.device(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: X.to("xla"),
        lambda: X.to("xla:0", torch.float64),
        lambda: X.to(device=torch.device("xla", 0)),
        lambda: X.to(torch.device(type="xla")),
        lambda: torch.ones(3, device="xla"),
        lambda: torch.tensor([1, 2], device="xla"),
        lambda: torch.zeros_like(X, device="xla"),
        lambda: torch.ops.aten.full([2], 1, device="xla"),
        lambda: nn.Linear(2, 2).to("xla").weight,
        lambda: nn.Linear(2, 2, device="xla").weight,
        lambda: made_within(torch.device("xla")),
    ],
)
def test_device_string(make, torch_xla):
    assert make().device == hlow.device()


@pytest.mark.parametrize(
    "where", [lambda: "xla", lambda: torch.device("xla"), lambda: {"cpu": "xla:0"}]
)
def test_map_location(where, torch_xla):
    loaded = torch.load(saved({"x": X, "part": X[1:]}), map_location=where())
    assert {each.device for each in loaded.values()} == {hlow.device()}
    assert_same([each.cpu() for each in loaded.values()], [X, X[1:]])


def test_map_location_with_parameters_and_old_files(torch_xla):
    loaded = torch.load(saved(nn.Parameter(X)), map_location="xla")
    assert isinstance(loaded, nn.Parameter) and loaded.requires_grad
    assert (loaded.device, loaded.tolist()) == (hlow.device(), X.tolist())
    old = torch.load(saved(X, _use_new_zipfile_serialization=False), "xla", weights_only=False)
    assert (old.device, old.tolist()) == (hlow.device(), X.tolist())


def test_other_strings_and_devices_are_left_alone(torch_xla):
    assert torch.ones(1, device="cpu").is_cpu and torch.load(saved(X), map_location="cpu").is_cpu
    with pytest.raises(RuntimeError, match="xlarge"):
        X.to("xlarge")


def test_autocast(torch_xla):
    x = X.to("xla")
    for context in (torch.autocast("xla"), imported("amp").autocast(torch_xla.device())):
        with context:
            assert (x @ x.t()).dtype == torch.bfloat16
    with torch.autocast(device_type="xla", dtype=torch.float16):
        assert (x @ x.t()).dtype == torch.float16


def test_the_settings_of_autocast(torch_xla):
    def scaled(x):
        return x * (2 if torch.is_autocast_enabled("xla") else 3)

    x = X.to("xla")
    for function in scaled, torch.compile(scaled, backend="openxla", fullgraph=True):
        assert torch.equal(function(x).cpu(), X * 3)
        with torch.autocast("xla"):
            assert torch.equal(function(x).cpu(), X * 2)
    with torch.autocast("xla", enabled=False):  # It restores the settings.
        torch.set_autocast_enabled("xla", True)
        torch.set_autocast_dtype("xla", torch.float16)
        assert (x @ x.t()).dtype == torch.get_autocast_xla_dtype() == torch.float16
        torch.set_autocast_xla_enabled(False)
        assert not torch.is_autocast_enabled(device_type="xla")
        assert (x @ x.t()).dtype == torch.float32


def test_a_missing_name_says_so(torch_xla, xm):
    with pytest.raises(hlow.Error, match=r"torch_xla.core.xla_model.nonesuch is not part of hlow"):
        xm.nonesuch()
    assert not hasattr(torch_xla, "nonesuch")
    with pytest.raises(ImportError, match=r"torch_xla.experimental.pallas is not part of hlow"):
        import torch_xla.experimental.pallas
    with pytest.raises(ImportError, match=r"torch_xla.runtime.nonesuch is not part of hlow"):
        from torch_xla.runtime import nonesuch  # noqa: F401


def test_refuses_to_replace_the_real_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_xla", type(sys)("torch_xla"))
    with pytest.raises(hlow.Error, match="already imported"):
        hlow.compat.install()


# ---- Steps


def test_training_loop(torch_xla, xm, met):
    def train(model, batches, log):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in batches:
            optimizer.zero_grad()
            loss = (model(batch["x"]) - batch["y"][0]).square().mean()
            loss.backward()
            optimizer.step()
            log(loss)

    model, expected, losses = nn.Linear(4, 1), [], []
    batches = [{"x": randn(3, 4, seed=i), "y": [randn(3, 1, seed=i)]} for i in range(6)]
    train(copy.deepcopy(model), batches, lambda loss: expected.append(loss.item()))
    loader = imported("distributed.parallel_loader").MpDeviceLoader(batches, "xla")
    train(
        model.to("xla"),
        loader,
        lambda loss: xm.add_step_closure(lambda x: losses.append(x.item()), (loss,)),
    )
    assert losses == pytest.approx(expected, rel=1e-5) and len(loader) == len([*loader]) == 6
    assert met.metric_data("ExecuteTime")[0] == 6 and met.metric_data("CompileTime")[0] <= 2
    assert met.counter_value("CachedCompile") >= 4


def test_step_and_compile(torch_xla, met):
    x = X.to("xla")
    with torch_xla.step():
        y = x + 1
        assert met.metric_data("ExecuteTime") is None
    results = [y, torch_xla.compile(torch.sin)(x), torch_xla.compile()(lambda x: x * 2)(x)]
    assert met.metric_data("ExecuteTime")[0] == 3
    assert_same([each.cpu() for each in results], [X + 1, X.sin(), X * 2])


def test_limits_on_compile(torch_xla):
    x = X.to("xla")
    assert_same(torch_xla.compile(torch.sin, full_graph=True)(x).cpu(), X.sin())
    with pytest.raises(hlow.Error, match="full_graph"):
        torch_xla.compile(lambda x: x * x.sum().item(), full_graph=True)(x)
    once = torch_xla.compile(lambda x: x.erf(), max_different_graphs=1)
    once(x), once(x)
    with pytest.raises(hlow.Error, match="max_different_graphs=1"):
        once(randn(7, 11).to("xla"))


def test_seeds(torch_xla, xm):
    def draw():
        return torch.rand(4, device="xla").tolist()

    torch_xla.manual_seed(7)
    assert xm.get_rng_state() == 7
    first, state = draw(), xm.get_rng_state()
    with xm.fork_rng():
        second = draw()
    assert draw() == second != first
    xm.set_rng_state(state)
    assert draw() == second
    torch_xla.manual_seed(7)
    assert draw() == first


def test_openxla_backend(torch_xla):
    compiled = torch.compile(lambda x: x.sin() + torch.ones(4, device="xla"), backend="openxla")
    assert_same(compiled(X.to("xla")).cpu(), X.sin() + 1)


@torch.library.custom_op("compat_test::unknown", mutates_args=())
def unknown(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@pytest.mark.filterwarnings("ignore:hlow cannot lower")
def test_metrics(torch_xla, met):
    assert (met.metrics_report(), met.counter_names(), met.metric_names()) == ("", [], [])
    unknown(X.to("xla").sin())
    torch_xla.sync()
    assert met.executed_fallback_ops() == ["compat_test::unknown"]
    assert met.counter_value("MarkStep") == 1 and met.counter_value("nonesuch") is None
    for report in (met.metrics_report(), met.short_metrics_report()):
        assert "Metric: ExecuteTime\n  TotalSamples: 1\n" in report
        assert "Counter: compat_test::unknown\n  Value: 1\n" in report
    met.clear_counters()
    assert not met.counter_names() and "TransferToDeviceTime" in met.metric_names()


def test_text_of_pending_tensors(xm):
    assert "stablehlo.sine" in xm.get_stablehlo([X.to("xla").sin()])


def test_save(xm):
    model, file = nn.BatchNorm1d(2), io.BytesIO()
    expected = copy.deepcopy(model.state_dict())
    xm.save({"model": model.to("xla").state_dict(), "pair": (X.to("xla"), "text")}, file)
    file.seek(0)
    loaded = torch.load(file)
    assert_same([loaded["model"], loaded["pair"][0]], [expected, X])
    assert type(loaded["model"]) is collections.OrderedDict and loaded["pair"][1] == "text"
    assert loaded["model"]._metadata == expected._metadata


def test_only_the_master_prints_and_saves(xm, monkeypatch, capsys, tmp_path):
    xm.master_print("first")
    monkeypatch.setenv("RANK", "1")
    xm.master_print("second")
    xm.save(X, tmp_path / "x.pt")
    assert capsys.readouterr().out == "first\n" and not (tmp_path / "x.pt").exists()


def test_what_training_scripts_log_with(xm, monkeypatch, capsys):
    clock = iter([0, 1, 2, 4])
    with monkeypatch.context() as patch:
        patch.setattr("time.perf_counter", lambda: next(clock))
        tracker = xm.RateTracker(0.5)
        tracker.add(8)
        rates = tracker.rate(), tracker.rate(), tracker.global_rate()
    assert rates == (8, 4, 2)
    imported("test.test_utils").print_training_update("xla:0", 3, torch.tensor(0.5), *rates[1:])
    assert "Step=3 Loss=0.50000 Rate=4.00 GlobalRate=2.00" in capsys.readouterr().out
    assert list(imported("utils.utils").SampleGenerator(data=1, sample_count=2)) == [1, 1]


# ---- The command


def test_runs_a_script(tmp_path):
    (tmp_path / "sibling.py").write_text("import torch_xla.core.xla_model as xm")
    (tmp_path / "script.py").write_text(
        "import sys, torch\n"
        "from sibling import xm\n"
        "xm.master_print(__name__, sys.argv[1:], torch.ones(2, device='xla').sum().item())\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "hlow.compat", tmp_path / "script.py", "-h", "--", "-m"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "__main__ ['-h', '--', '-m'] 2.0\n"), done.stderr


def test_runs_a_module(torch_xla, tmp_path, monkeypatch, capsys):
    from hlow.compat.__main__ import main

    (tmp_path / "a_module.py").write_text("import sys, torch_xla; print(__name__, sys.argv[1:])")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", ["compat", "-m", "a_module", "--flag"])
    main()
    assert capsys.readouterr().out == "__main__ ['--flag']\n"
    monkeypatch.setattr(sys, "argv", ["compat", str(tmp_path / "absent.py")])
    with pytest.raises(SystemExit, match="2"):
        main()
