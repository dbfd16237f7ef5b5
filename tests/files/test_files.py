"""The formats of inputs and results, and files that are truncated or corrupted."""

import collections
import io
import json
import os
import random
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import capped
from capped import refusal
from command import ARCHIVES, LATEST, export, hlow, results, rezip, succeeds

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ONE_MINUS = LATEST / "scalar_first.pt2"
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint32),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]


def write_npy(version):
    return lambda file: np.lib.format.write_array(file, X, version)


def write_view(file):
    base = torch.zeros(4, 5)
    view = base[1:, 2:4].t()
    torch.save(view.copy_(torch.from_numpy(X)), file)


def write_with_attribute(file):
    tensor = torch.from_numpy(X)
    tensor.note = "kept in the pickle"
    torch.save(tensor, file)


WRITERS = {
    "npy 1": write_npy((1, 0)),
    "npy 2": write_npy((2, 0)),
    "npy 3": write_npy((3, 0)),
    "fortran": lambda file: np.save(file, np.asfortranarray(X)),
    "big-endian": lambda file: np.save(file, X.astype(">f4")),
    "float64": lambda file: np.save(file, X.astype(">f8")),
    "float16": lambda file: np.save(file, X.astype(np.float16)),
    "npz": lambda file: np.savez(file, x=X),
    "npz by position": lambda file: np.savez(file, X),
    "npz compressed": lambda file: np.savez_compressed(file, in_0=X),
    "safetensors": lambda file: file.write(
        safetensors.torch.save({"x": torch.from_numpy(X)}, {"about": "x"})
    ),
    "pt": lambda file: torch.save(torch.from_numpy(X), file),
    "pt protocol 5": lambda file: torch.save([torch.from_numpy(X)], file, pickle_protocol=5),
    "pt dict": lambda file: torch.save({"x": torch.nn.Parameter(torch.from_numpy(X))}, file),
    "pt view": write_view,
    "pt attribute": write_with_attribute,
}


def written(writer):
    writer(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("kind", WRITERS)
def test_input_formats_are_known_by_content(tmp_path, kind):
    (tmp_path / "input").write_bytes(written(WRITERS[kind]))
    np.testing.assert_array_equal(results(tmp_path, ONE_MINUS, tmp_path / "input")["out_0"], 1 - X)


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol(tmp_path, protocol, zipped):
    def function(x, pair, text, flag, count, rate):
        return x.float() * pair[0] + pair[1] + len(text) + flag + count + rate

    x, text = torch.from_numpy(X).bfloat16().t(), "é\\u\n模😀"
    given = {"x": x, "pair": (torch.ones(2), torch.ones(2, dtype=torch.uint16)), "text": text}
    given |= {"flag": True, "count": -(2**40), "rate": 1e11}
    archive = export(tmp_path / "m.pt2", function, *given.values())
    unused = {"bytes": bytearray(3), "set": {1}, "wide": 2**3000, "array": np.ones(2)}
    contents = collections.UserDict(given | unused | {"pair": Pair(*given["pair"])})
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(contents, tmp_path / "in.pt", **options)
    done = hlow("run", archive, tmp_path / "in.pt", "-o", tmp_path / "out.npy")
    assert done.returncode == 0, done.stderr
    torch.testing.assert_close(torch.tensor(np.load(tmp_path / "out.npy")), function(**given))


def test_every_dtype_comes_back_through_every_format(tmp_path):
    tensors = {f"in_{i}": torch.tensor([0, 1, 100]).to(dtype) for i, dtype in enumerate(DTYPES)}
    zeros = [torch.zeros_like(tensor) for tensor in tensors.values()]
    archive = export(tmp_path / "m.pt2", lambda *xs: [x.clone() for x in xs], *zeros)
    arrays = {
        k: (t.float() if t.dtype == torch.bfloat16 else t).numpy() for k, t in tensors.items()
    }
    np.savez(tmp_path / "in.npz", **arrays)
    np.savez(tmp_path / "big.npz", *(a.astype(a.dtype.newbyteorder(">")) for a in arrays.values()))
    torch.save(tensors, tmp_path / "in.pt")
    safetensors.torch.save_file(tensors, tmp_path / "in.safetensors")
    for name in ["in.npz", "big.npz", "in.pt", "in.safetensors"]:
        got = results(tmp_path, archive, tmp_path / name)
        for value, expected in zip(got.values(), arrays.values(), strict=True):
            np.testing.assert_array_equal(value, expected, strict=True)


def test_empty_and_zero_dimensional_arrays(tmp_path):
    archive = export(
        tmp_path / "m.pt2", lambda a, b: (a + 1, b + 1), torch.ones(0, 3), torch.ones(())
    )
    np.savez(tmp_path / "in.npz", a=np.ones((0, 3), np.float32), b=np.float32(4))
    got = results(tmp_path, archive, tmp_path / "in.npz")
    assert (got["out_0"].shape, got["out_1"].shape, got["out_1"]) == ((0, 3), (), 5)


def test_writing_to_an_input_leaves_its_file_alone(tmp_path):
    archive = export(tmp_path / "m.pt2", lambda x: x.add_(1) * 2, torch.zeros(2, 3))
    np.save(tmp_path / "x.npy", X)
    got = results(tmp_path, archive, tmp_path / "x.npy")
    np.testing.assert_array_equal(got["out_0"], (X + 1) * 2)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), X)


