"""The hlow program: its commands, how inputs are given, and how it fails."""

import json
import os
import pty
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from command import LATEST, edit_json, export, hlow, info, nodes_of, refusal, results, succeeds

COMMANDS = ["run", "lower", "info", "bench", "ops", "devices", "cache"]
CNN = LATEST / "cnn.pt2"
ONE_MINUS = LATEST / "scalar_first.pt2"
# forward(x, n, *, scale, bias), with n fixed at 3. Its first result is x * n + bias.
STRUCTURED = LATEST / "structured.pt2"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
SCALE = np.float32([1, 10, 100])
BIAS = np.float32([[0.5], [0.25]])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with the inputs of STRUCTURED in every form."""
    monkeypatch.chdir(tmp_path)
    for name, array in {"x": X, "scale": SCALE, "bias": BIAS, "n": 3, "a=b": X}.items():
        np.save(f"{name}.npy", array)
    x, scale, bias = map(torch.from_numpy, (X, SCALE, BIAS))
    np.savez("named.npz", bias=BIAS, x=X, scale=SCALE)
    np.savez("zeros.npz", bias=BIAS, x=0 * X, scale=SCALE)
    np.savez("misspelt.npz", bias=BIAS, x=X, scael=SCALE)
    torch.save(((x, 3), {"bias": bias, "scale": scale}), "call.pt")
    torch.save((x, scale, bias), "tuple.pt")
    return tmp_path


@pytest.fixture
def unknown(tmp_path):
    """An archive with two operators that do not exist."""

    def rename(program):
        for index, name in [(0, "first"), (2, "second")]:
            node = nodes_of(program)[index]
            node["target"] = f"torch.ops.mine.{name}.default"
            trace = f'File "net.py", line {index + 10}, in forward\n    y = {name}("\x1b[2J\x9b é")'
            node["metadata"]["stack_trace"] = trace

    return edit_json(CNN, tmp_path / "unknown.pt2", rename)


def test_help_and_version():
    assert succeeds("--version").startswith("hlow 0.")
    for command in COMMANDS:
        assert f"  {command} " in succeeds("--help")
        assert f"usage: hlow {command}" in succeeds(command, "--help")


@pytest.mark.parametrize(
    "args, words",
    [
        ([], "usage"),
        (["walk"], "unknown command walk"),
        ([CNN], "hlow run"),
        (["run"], "name a model"),
        (["run", CNN, "--json"], "unknown option --json"),
        (["run", CNN, "-x"], "unknown option -x"),
        (["run", CNN, "-o"], "-o needs a value"),
        (["run", CNN, "--seed", "-1"], "whole number"),
        (["lower", CNN, "--weights", "some"], "arguments|inline"),
        (["info", CNN, "more"], "unexpected argument more"),
        (["cache", "empty"], "unexpected argument empty"),
    ],
)
def test_usage_errors(args, words):
    done = hlow(*args)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy scale.npy bias.npy",
        "a=b.npy scale.npy bias.npy",
        "x.npy n.npy scale.npy bias.npy",
        "x.npy 3 scale.npy bias.npy",
        "bias=bias.npy n=3 x.npy scale.npy",
        "in_3=bias.npy scale=named.npz x=x.npy",
        "named.npz",
        "zeros.npz x=x.npy",
        "call.pt",
        "tuple.pt",
    ],
)
def test_ways_to_give_inputs(folder, inputs):
    got = results(folder, STRUCTURED, *inputs.split())
    np.testing.assert_array_equal(got["out_0"], X * 3 + BIAS)
    np.testing.assert_array_equal(got["out_1"], X * SCALE)


@pytest.mark.parametrize(
    "inputs, words",
    [
        ("x.npy", "input 'scale' is not given"),
        ("x=x.npy", "input 'scale' is not given"),
        ("misspelt.npz", "scael in misspelt.npz is no input"),
        ("y=x.npy", "no input named y; its inputs are x, n, scale, bias"),
        ("x=x.npy x=x.npy", "input 'x' is given twice"),
        ("named.npz n.npy x.npy", "too many inputs"),
        ("x=tuple.pt", "none is named x"),
        ("named.npz n=4", "input 'n'"),
        ("named.npz x=scale.npy", "input 'x'"),
    ],
)
def test_wrong_inputs(folder, inputs, words):
    assert words in refusal("run", STRUCTURED, *inputs.split())


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    path = tmp_path_factory.mktemp("masked") / "m.pt2"
    return export(path, lambda image, mask: image - mask, torch.ones(2, 3), torch.ones(2, 3))


def save_files(image, mask):
    for file in image, mask:
        Path(file).parent.mkdir(exist_ok=True)
    np.save(image, X) if image.endswith(".npy") else torch.save(torch.from_numpy(X), image)
    np.save(mask, 3 * X)


@pytest.mark.parametrize(
    "image, mask, swapped",
    [
        ("image.npy", "mask.npy", True),
        ("Image.pt", "MASK.npy", True),
        ("in_0.npy", "in_1.npy", True),
        ("image.npy", "other.npy", False),
        ("other.npy", "image_mask.npy", False),
        ("image_01.npy", "image_01_mask.npy", False),
    ],
)
def test_files_go_by_their_names(folder, masked, image, mask, swapped):
    save_files(image, mask)
    got = results(folder, masked, *([mask, image] if swapped else [image, mask]))
    np.testing.assert_array_equal(got["out_0"], -2 * X)


@pytest.mark.parametrize(
    "image, mask",
    [
        ("photo.npy", "mask.npy"),
        ("image.npy", "holes.npy"),
        ("myImages.npy", "mask01.npy"),
        ("test_img.npy", "test_mask.npy"),
        ("photo.npy", "masks.npy"),
        ("image/0.npy", "masks/0.npy"),
    ],
)
def test_a_file_that_is_named_after_another_input_is_refused(folder, masked, image, mask):
    save_files(image, mask)
    assert "but is named after input" in refusal("run", masked, mask, image)
    got = results(folder, masked, f"image={mask}", f"mask={image}")
    np.testing.assert_array_equal(got["out_0"], 2 * X)


def test_one_file_may_fill_several_inputs(folder, masked):
    save_files("image.npy", "mask.npy")
    for name in "image.npy", "mask.npy":
        assert not results(folder, masked, name, name)["out_0"].any()


@pytest.mark.parametrize("command", [["run"], ["bench", "--profile"]])
@pytest.mark.parametrize(
    "operand, output",
    [("x.npy", "./x.npy"), ("x=x.npy", "link"), ("link", "hard"), ("-", "x.npy"), ("x=-", "link")],
)
def test_the_output_is_never_an_input(folder, command, operand, output):
    os.symlink("x.npy", "link")
    os.link("x.npy", "hard")
    with open("x.npy") as stdin:
        assert "is an input" in refusal(*command, ONE_MINUS, operand, "-o", output, stdin=stdin)
    np.testing.assert_array_equal(np.load("x.npy"), X)


def test_the_output_is_never_a_part_of_the_model(folder):
    succeeds("lower", CNN, "-o", "saved")
    os.symlink("saved", "link")
    shutil.unpack_archive(CNN, "unzipped", "zip")
    for command, model, part in [
        ("run", "link", "saved/weights.safetensors"),
        ("lower", "saved", "link/program.mlir"),
        ("run", "unzipped", "unzipped/cnn/data/weights/weight_0"),
    ]:
        assert "is a part of the model" in refusal(command, model, "-o", part)
    for _ in range(2):
        succeeds("run", "saved", "-o", "saved/out.safetensors")


def test_text_is_not_written_under_the_name_of_a_binary_format(folder):
    assert "asks for a .npz file" in refusal("lower", CNN, "-o", "named.npz")
    assert "asks for a .pt file" in refusal("bench", CNN, "--profile", "-o", "new.pt")


def test_an_extra_entry_is_mentioned(folder):
    np.savez("extra.npz", x=X, label=3)
    done = hlow("run", ONE_MINUS, "extra.npz")
    assert done.returncode == 0 and "ignoring label in extra.npz" in done.stderr


def test_nested_arguments_from_torch_save(tmp_path):
    def arguments(value):
        return ({"a": torch.full((1,), value), "b": [torch.ones(1), torch.full((1,), 10.0)]},)

    archive = export(tmp_path / "m.pt2", lambda d: d["a"] * d["b"][1] + d["b"][0], *arguments(0.0))
    torch.save(arguments(4.0), tmp_path / "in.pt")
    assert results(tmp_path, archive, tmp_path / "in.pt")["out_0"] == 41


def test_numbers_as_inputs(tmp_path):
    def forward(x, step, rate, flag, mode):
        return x * rate + step

    archive = export(tmp_path / "m.pt2", forward, torch.ones(()), torch.tensor(1), 0.5, True, "up")
    got = results(tmp_path, archive, "x=2.5", "step=-3", "rate=0.5", "flag=true", "mode=up")
    assert got["out_0"] == -1.75
    assert "input 'step' must be int64" in refusal("run", archive, "x=1", "step=1.5")


@pytest.mark.parametrize(
    "array, words",
    [
        (X.astype(np.int64), ["input 'x'", "float32", "int64"]),
        (X.astype(np.float64) + 0.1, ["input 'x'", "float32", "float64"]),
        (X.reshape(3, 2), ["input 'x'", "[2, 3]", "[3, 2]"]),
    ],
)
def test_wrong_dtype_or_shape(tmp_path, array, words):
    np.save(tmp_path / "x.npy", array)
    message = refusal("run", ONE_MINUS, tmp_path / "x.npy")
    assert all(word in message for word in words), message


def test_tokens(tmp_path):
    model = torch.nn.Embedding(10, 4)
    archive = export(tmp_path / "m.pt2", model, torch.tensor([1, 2]))
    np.save(tmp_path / "narrow.npy", np.int32([9, 0]))
    got = results(tmp_path, archive, tmp_path / "narrow.npy")
    np.testing.assert_array_equal(got["out_0"], model.weight.detach()[[9, 0]])
    np.save(tmp_path / "floats.npy", np.float32([9, 0]))
    assert "must be int64, but is float32" in refusal("run", archive, tmp_path / "floats.npy")
    np.save(tmp_path / "past.npy", np.int64([1, 10]))
    message = refusal("run", archive, tmp_path / "past.npy", "-o", tmp_path / "never.npz")
    assert "index" in message and "aten.embedding" in message
    assert not (tmp_path / "never.npz").exists()


def test_summary(folder):
    lines = succeeds("run", STRUCTURED, "named.npz").splitlines()
    assert lines[2:5] == [
        "out_1: float32[2, 3]  min 0, mean 125.5, max 500",
        "  [0, 10, 200, 3, 40, 500]",
        "out_2: None",
    ]
    np.save("nan.npy", np.where(X == 5, np.nan, X))
    assert "min -3, mean -1, max 1, 1 NaN" in succeeds("run", ONE_MINUS, "nan.npy")


def test_progress_shows_only_on_a_terminal():
    primary, terminal = pty.openpty()
    assert hlow("run", ONE_MINUS, stderr=terminal).returncode == 0
    shown = os.read(primary, 4096)
    os.close(primary)
    os.close(terminal)
    assert b"reading..." in shown and shown.endswith(b"\r\x1b[K")


@pytest.mark.parametrize("command", ["run", "lower", "bench"])
def test_unknown_operator(unknown, command):
    message = refusal(command, unknown)
    assert "mine.first.default" in message and "net.py:10" in message and "y = first(" in message


def test_info_lists_every_problem(unknown):
    problems = info(unknown)["unsupported"]
    assert [(p["op"], p["node"], p["file"], p["line"]) for p in problems] == [
        ("mine.first.default", "conv2d", "net.py", 10),
        ("mine.second.default", "relu", "net.py", 12),
    ]
    assert problems[0]["source"] == 'y = first("\x1b[2J\x9b é")'
    text = succeeds("info", unknown)
    assert "net.py:10" in text and "net.py:12" in text and "x: float32[2, 3, 6, 6]" in text


def test_text_from_an_archive_cannot_drive_the_terminal(unknown):
    for text in succeeds("info", unknown), refusal("lower", unknown):
        assert r'first("\x1b[2J\xc2\x9b é")' in text


def test_info_of_a_supported_model():
    assert info(STRUCTURED)["inputs"][1] == {
        "name": "n",
        "kind": "int",
        "fixed": 3,
        "has_sample": True,
    }
    text = succeeds("info", STRUCTURED)
    assert "n: int, fixed at 3" in text and "2  aten.mul.Tensor" in text
    assert text.endswith("unsupported\n  nothing\n")


def test_lower(tmp_path):
    text = succeeds("lower", CNN)
    assert "func.func" in text and "@main" in text
    assert succeeds("lower", CNN, "-o", tmp_path / "m.mlir") == ""
    assert (tmp_path / "m.mlir").read_text() == text
    assert "%arg1" in text and "%arg1:" not in succeeds("lower", CNN, "--weights", "inline")
    assert "tensor<5x4xf32>" in succeeds("lower", LATEST / "dynamic_batch.pt2", "--shapes=sample")


def test_bench():
    timings = json.loads(succeeds("bench", CNN, "--json", "--calls", 7))
    assert timings["calls"] == 7 and timings["load_ms"] > 0 and timings["first_call_ms"] > 0
    assert 0 < timings["min_ms"] <= timings["median_ms"] <= timings["max_ms"]
    assert "median of 3" in succeeds("bench", CNN, LATEST / "cnn.npz", "--calls", 3)


def test_ops():
    names = json.loads(succeeds("ops", "--json"))
    assert names == sorted(set(names)) == succeeds("ops").split()
    assert {"aten.add.Tensor", "aten.add_.Tensor", "aten.linear.default"} <= set(names)


def test_devices(tmp_path):
    assert json.loads(succeeds("devices", "--json"))["devices"][0]["id"] == 0
    assert "device 0" in succeeds("devices")
    assert "absent.so" in refusal("devices", "--plugin", tmp_path / "absent.so")


def test_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOW_CACHE_DIR", str(tmp_path))
    cached = [
        json.loads(succeeds("bench", ONE_MINUS, "--json", "--calls=1"))["cached"] for _ in "12"
    ]
    assert cached == [False, True]
    assert json.loads(succeeds("cache", "--json"))["entries"] >= 1
    assert str(tmp_path) in succeeds("cache")
    assert "entries    0" in succeeds("cache", "clear")


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize("command", ["run", "lower"])
def test_a_failure_leaves_the_output_as_it_was(tmp_path, unknown, command):
    (folder := tmp_path / "results").mkdir()
    (folder / "old").write_text("precious")
    for name in "old", "new":
        refusal(command, unknown, "-o", folder / name)
        message = refusal(command, CNN, "-o", folder / name, preexec_fn=limit_file_size)
        assert "cannot write" in message and "too large" in message
    assert "cannot write" in refusal(command, CNN, "-o", folder / "absent" / "new")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"old": "precious"}


@pytest.mark.parametrize("command", ["run", "lower", "info"])
def test_a_full_or_closed_standard_output(command):
    with open("/dev/full", "w") as full:
        assert "No space left" in refusal(command, CNN, stdout=full)
    assert "closed" in refusal(command, CNN, preexec_fn=lambda: os.close(1))
    reader, writer = os.pipe()
    os.close(reader)
    assert hlow(command, CNN, stdout=writer).returncode == 1
    os.close(writer)
