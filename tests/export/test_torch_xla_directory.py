"""torch_xla's directory, written and read.

The round trip is a slow test, and needs HLOW_TORCH_XLA_PYTHON to name a Python with torch_xla 2.9.
"""

import json
import os
import pathlib
import shutil
import subprocess

import numpy as np
import pytest
import torch

import hlow
from command import info, refusal, results
from harness import assert_same
from saved import with_torch_xla
from saved.with_torch_xla import Tiny, arguments

THEIRS = pathlib.Path(__file__).parents[1] / "saved" / "torch_xla_2.9"
META = "functions/forward.meta"


@pytest.fixture(scope="module")
def program():
    return hlow.export(Tiny(), arguments())


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(THEIRS, tmp_path / "copy")


def assert_computes_tiny(function):
    got, expected = function(*arguments(1.0)), Tiny()(*arguments(1.0))
    assert list(got) == list(expected)
    assert_same(got, expected)


def edit_meta(directory, change):
    meta = json.loads((directory / META).read_text())
    change(meta)
    (directory / META).write_text(json.dumps(meta))


def test_we_run_theirs():
    loaded = hlow.load(THEIRS)
    assert_computes_tiny(loaded)
    assert_same(loaded.state_dict()["head.weight"], Tiny().head.weight.data)
    assert loaded.stablehlo() == (THEIRS / "functions/forward.mlir").read_text()
    image, extra, times = arguments()
    with pytest.raises(hlow.Error, match=r"expected float32\[2, 1, 4, 4\]"):
        loaded(image[:1], extra, times)


def test_the_command_runs_theirs(tmp_path):
    image, extra, _ = arguments()
    np.save(tmp_path / "image.npy", image)
    np.save(tmp_path / "tokens.npy", extra["tokens"])
    got = results(tmp_path, THEIRS, tmp_path / "image.npy", tmp_path / "tokens.npy")
    assert_same([torch.from_numpy(x) for x in got.values()], Tiny()(*arguments()))
    assert not info(THEIRS)["unsupported"]


def test_theirs_runs_in_jax():
    image, extra, _ = arguments()
    got = hlow.to_jax(hlow.load(THEIRS))(image, extra, 3)["scores"]
    assert_same(torch.from_numpy(np.array(got)), Tiny()(*arguments())["scores"])


def test_ours_has_their_layout(tmp_path, program):
    def keys(node):
        if isinstance(node, dict):
            return {frozenset(node)} | keys(list(node.values()))
        return set().union(*map(keys, node)) if isinstance(node, list) else set()

    for _ in range(2):
        program.save(tmp_path, "torch_xla")
    ours, theirs = (json.loads((each / META).read_text()) for each in (tmp_path, THEIRS))
    assert keys(ours) == keys(theirs)
    assert ours["output_signature"] == theirs["output_signature"]
    assert (tmp_path / "constants").is_dir()
    for name in "head.weight", "norm.running_mean":
        assert np.array_equal(np.load(tmp_path / "data" / name), np.load(THEIRS / "data" / name))
    versions = [
        (each / "functions/forward.bytecode").read_bytes()[:22] for each in (tmp_path, THEIRS)
    ]
    assert versions[0] == versions[1]
    assert_computes_tiny(hlow.load(tmp_path))


def test_theirs_is_saved_again_only_in_its_format(tmp_path):
    hlow.load(THEIRS).save(tmp_path / "again", "torch_xla")
    assert_computes_tiny(hlow.load(tmp_path / "again"))
    with pytest.raises(hlow.Error, match="only in that format"):
        hlow.load(THEIRS).save(tmp_path / "ours")


def test_text_and_weights_can_be_left_out(tmp_path, program):
    program.save(tmp_path, "torch_xla", with_text=False, with_weights=False)
    assert not (tmp_path / "data").exists() and not (tmp_path / "functions/forward.mlir").exists()
    with pytest.raises(hlow.Error, match="has no values"):
        hlow.load(tmp_path)


def test_sizes_that_vary_are_listed(tmp_path):
    batch = ({0: torch.export.Dim("batch")},)
    varying = hlow.export(torch.nn.Linear(4, 3), (torch.ones(5, 4),), dynamic_shapes=batch)
    varying.save(tmp_path, "torch_xla")
    last = json.loads((tmp_path / META).read_text())["input_signature"][-1]
    assert last == {"shape": [5, 4], "dtype": "float32", "dynamic_dims": [0]}
    assert "dynamic dimensions" in refusal("run", tmp_path)