def cycle():
    items = []
    items.append(items)
    return items


def shared_tree():
    tree = ()
    for _ in range(30):
        tree = (tree, tree)
    return tree


@pytest.mark.parametrize(
    "make, words",
    [
        (cycle, "contains itself"),
        (shared_tree, "more than"),
        (lambda: torch.ones(2, 3).to_sparse(), "sparse"),
        (lambda: torch.ones(2, 3, device="meta"), "no data"),
        (lambda: torch.ones(2, 3, dtype=torch.complex64).conj(), "resolve_conj"),
    ],
)
def test_pickles_that_are_not_plain_tensors(tmp_path, make, words):
    torch.save(make(), tmp_path / "x.pt")
    assert words in refusal("run", ONE_MINUS, tmp_path / "x.pt")


def test_a_pickle_is_never_executed(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save(MakesAFolder(), tmp_path / "x.pt")
    assert "mkdir" in refusal("run", ONE_MINUS, tmp_path / "x.pt")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("array", [np.array(["a"]), np.array([None]), np.zeros(1, "f4, i4")])
def test_arrays_of_other_things(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    assert "PyTorch has no dtype" in refusal("run", ONE_MINUS, tmp_path / "x.npy")


def unreadable_files(folder, name):
    """Each has x, unless that is `name`, which holds what hlow cannot read."""
    arrays = [np.array(["cat"]), np.array([None]), np.zeros(1, "f4, i4"), np.zeros(1, "M8[s]")]
    for i, array in enumerate(arrays):
        np.savez(folder / f"{i}.npz", **{"x": X, "other": X, name: array})
        yield folder / f"{i}.npz"
    x = torch.from_numpy(X)
    objects = [np.float32(1), b"bytes", torch.float32, x.to_sparse(), x.to("meta"), 2**70]
    for i, thing in enumerate([*objects, cycle(), torch.nn.ReLU()]):
        torch.save({name: thing} | {"other" if name == "x" else "x": x}, folder / f"{i}.pt")
        yield folder / f"{i}.pt"
    exotic = torch.zeros(2, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    safetensors.torch.save_file({"x": x, "other": x + 1, name: exotic}, folder / "a.safetensors")
    yield folder / "a.safetensors"


def test_an_entry_that_cannot_be_read_is_ignored_unless_it_is_an_input(tmp_path):
    for path in unreadable_files(tmp_path, "other"):
        done = hlow("run", ONE_MINUS, path, "-o", tmp_path / "out.npy")
        assert done.returncode == 0 and "ignoring other" in done.stderr, path
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), 1 - X)
    for path in unreadable_files(tmp_path, "x"):
        assert f"{path}: x: " in refusal("run", ONE_MINUS, path)
        assert f"{path}: x: " in refusal("run", ONE_MINUS, f"x={path}")
    np.savez(tmp_path / "unnamed.npz", np.array(["cat"]), X)
    assert "arr_0: PyTorch has no dtype" in refusal("run", ONE_MINUS, tmp_path / "unnamed.npz")


def test_missing_files(tmp_path):
    assert "absent.pt2: No such file" in refusal("run", tmp_path / "absent.pt2")
    assert "absent.npy: No such file" in refusal("run", ONE_MINUS, tmp_path / "absent.npy")
    assert "a directory" in refusal("lower", tmp_path)
    assert "an exported program" in refusal("run", ONE_MINUS, ONE_MINUS)


@pytest.mark.parametrize("release", ["2.7.1", "2.8.0", "2.16.0"])
def test_truncated_archives(tmp_path, release):
    data = (ARCHIVES / release / "weights.pt2").read_bytes()
    # Just past the end record of each zip within the zip, too.
    inner_ends = [i + 22 for i in range(len(data) - 22) if data[i : i + 4] == b"PK\5\6"]
    for length in [*range(4, len(data), 211), *inner_ends, len(data) - 1]:
        (tmp_path / "m.pt2").write_bytes(data[:length])
        assert "truncated or damaged" in refusal("info", tmp_path / "m.pt2"), length


@pytest.mark.parametrize("kind", ["npy 1", "npz compressed", "safetensors", "pt"])
def test_truncated_inputs(tmp_path, kind):
    data = written(WRITERS[kind])
    for length in range(0, len(data), len(data) // 30):
        (tmp_path / "input").write_bytes(data[:length])
        assert "input" in refusal("run", ONE_MINUS, tmp_path / "input"), length


def test_a_changed_graph_fails_its_checksum(tmp_path):
    data = ONE_MINUS.read_bytes()
    (tmp_path / "m.pt2").write_bytes(data.replace(b'"as_float": 1.0', b'"as_float": 7.0'))
    assert "model.json is damaged" in refusal("lower", tmp_path / "m.pt2")


def corrupt(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4) if data else 0):
        data[rng.randrange(len(data))] = rng.choice([0, 255, ord("9"), rng.randrange(256)])
    return bytes(data)


def corrupt_within(rng, data):
    """Corrupts one entry, at any depth, and keeps the checksums right."""
    if not data.startswith(b"PK"):
        return corrupt(rng, data)
    entries = zipfile.ZipFile(io.BytesIO(data)).infolist()
    chosen = rng.choices(entries, [entry.file_size for entry in entries])[0].filename

    def edit(name, contents):
        return corrupt_within(rng, contents) if name == chosen else contents

    return rezip(io.BytesIO(data), io.BytesIO(), edit).getvalue()


def corrupt_structure(rng, data):
    """Replaces one value of the graph's JSON with another."""

    def places(value):
        keys = value if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    def edit(name, contents):
        if not name.endswith(("model.json", "program.json")):
            return contents
        program = json.loads(contents)
        (parent, key), (other, other_key) = rng.sample(list(places(program)), 2)
        moved = json.loads(json.dumps(other[other_key]))
        parent[key] = rng.choice([None, -1, 0, 2**62, "", [], {}, moved, moved])
        return json.dumps(program)

    return rezip(io.BytesIO(data), io.BytesIO(), edit).getvalue()


@pytest.mark.parametrize("damage", [corrupt, corrupt_within, corrupt_structure])
@pytest.mark.parametrize("name", ["2.7.1/weights", "2.16.0/cnn", "2.16.0/cond"])
def test_corrupted_archives_never_crash(tmp_path, damage, name):
    data = (ARCHIVES / f"{name}.pt2").read_bytes()
    for seed in range(60):
        (tmp_path / "m.pt2").write_bytes(damage(random.Random(seed), data))
        done = hlow("info", tmp_path / "m.pt2", **capped.caps())
        assert (done.returncode, done.stderr.count("hlow: ")) in [(0, 0), (1, 1)], seed


@pytest.mark.parametrize("kind", ["fortran", "npz compressed", "safetensors", "pt dict"])
def test_corrupted_inputs_never_crash(tmp_path, kind):
    data = written(WRITERS[kind])
    for seed in range(60):
        damage = corrupt_within if seed % 2 else corrupt
        (tmp_path / "input").write_bytes(damage(random.Random(seed), data))
        # The model takes more inputs, so the command ends once the file is read.
        assert refusal("run", LATEST / "structured.pt2", tmp_path / "input"), seed


def test_results_are_a_valid_zip(tmp_path):
    succeeds("run", LATEST / "structured.pt2", "-o", tmp_path / "out.npz")
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        assert archive.namelist() == ["out_0.npy", "out_1.npy", "out_3.npy"]
        assert archive.testzip() is None


def test_results_in_the_format_that_the_name_asks_for(tmp_path):
    def function(x):
        return [
            *(x.to(dtype) for dtype in DTYPES),
            x.t(),
            x[:0],
            x.sum(),
            None,
            -(2**40),
            0.5,
            True,
        ]

    x = torch.from_numpy(X)
    archive = export(tmp_path / "m.pt2", function, x)
    expected = {f"out_{i}": each for i, each in enumerate(function(x))}
    for name in "out.pt", "OUT.PTH":
        succeeds("run", archive, "-o", tmp_path / name)
        torch.testing.assert_close(torch.load(tmp_path / name, weights_only=True), expected)
    succeeds("run", archive, "-o", tmp_path / "out.safetensors")
    tensors = {k: torch.as_tensor(v) for k, v in expected.items() if v is not None}
    tensors[f"out_{len(expected) - 2}"] = torch.tensor(0.5, dtype=torch.float64)
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "out.safetensors"), tensors)
    succeeds("run", archive, "-o", tmp_path / "tmp.a1B2c3")
    assert len(np.load(tmp_path / "tmp.a1B2c3")) == len(tensors)


@pytest.mark.parametrize(
    "name, words",
    [
        ("out.npy", "can hold one array, but there are 2"),
        ("out.safetensors", "out_1 is complex128"),
        ("out.csv", "does not write .csv files"),
    ],
)
def test_a_format_that_cannot_hold_the_results_is_refused_before_the_call(tmp_path, name, words):
    archive = export(tmp_path / "m.pt2", lambda x: (x + 1, x.to(torch.complex128)), torch.ones(2))
    done = hlow("run", archive, "-o", tmp_path / name)
    assert (done.returncode, done.stdout) == (1, "") and words in done.stderr
    assert not (tmp_path / name).exists()
