"""What torch.export.save writes, in every release, read and run by the program."""

import collections
import dataclasses
import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from command import (
    ARCHIVES,
    LATEST,
    RELEASES,
    edit_json,
    export,
    info,
    nodes_of,
    refusal,
    results,
    rezip,
    succeeds,
)

PROGRAMS = ["cnn", "weights", "structured", "mutation", "mutation_functional", "scalar_first"]
PROGRAMS += ["cond", "dynamic_batch", "dynamic_topk"]


def assert_matches_eager(got, recorded):
    expected = {k: v for k, v in np.load(recorded).items() if k.startswith("out_")}
    assert got.keys() == expected.keys()
    for name, value in expected.items():
        # This result is bfloat16, with 8 bits of precision.
        tolerance = 1e-2 if (recorded.stem, name) == ("weights", "out_1") else 1e-4
        assert (got[name].dtype, got[name].shape) == (value.dtype, value.shape)
        assert np.abs(got[name] - value).max() <= tolerance * np.abs(value).max()


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_eager(tmp_path, release, name):
    archive, recorded = ARCHIVES / release / f"{name}.pt2", ARCHIVES / release / f"{name}.npz"
    assert_matches_eager(results(tmp_path, archive, recorded), recorded)
    assert_matches_eager(results(tmp_path, archive), recorded)


@pytest.mark.parametrize("release", RELEASES)
def test_every_archive_is_read_with_its_samples(release):
    for archive in (ARCHIVES / release).glob("*.pt2"):
        described = info(archive)
        assert described["torch_version"].startswith(release)
        assert all(port["has_sample"] for port in described["inputs"])


@pytest.mark.parametrize("release", RELEASES)
def test_tied_weights_count_once(release):
    weights = info(ARCHIVES / release / "weights.pt2")["weights"]
    by_name = {weight["name"]: weight for weight in weights["tensors"]}
    # PyTorch 2.7 gives both the same name.
    assert by_name["second.weight"]["tied_to"] in ("first.weight", "second.weight")
    assert [by_name[name]["role"] for name in ("strided", "scale", "shift")] == [
        "parameter",
        "buffer",
        "constant",
    ]
    assert (weights["count"], weights["elements"], weights["bytes"]) == (7, 48, 168)


@pytest.mark.parametrize("release", RELEASES)
def test_dynamic_sizes_and_subgraphs(release):
    described = info(ARCHIVES / release / "dynamic_batch.pt2")
    batch = described["inputs"][0]["shape"][0]
    assert described["ranges"][batch] == {"min": 1, "max": 64}
    assert described["outputs"][0]["shape"] == [f"2*{batch}", 3]
    operators = info(ARCHIVES / release / "cond.pt2")["operators"]
    assert operators["higher_order.cond"] == operators["aten.cos.default"] == 1


@pytest.mark.parametrize("release", RELEASES)
def test_renamed_and_compressed(tmp_path, release):
    with zipfile.ZipFile(ARCHIVES / release / "weights.pt2") as archive:
        archive.extractall(tmp_path / "unpacked" / "folder")
    again = shutil.make_archive(str(tmp_path / "modèle à part"), "zip", tmp_path / "unpacked")
    assert_matches_eager(results(tmp_path, again), ARCHIVES / release / "weights.npz")


def test_zip64_sizes_and_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 50)
    archive = rezip(LATEST / "cnn.pt2", tmp_path / "wide.pt2")
    assert_matches_eager(results(tmp_path, archive), LATEST / "cnn.npz")


def test_json_in_another_layout(tmp_path):
    def reformat(name, data):
        is_json = name.endswith(".json")
        return json.dumps(json.loads(data), indent=1, sort_keys=True) if is_json else data

    archive = rezip(LATEST / "cnn.pt2", tmp_path / "sorted.pt2", reformat)
    assert succeeds("lower", archive) == succeeds("lower", LATEST / "cnn.pt2")


def test_inputs_named_like_keys_of_the_schema(tmp_path):
    def forward(dtype, kind, stack_trace):
        return dtype + kind * stack_trace

    args = [torch.full((2,), float(i)) for i in (1, 2, 3)]
    got = results(tmp_path, export(tmp_path / "m.pt2", forward, *args))
    assert got["out_0"].tolist() == [7, 7]


Pair = collections.namedtuple("Pair", "first second")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_archives.Pair")


@dataclasses.dataclass
class Batch:
    image: torch.Tensor
    mask: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test_archives.Batch")


def test_nested_samples_follow_pytree_order(tmp_path):
    def forward(pair, batch, table, *, last, none, text):
        return pair.first, pair.second, batch.image, batch.mask, table["b"][0], table[3], last

    x = [torch.full((2,), float(i)) for i in range(7)]
    args = Pair(x[0], x[1]), Batch(x[2], x[3]), collections.OrderedDict({"b": [x[4]], 3: x[5]})
    kwargs = {"text": "words", "last": x[6], "none": None}
    got = results(tmp_path, export(tmp_path / "m.pt2", forward, *args, kwargs=kwargs))
    assert [got[f"out_{i}"][0] for i in range(7)] == list(range(7))


def test_constant_outputs(tmp_path):
    archive = export(tmp_path / "m.pt2", lambda x: (x + 1, 3, None, 2.5, True), torch.zeros(1))
    got = {name: value.tolist() for name, value in results(tmp_path, archive).items()}
    assert got == {"out_0": [1], "out_1": 3, "out_3": 2.5, "out_4": True}


