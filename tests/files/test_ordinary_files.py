"""Files as people keep them give the same result from the command, C and Python."""

import io
import pickle
import shutil
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import capped
import crafted
from command import LATEST, edit_json, export, nodes_of, results, rezip, succeeds
from ways import WAYS

CNN, ONE_MINUS = LATEST / "cnn.pt2", LATEST / "scalar_first.pt2"
RECORDED = dict(np.load(LATEST / "cnn.npz"))
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=WAYS)
def way(request):
    return WAYS[request.param]


def assert_is_cnn(way, folder, model):
    np.save(folder / "x.npy", RECORDED["in_0"])
    torch.testing.assert_close(way.run(folder, model, folder / "x.npy"), RECORDED["out_0"])


# ---- Archives


def renamed(folder):
    return shutil.copy(CNN, folder / "model.bin")


def with_spaces_and_accents(folder):
    (folder / "Mes modèles").mkdir()
    return shutil.copy(CNN, folder / "Mes modèles" / "réseau (1) 模型.pt2")


def with_a_latin_1_name(folder):
    return shutil.copy(CNN, folder / "mod\udce8le.pt2")


def deflated(folder):
    return rezip(CNN, folder / "m.pt2", compression=zipfile.ZIP_DEFLATED)


def unzipped(folder):
    shutil.unpack_archive(CNN, folder / "unzipped", "zip")
    return folder / "unzipped"


def zipped_with_directories(folder):
    return shutil.make_archive(folder / "again", "zip", unzipped(folder))


def zipped_from_within(folder):
    return shutil.make_archive(folder / "again", "zip", unzipped(folder) / "cnn")


def zipped_by_zip(folder):
    subprocess.run(["zip", "-qr9", "again.zip", unzipped(folder).name], cwd=folder, check=True)
    return folder / "again.zip"


def zipped_by_finder(folder):
    with zipfile.ZipFile(path := zipped_with_directories(folder), "a") as archive:
        for name in archive.namelist():
            head, _, base = name.rstrip("/").rpartition("/")
            archive.writestr(f"__MACOSX/{head}/._{base}", b"\0\5\26\7")
        archive.writestr("cnn/models/.DS_Store", b"\0\0\0\1Bud1")
        archive.comment = b"the model"
    return path