def test_what_the_format_cannot_hold(tmp_path):
    x = torch.ones(3, 2)
    with pytest.raises(hlow.Error, match="same random numbers"):
        hlow.export(torch.nn.Dropout(), (x,)).save(tmp_path / "refused", "torch_xla")
    with pytest.raises(hlow.Error, match="would not be updated"):
        hlow.export(lambda x: x.add_(1) * 2, (x.clone(),)).save(tmp_path / "refused", "torch_xla")
    norm = hlow.export(torch.nn.BatchNorm1d(2), (x,))
    with pytest.raises(hlow.Error, match="running_mean would not be updated"):
        norm.save(tmp_path / "refused", "torch_xla")
    norm.save(tmp_path / "lossy", "torch_xla", outputs_only=True)
    assert_same(hlow.load(tmp_path / "lossy")(x), norm(x))
    for function, match in [(lambda x: (x, None), "only tensors"), (lambda x: x[x > 0], "padded")]:
        with pytest.raises(hlow.Error, match=match):
            hlow.export(function, (x,)).save(tmp_path / "refused", "torch_xla")
    narrow = hlow.export(torch.nn.Linear(2, 2).bfloat16(), (x.bfloat16(),))
    with pytest.raises(hlow.Error, match="cannot be bfloat16; save with inline"):
        narrow.save(tmp_path / "refused", "torch_xla")
    assert [path.name for path in tmp_path.iterdir()] == ["lossy"]
    narrow.save(tmp_path / "inline", "torch_xla", weights="inline")
    assert_same(hlow.load(tmp_path / "inline")(x.bfloat16()), narrow(x.bfloat16()))


def test_inputs_that_were_fixed_are_checked(tmp_path):
    x, fixed = torch.ones(2), (3, 0.5, True, "word", None)
    hlow.export(lambda x, *rest: x * rest[0], (x, *fixed)).save(tmp_path / "first", "torch_xla")
    hlow.load(tmp_path / "first").save(tmp_path / "again", "torch_xla")
    program = hlow.load(tmp_path / "again")
    assert_same(program(x, *fixed), x * 3)
    for i in range(len(fixed)):
        with pytest.raises(hlow.Error, match="was fixed at"):
            program(x, *fixed[:i], 4, *fixed[i + 1 :])


def test_other_files_are_never_replaced(copy, program):
    (copy / "data" / "notes").write_text("precious")
    with pytest.raises(hlow.Error, match="holds data/notes"):
        program.save(copy, "torch_xla")
    assert (copy / "data" / "notes").read_text() == "precious"


def name_a_file_outside(meta):
    next(each for each in meta["input_locations"] if each["name"])["name"] = f"../{META}"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda meta: meta["output_signature"][0].update(shape=[200, 3]), "result 0 is not what"),
        (lambda meta: meta["output_signature"][1].update(dtype="float64"), "result 1 is not what"),
        (lambda meta: meta["input_signature"][0].update(shape=[9]), "needs|expected"),
        (lambda meta: meta["input_locations"].pop(), "damaged"),
        (name_a_file_outside, "plain name"),
    ],
)
def test_a_description_that_is_wrong(copy, change, message):
    edit_meta(copy, change)
    with pytest.raises(hlow.Error, match=message):
        hlow.load(copy)(*arguments())


@pytest.mark.slow
@pytest.mark.skipif("HLOW_TORCH_XLA_PYTHON" not in os.environ, reason="torch_xla is not installed")
def test_round_trip(tmp_path, program):
    def torch_xla(*args):
        command = [os.environ["HLOW_TORCH_XLA_PYTHON"], "-I", with_torch_xla.__file__, *args]
        subprocess.run(command, check=True, env={**os.environ, "PJRT_DEVICE": "CPU"})

    program.save(tmp_path / "ours", "torch_xla")
    torch_xla("run", tmp_path / "ours")
    torch_xla("save", tmp_path / "theirs")
    assert_computes_tiny(hlow.load(tmp_path / "theirs"))