@pytest.mark.parametrize("functional", [False, True])
def test_a_program_may_write_to_its_samples(tmp_path, functional):
    class Model(nn.Module):
        def forward(self, x):
            return x.mul_(2) + 1

    program = torch.export.export(Model(), (torch.ones(3),))
    program = program.run_decompositions({}) if functional else program
    program.example_inputs = (torch.ones(3),), {}
    torch.export.save(program, tmp_path / "m.pt2")
    assert results(tmp_path, tmp_path / "m.pt2")["out_0"].tolist() == [3, 3, 3]


@pytest.mark.parametrize("samples", [b"", b"PK\3\4 damaged", None])
def test_unreadable_samples_are_only_absent(tmp_path, samples):
    archive = rezip(
        LATEST / "cnn.pt2",
        tmp_path / "m.pt2",
        lambda name, data: samples if "sample_inputs" in name else data,
    )
    assert "no sample of input 'x'" in refusal("run", archive)
    assert_matches_eager(results(tmp_path, archive, LATEST / "cnn.npz"), LATEST / "cnn.npz")


def test_meta_weights_lower_but_do_not_run(tmp_path):
    model = nn.Linear(4, 2, device="meta")
    archive = export(tmp_path / "m.pt2", model, torch.ones(1, 4, device="meta"))
    assert not any(weight["has_data"] for weight in info(archive)["weights"]["tensors"])
    assert "tensor<2x4xf32>" in succeeds("lower", archive)
    np.save(tmp_path / "x.npy", np.ones((1, 4), np.float32))
    assert "weight" in refusal("run", archive, tmp_path / "x.npy")


def test_a_sparse_weight_is_refused_by_name(tmp_path):
    def make_sparse(program):
        program["graph_module"]["graph"]["tensor_values"]["p_head_weight"]["layout"] = 1

    archive = edit_json(LATEST / "cnn.pt2", tmp_path / "m.pt2", make_sparse)
    assert "head.weight has the layout sparse_coo" in refusal("info", archive)


def test_a_subclass_weight_is_refused_by_name(tmp_path):
    from torch.testing._internal.two_tensor import TwoTensor

    model = nn.Linear(2, 2, bias=False)
    model.weight = nn.Parameter(TwoTensor(torch.ones(2, 2), torch.ones(2, 2)))
    message = refusal("info", export(tmp_path / "m.pt2", model, torch.ones(2)))
    assert "weight weight" in message and "TwoTensor" in message


@pytest.mark.parametrize(
    "field, value",
    [
        ("storage_offset", {"as_int": 1}),
        ("storage_offset", {"as_int": -1}),
        ("storage_offset", {"as_int": 2**62}),
        ("strides", [{"as_int": 5}, {"as_int": 1}]),
        ("strides", [{"as_int": -4}, {"as_int": 1}]),
        ("strides", [{"as_int": 2**62}, {"as_int": 1}]),
        ("sizes", [{"as_int": 1}, {"as_int": 4}]),
        ("dtype", 4),
    ],
)
def test_a_weight_must_fit_its_entry_and_its_type(tmp_path, field, value):
    def change(listing):
        listing["config"]["head.weight"]["tensor_meta"][field] = value

    archive = edit_json(LATEST / "cnn.pt2", tmp_path / "m.pt2", change, "weights_config.json")
    assert "weight head.weight" in refusal("info", archive)


def test_a_newer_schema_is_tried_and_blamed(tmp_path):
    def renumber(program):
        program["schema_version"] = {"major": 9, "minor": 1}

    def extend(program):
        nodes_of(program)[0]["inputs"][0]["arg"] = {"as_something_new": 1}

    newer = edit_json(LATEST / "cnn.pt2", tmp_path / "newer.pt2", renumber)
    assert info(newer) == info(LATEST / "cnn.pt2")
    message = refusal("info", edit_json(newer, tmp_path / "m.pt2", extend))
    assert "as_something_new" in message and "9.1, is newer" in message


@pytest.mark.parametrize("version", [{"major": 8, "minor": 2}, {"major": 5, "minor": 3}, 2])
def test_an_archive_from_before_2_7_is_too_old_and_not_damaged(tmp_path, version):
    def age(program):
        program["schema_version"] = version
        nodes_of(program)[0]["inputs"][0]["arg"]["as_none"] = None  # Unions once had every field.

    source, entry = LATEST.parent / "2.7.1/cnn.pt2", "serialized_exported_program.json"
    message = refusal("info", edit_json(source, tmp_path / "m.pt2", age, entry))
    assert "too old" in message and "PyTorch 2.7 or later" in message and "damaged" not in message


@pytest.mark.parametrize("functional", [False, True])
def test_a_program_that_prints(tmp_path, functional):
    class Prints(torch.nn.Module):
        def forward(self, x):
            torch._higher_order_ops.print("{} and {name}", x, name=x + 2)
            return x + 1

    exported = torch.export.export(Prints(), (torch.ones(2),))
    torch.export.save(
        exported.run_decompositions({}) if functional else exported, tmp_path / "m.pt2"
    )
    assert results(tmp_path, tmp_path / "m.pt2")["out_0"].tolist() == [2, 2]


def test_packages_of_named_programs(tmp_path):
    from torch.export.pt2_archive._package import package_pt2

    program = torch.export.export(nn.Linear(2, 3), (torch.ones(2),))
    package_pt2(str(tmp_path / "one.pt2"), exported_programs={"encoder": program})
    assert info(tmp_path / "one.pt2")["outputs"][0]["shape"] == [3]
    package_pt2(str(tmp_path / "two.pt2"), exported_programs={"a": program, "b": program})
    assert "several programs (a, b)" in refusal("lower", tmp_path / "two.pt2")
    described = info(tmp_path / "two.pt2")
    assert (described["programs"], described["program"]) == (["a", "b"], "a")
    assert "  a\n  b (shown below)\n" in succeeds("info", tmp_path / "two.pt2", "--program", "b")
