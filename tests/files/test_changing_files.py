"""Files that are rewritten, cut short, deleted or damaged under a program."""

import os
import shutil
import subprocess
import threading
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
import torch.utils.serialization
from torch import nn

import command
import hlow
from command import ARCHIVES, LATEST, refusal, results, rezip, succeeds
from harness import assert_same
from hlow import _core
from ways import WAYS

CNN = LATEST / "cnn.pt2"
IMAGE = np.load(LATEST / "cnn.npz")["in_0"]


class Net(nn.Module):
    """Its weights are borrowed, folded and packed."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2000, 16)
        self.conv, self.norm = nn.Conv1d(16, 16, 3), nn.BatchNorm1d(16)
        self.head = nn.Linear(16, 32)

    def forward(self, tokens):
        return self.head(self.norm(self.conv(self.table(tokens).mT)).mT)


def tokens(length):
    return 1999 - torch.arange(2 * length).reshape(2, length)


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """The model, and its archive."""
    model, path = Net().eval(), tmp_path_factory.mktemp("net") / "net.pt2"
    shapes = ({1: torch.export.Dim.AUTO},)
    return model, command.export(path, model, tokens(5), dynamic_shapes=shapes)


def archive(source, folder):
    return shutil.copy(source, folder / "m.pt2")


def unzipped(source, folder):
    shutil.unpack_archive(source, folder / "unzipped", "zip")
    return folder / "unzipped"


def wrapped(source, folder):
    with zipfile.ZipFile(folder / "outer.zip", "w") as outer:
        outer.write(source, "m.pt2")
    return folder / "outer.zip"


def saved(source, folder):
    succeeds("lower", source, "-o", folder / "saved")
    return folder / "saved"


def for_torch_xla(source, folder):
    hlow.load(source).save(folder / "xla", "torch_xla", shapes="sample")
    return folder / "xla"


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"\x3f" * path.stat().st_size)


def truncate(path):
    os.truncate(path, 0)


def spoil(path, how):
    for each in [each for each in path.rglob("*") if each.is_file()] or [path]:
        how(each)


@pytest.mark.parametrize("how", [overwrite, truncate, os.unlink])
@pytest.mark.parametrize("form", [archive, unzipped, wrapped, saved, for_torch_xla])
def test_a_program_outlives_its_file(tmp_path, net, form, how):
    model, source = net
    path = form(source, tmp_path)
    called, fresh = hlow.load(path), hlow.load(path)
    called(tokens(5))
    spoil(path, how)
    with torch.no_grad():
        assert_same(fresh(tokens(5)), model(tokens(5)))
        assert_same(called(tokens(5)), model(tokens(5)))
        assert_same(called.state_dict()["head.weight"], model.head.weight.data)
        if form is for_torch_xla:
            return
        assert_same(called(tokens(9)), model(tokens(9)))
        assert called.stablehlo("inline") == hlow.load(source).stablehlo("inline")
        called.save(tmp_path / "again")
        assert_same(torch.tensor(results(tmp_path, tmp_path / "again")["out_0"]), model(tokens(5)))


@pytest.mark.parametrize("release", ["2.7.1", "2.8.0"])
def test_pickled_weights_outlive_their_file(tmp_path, release):
    recorded = np.load(ARCHIVES / release / "cnn.npz")
    program = hlow.load(path := archive(ARCHIVES / release / "cnn.pt2", tmp_path))
    truncate(path)
    torch.testing.assert_close(program(recorded["in_0"]), recorded["out_0"])


def inline_text(graph):
    return graph.lower(hlow._text.options(weights="inline"))


@pytest.mark.parametrize("how", [overwrite, truncate])
@pytest.mark.parametrize("form", [archive, unzipped, saved])
def test_a_graph_refuses_a_file_that_changed_before_its_weights_were_needed(tmp_path, form, how):
    path = form(CNN, tmp_path)
    graph = _core.read_graph(os.fsencode(path), None)
    spoil(path, how)
    assert graph.lower(hlow._text.options()) == succeeds("lower", CNN)
    for _ in range(2):
        with pytest.raises(hlow.Error, match="has changed since hlow opened it"):
            inline_text(graph)


def test_a_graph_can_load_from_a_file_that_was_deleted(tmp_path):
    graph = _core.read_graph(os.fsencode(path := archive(CNN, tmp_path)), None)
    path.unlink()
    assert inline_text(graph) == succeeds("lower", CNN, "--weights", "inline")


def test_a_file_that_is_cut_while_it_is_read(tmp_path, net):
    model, source = net
    path, data, done = archive(source, tmp_path), source.read_bytes(), threading.Event()

    def rewrite():
        while not done.wait(0.002):
            path.write_bytes(data)

    (writer := threading.Thread(target=rewrite)).start()
    try:
        for _ in range(200):
            try:
                state = hlow.load(path).state_dict()
            except hlow.Error as error:
                assert str(path) in str(error)
            else:
                assert torch.equal(state["table.weight"], model.table.weight)
    finally:
        done.set()
        writer.join()


def test_an_input_is_read_once(tmp_path):
    """The command waits at the pipe, which comes after the file."""
    x = np.arange(5000, dtype=np.float32)
    model = command.export(tmp_path / "m.pt2", lambda a, b: a + b, torch.ones(5000), torch.ones(1))
    np.save(tmp_path / "a.npy", x)
    np.save(tmp_path / "b.npy", np.float32([1]))
    os.mkfifo(pipe := tmp_path / "pipe")
    args = ["hlow", "run", model, tmp_path / "a.npy", pipe, "-o", tmp_path / "out.npy"]
    with subprocess.Popen(args, stdout=subprocess.DEVNULL) as process, open(pipe, "wb") as file:
        truncate(tmp_path / "a.npy")
        file.write((tmp_path / "b.npy").read_bytes())
    assert process.returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), x + 1)


def test_a_program_keeps_no_file_and_no_descriptor(tmp_path, monkeypatch, net):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    hlow.load(net[1])
    before = os.listdir("/proc/self/fd")
    program = hlow.load(net[1])
    assert os.listdir("/proc/self/fd") == before and not os.listdir(tmp_path)
    with open("/proc/self/maps") as maps:
        assert f"{tmp_path}/hlow-" in maps.read()
    del program


def test_weights_stay_in_memory_where_no_file_can_be_written(net):
    assert succeeds("run", net[1], through=["prlimit", "--fsize=0"]) == succeeds("run", net[1])


def test_a_folder_may_have_more_files_than_a_process_has_descriptors(tmp_path):
    model = nn.Sequential(*(nn.PReLU() for _ in range(60)))
    source = command.export(tmp_path / "m.pt2", model, -torch.ones(2))
    limited = succeeds("run", unzipped(source, tmp_path), through=["prlimit", "--nofile=40"])
    assert limited == succeeds("run", source)


# ---- Checksums


def flip(path, tensor):
    data = bytearray(path.read_bytes())
    data[data.index(np.asarray(tensor).tobytes()) + 2] ^= 1
    path.write_bytes(data)
    return path


def first_weight(source):
    return hlow.load(source).state_dict()["conv.weight"]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    "release, form",
    [("2.7.1", archive), ("2.8.0", archive), *(("2.16.0", f) for f in (archive, wrapped, saved))],
)
def test_a_flipped_bit_in_a_weight_is_refused(tmp_path, way, release, form):
    source = ARCHIVES / release / "cnn.pt2"
    path = form(source, tmp_path)
    flip(path / "weights.safetensors" if form is saved else path, first_weight(source))
    np.save(tmp_path / "x.npy", IMAGE)
    assert "is damaged, as its checksum shows" in way.input_refusal(
        tmp_path, path, tmp_path / "x.npy"
    )


def test_only_what_needs_the_weights_reads_them(tmp_path):
    path = flip(archive(CNN, tmp_path), first_weight(CNN))
    assert succeeds("lower", path) == succeeds("lower", CNN)
    assert succeeds("info", path, "--json") == succeeds("info", CNN, "--json")
    assert "checksum" in refusal("lower", path, "--weights", "inline")
    assert "checksum" in refusal("lower", path, "-o", tmp_path / "saved")


def test_a_flipped_bit_in_a_sample_is_not_run(tmp_path):
    sample = torch.export.load(CNN).example_inputs[0][0]
    assert "no sample" in refusal("run", flip(archive(CNN, tmp_path), sample))
    flip(saved(CNN, tmp_path) / "samples.safetensors", sample)
    assert "checksum" in refusal("run", tmp_path / "saved")


def test_a_flipped_bit_in_an_input_is_refused(tmp_path):
    np.savez(tmp_path / "x.npz", IMAGE)
    torch.save(torch.tensor(IMAGE), tmp_path / "x.pt")
    for name in "x.npz", "x.pt":
        assert "checksum" in refusal("run", CNN, flip(tmp_path / name, IMAGE))


@torch.utils.serialization.config.patch({"save.compute_crc32": False})
def test_torch_save_may_leave_checksums_out(tmp_path):
    """The archive's own checksum then covers the pickled weights."""
    source = ARCHIVES / "2.8.0" / "cnn.pt2"
    torch.save(torch.tensor(IMAGE), tmp_path / "x.pt")
    torch.save(hlow.load(source).state_dict(), tmp_path / "weights.pt")
    assert not any(each.CRC for each in zipfile.ZipFile(tmp_path / "weights.pt").infolist())

    def edit(name, data):
        return (tmp_path / "weights.pt").read_bytes() if name.endswith("weights/model.pt") else data

    path = rezip(source, tmp_path / "m.pt2", edit)
    assert succeeds("run", path, tmp_path / "x.pt") == succeeds("run", source, tmp_path / "x.pt")
    assert "checksum" in refusal("run", flip(path, first_weight(source)))


def test_checksums_of_saved_weights_survive_another_writer(tmp_path):
    weights = saved(CNN, tmp_path) / "weights.safetensors"
    with safetensors.safe_open(weights, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(weights.read_bytes())
    safetensors.torch.save_file(tensors, weights, metadata)
    assert succeeds("run", tmp_path / "saved") == succeeds("run", CNN)
    tensors["conv.weight"].neg_()
    safetensors.torch.save_file(tensors, weights, metadata)
    assert "conv.weight is damaged" in refusal("run", tmp_path / "saved")