def zipped_by_powershell(folder):
    with zipfile.ZipFile(CNN) as old, zipfile.ZipFile(folder / "again.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name.replace("/", "\\"), old.read(name), zipfile.ZIP_DEFLATED)
    return folder / "again.zip"


def zipped_whole(folder):
    with zipfile.ZipFile(folder / "outer.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(CNN, "release/model.pt2")
        archive.writestr("release/README", "Run it.")
    return folder / "outer.zip"


def without_samples(folder):
    return rezip(CNN, folder / "m.pt2", lambda name, data: None if "sample" in name else data)


def past_4_gib(folder):
    """One weight lies 4 GiB into its storage, and the graph comes after that."""

    def move(listing):
        record = listing["config"]["conv.weight"]
        assert record["path_name"] == "weight_0"
        record["tensor_meta"]["storage_offset"] = {"as_int": 2**30}

    small = edit_json(CNN, folder / "small.pt2", move, "weights_config.json")
    return crafted.with_hole(small, folder / "large.pt2", "/weight_0", 2**32)


def of_a_newer_schema(folder):
    def renumber(program):
        program["schema_version"] = {"major": 9, "minor": 1}
        nodes_of(program)[0]["something_new"] = 1

    return edit_json(CNN, folder / "newer.pt2", renumber)


def saved_in_a_download_cache(folder):
    """Hugging Face keeps each file under its hash, and links to it."""
    succeeds("lower", CNN, "-o", folder / "saved")
    snapshot = folder / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (folder / "blobs").mkdir()
    for number, path in enumerate(sorted((folder / "saved").iterdir())):
        path.rename(folder / "blobs" / str(number))
        (snapshot / path.name).symlink_to(f"../../blobs/{number}")
    return snapshot


def saved_and_checked_out_on_windows(folder):
    succeeds("lower", CNN, "-o", folder / "saved")
    for name in ["graph.json", "signature.json", "program.mlir"]:
        path = folder / "saved" / name
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    return folder / "saved"


@pytest.mark.parametrize(
    "make",
    [
        renamed,
        with_spaces_and_accents,
        with_a_latin_1_name,
        deflated,
        unzipped,
        zipped_with_directories,
        zipped_from_within,
        zipped_by_zip,
        zipped_by_finder,
        zipped_by_powershell,
        zipped_whole,
        without_samples,
        past_4_gib,
        of_a_newer_schema,
        saved_in_a_download_cache,
        saved_and_checked_out_on_windows,
    ],
)
def test_a_model_as_it_was_kept(tmp_path, way, make):
    assert_is_cnn(way, tmp_path, make(tmp_path))


def test_a_large_archive_is_not_read_to_lower_it(tmp_path):
    assert succeeds("lower", past_4_gib(tmp_path), **capped.caps()) == succeeds("lower", CNN)


def test_pipes(tmp_path):
    script = 'cat "$1" | hlow run - <(cat "$2") -o - | cat'
    command = ["bash", "-o", "pipefail", "-c", script, "-", CNN, LATEST / "cnn.npz"]
    got = np.load(io.BytesIO(subprocess.check_output(command)))
    torch.testing.assert_close(got["out_0"], RECORDED["out_0"])


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    from torch.export.pt2_archive._package import package_pt2

    path = tmp_path_factory.mktemp("package") / "two.pt2"
    modules = {"encoder": nn.Linear(3, 4), "décodeur": nn.Linear(3, 4)}
    programs = {k: torch.export.export(m, (torch.ones(2, 3),)) for k, m in modules.items()}
    package_pt2(str(path), exported_programs=programs)
    return path, modules


def test_one_of_several_programs_is_chosen_by_name(tmp_path, way, package):
    path, modules = package
    np.save(tmp_path / "x.npy", X)
    for name, module in modules.items():
        expected = module(torch.from_numpy(X)).detach().numpy()
        torch.testing.assert_close(way.run(tmp_path, path, tmp_path / "x.npy", name), expected)
    assert "several programs (décodeur, encoder); choose one" in way.refusal(path)
    assert "no program named other; it holds décodeur, encoder" in way.refusal(path, "other")


def test_a_newer_version_is_blamed_if_reading_fails(tmp_path, way):
    def extend(program):
        nodes_of(program)[0]["inputs"][0]["arg"] = {"as_something_new": 1}

    message = way.refusal(edit_json(of_a_newer_schema(tmp_path), tmp_path / "m.pt2", extend))
    assert "as_something_new" in message and "9.1, is newer" in message and "upgrade" in message
    assert "is newer" not in way.refusal(edit_json(CNN, tmp_path / "m.pt2", extend))

    def relay(name, data):
        return b"1" if name.endswith("archive_version") else None if "config" in name else data

    assert "archive version, 1, is newer" in way.refusal(rezip(CNN, tmp_path / "m.pt2", relay))


def test_an_operator_that_pytorch_has_since_dropped(tmp_path):
    a = torch.tensor([[4.0, 2.0], [2.0, 3.0]])
    np.save(tmp_path / "a.npy", a)
    for op, flag, expected in [
        ("cholesky", True, [torch.linalg.cholesky(a, upper=True)]),
        ("qr", False, torch.linalg.qr(a, "complete")),
    ]:
        count = len(expected)
        steps = [crafted.step(f"aten.{op}.default", [crafted.value(0), flag], *range(1, count + 1))]
        saved = crafted.saved(tmp_path / op, crafted.graph(steps, results=count))
        got = results(tmp_path, saved, tmp_path / "a.npy")["out_0"]
        torch.testing.assert_close(got, expected[-1].numpy())


# ---- Inputs

INPUTS = {
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "big-endian.npy": lambda path: np.save(path, X.astype(">f4")),
    "both.npy": lambda path: np.save(path, np.asfortranarray(X.astype(">f8"))),
    "compressed.npz": lambda path: np.savez_compressed(path, x=np.asfortranarray(X)),
    "entrée 1.npy": lambda path: np.save(path, X),
    "float16.npy": lambda path: np.save(path, X.astype(np.float16)),
    "float64.npy": lambda path: np.save(path, X.astype(np.float64)),
    "uint8.npy": lambda path: np.save(path, X.astype(np.uint8)),
    "int16.npy": lambda path: np.save(path, X.astype(np.int16)),
    "tensor.pt": lambda path: torch.save(torch.from_numpy(X), path),
    "bfloat16.pt": lambda path: torch.save(torch.from_numpy(X).bfloat16(), path),
    "transposed.pt": lambda path: torch.save(torch.from_numpy(X.T.copy()).t(), path),
    "legacy.pt": lambda path: torch.save(
        torch.from_numpy(X), path, _use_new_zipfile_serialization=False
    ),
}


@pytest.mark.parametrize("name", INPUTS)
def test_an_input_as_it_was_saved(tmp_path, way, name):
    INPUTS[name](tmp_path / name)
    np.testing.assert_array_equal(way.run(tmp_path, ONE_MINUS, tmp_path / name), 1 - X, strict=True)


@pytest.fixture(scope="module")
def takes_int32(tmp_path_factory):
    path = tmp_path_factory.mktemp("integers") / "m.pt2"
    return export(path, lambda x: x + 1, torch.zeros(2, dtype=torch.int32))


def test_integers_convert_if_they_fit(tmp_path, way, takes_int32):
    np.save(tmp_path / "x.npy", np.int64([-(2**31), 7]))
    assert way.run(tmp_path, takes_int32, tmp_path / "x.npy").tolist() == [1 - 2**31, 8]
    np.save(tmp_path / "x.npy", np.int64([7, 2**31]))
    message = way.input_refusal(tmp_path, takes_int32, tmp_path / "x.npy")
    assert "input 'x'" in message and "would change the value 2147483648 at [1]" in message


@pytest.mark.parametrize(
    "array, words",
    [
        (np.where(X == 4, 0.1, X.astype(np.float64)), "would change the value 0.1 at [1, 1]"),
        (X.astype(np.int32), "must be float32, but is int32"),
        (X.astype(np.complex64), "must be float32, but is complex64"),
    ],
)
def test_a_dtype_that_loses_something_is_refused(tmp_path, way, array, words):
    np.save(tmp_path / "x.npy", array)
    assert words in way.input_refusal(tmp_path, ONE_MINUS, tmp_path / "x.npy")


def test_an_input_that_is_written_to_is_not_converted(tmp_path):
    archive = export(tmp_path / "m.pt2", lambda x: x.add_(1) * 2, torch.zeros(2, 3))
    np.save(tmp_path / "x.npy", X.astype(np.float64))
    for name in ["c", "python"]:
        message = WAYS[name].input_refusal(tmp_path, archive, tmp_path / "x.npy")
        assert "the program writes to it, so it must be float32" in message
    # The command never writes to the file, so nothing is lost there.
    np.testing.assert_array_equal(
        results(tmp_path, archive, tmp_path / "x.npy")["out_0"], 2 * X + 2
    )


def test_a_checkpoint_is_no_input(tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pt")
    torch.save(nn.Linear(2, 2), tmp_path / "module.pt")
    for name in ["weights.pt", "module.pt"]:
        message = capped.refusal("run", ONE_MINUS, tmp_path / name)
        assert "checkpoint" in message and "torch.export.save" in message


# ---- Other kinds of file


def write_onnx(path):
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "main", [x], [y])
    path.write_bytes(helper.make_model(graph, producer_name="pytorch").SerializeToString())


def write_aot_inductor(path):
    """PyTorch's own packaging, without the minute that it takes to compile the library."""
    from torch.export.pt2_archive._package import package_pt2

    (library := path.with_name("model.wrapper.so")).write_bytes(b"\x7fELF")
    with open(path, "wb") as file:
        package_pt2(buffer := io.BytesIO(), aoti_files={"model": [str(library)]})
        file.write(buffer.getvalue())


def write_tar(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(CNN)


def write_zip(*names):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, CNN.read_bytes())

    return write


def write(data):
    return lambda path: path.write_bytes(data)


EXPORT = "torch.export.save"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4" * 64 + b"\nsize 9\n"
FOREIGN = {
    "a torch.save checkpoint": (lambda p: torch.save(nn.Linear(2, 2).state_dict(), p), EXPORT),
    "in the legacy format": (INPUTS["legacy.pt"], EXPORT),
    "a TorchScript module": (write_zip("m/data.pkl", "m/code/m.py", "m/constants.pkl"), EXPORT),
    "an ONNX model": (write_onnx, EXPORT),
    "an AOTInductor package": (write_aot_inductor, EXPORT),
    "a Git LFS pointer": (write(LFS_POINTER), "git lfs pull"),
    "a safetensors file": (write(safetensors.numpy.save({"x": X})), EXPORT),
    "a plain pickle": (write(pickle.dumps({"a": 1})), EXPORT),
    "an HTML page": (write(b"<!DOCTYPE html>\n<title>Sign in</title>"), "raw link"),
    "a tar archive": (write_tar, "unpack it"),
    "a zip of several PyTorch files": (write_zip("a.pt2", "b.pt2"), "name one"),
    "a zip of other files": (write_zip("a.bin", "b.bin"), EXPORT),
    "a NumPy .npz file": (write((LATEST / "cnn.npz").read_bytes()), "first"),
    "unknown format": (write(b"plain text\n"), EXPORT),
    "an empty file": (write(b""), "again"),
}


@pytest.mark.parametrize("what", FOREIGN)
def test_other_files_are_named_with_the_step_to_take(tmp_path, way, what):
    make, step = FOREIGN[what]
    make(tmp_path / "model.pt2")
    message = way.refusal(tmp_path / "model.pt2")
    assert what in message and step in message and message.count("\n") == 1


def test_a_git_lfs_pointer_is_named_wherever_it_stands(tmp_path):
    succeeds("lower", CNN, "-o", tmp_path / "saved")
    (pointer := tmp_path / "saved" / "weights.safetensors").write_bytes(LFS_POINTER)
    for args in [tmp_path / "saved"], [CNN, pointer]:
        message = capped.refusal("run", *args)
        assert "weights.safetensors" in message and "git lfs pull" in message
