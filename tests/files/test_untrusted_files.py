"""Files made to do harm. docs/safety.md has the promises and the limits."""

import contextlib
import io
import itertools
import json
import os
import re
import shutil
import struct
import sys
import types
import zipfile

import numpy as np
import pytest
import torch

import capped
import consumer
import hlow
from command import ARCHIVES, LATEST, edit_json, info, nodes_of, results, rezip, succeeds
from crafted import graph, saved, step, value, with_hole
from hlow.compat.stablehlo import StableHLOGraphModule

CNN, ONE_MINUS = LATEST / "cnn.pt2", LATEST / "scalar_first.pt2"
TORCH_XLA = ARCHIVES.parent / "saved" / "torch_xla_2.9"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
LEAF = {"type": None, "context": None, "children_spec": []}


def replace_entry(source, target, entry, contents, compression=zipfile.ZIP_STORED):
    def edit(name, data):
        return contents if name.endswith(entry) else data

    return rezip(source, target, edit, compression)


def with_output_tree(target, tree, source=ONE_MINUS):
    def change(program):
        call = program["graph_module"]["module_call_graph"][0]["signature"]
        call["out_spec"] = json.dumps([1, tree])

    return edit_json(source, target, change)


def container(kind, context, children=(LEAF,), **fields):
    return {"type": kind, "context": context, "children_spec": children} | fields


def edit_weight(target, **fields):
    def change(listing):
        listing["config"]["head.weight"].update(fields)

    return edit_json(CNN, target, change, "weights_config.json")


# ---- No code runs


@pytest.mark.parametrize(
    "source, entry, is_needed",
    [
        (CNN, "sample_inputs/model.pt", False),
        (ARCHIVES / "2.8.0" / "cnn.pt2", "weights/model.pt", True),
        (ARCHIVES / "2.7.1" / "cnn.pt2", "serialized_state_dict.pt", True),
        (None, "weight_4", True),
    ],
)
def test_a_pickle_in_an_archive_is_never_executed(tmp_path, source, entry, is_needed):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save(MakesAFolder(), payload := io.BytesIO())
    source = source or edit_weight(tmp_path / "pickled.pt2", use_pickle=True, path_name=entry)
    archive = replace_entry(source, tmp_path / "m.pt2", entry, payload.getvalue())
    assert ("weight" if is_needed else "no sample") in capped.refusal("run", archive)
    for load in hlow.load, StableHLOGraphModule.load:
        with pytest.raises(hlow.Error, match="weight") if is_needed else contextlib.nullcontext():
            load(archive)
    assert not (tmp_path / "made").exists()


def test_python_imports_nothing_that_an_archive_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: (
        (name == "Colour" and __import__("planted")) or getattr(os, name)
    )
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    factory = {"default_factory_module": "planted", "default_factory_name": "f"}
    code = "__import__('planted')"
    for tree, keys in [
        (container("collections.defaultdict", factory | {"dict_context": ["a"]}), ["a"]),
        (container("builtins.dict", '[{"fqn": "planted:Colour", "name": "RED"}]'), ["RED"]),
        (container("builtins.dict", '[{"fqn": "lazy:Colour", "name": "RED"}]'), ["RED"]),
        (container("planted.Output", '[["a"], []]'), ["a"]),
        (container("collections.namedtuple", "planted.Pair", fields=[f"a={code}"]), [0]),
    ]:
        got = hlow.load(with_output_tree(tmp_path / "m.pt2", tree))(X)
        np.testing.assert_array_equal([got[key] for key in keys], [1 - X])
    tree = container("collections.namedtuple", f"a({code})", fields=["a"])
    with pytest.raises(hlow.Error, match="how the program's arguments or results nest"):
        hlow.load(with_output_tree(tmp_path / "m.pt2", tree))


def test_a_guard_is_not_python(tmp_path):
    def change(program):
        program["guards_code"] = [f"__import__('os').mkdir({str(tmp_path / 'made')!r}) is None"]

    with contextlib.suppress(hlow.Error):
        hlow.load(edit_json(ONE_MINUS, tmp_path / "m.pt2", change))(X)
    assert not (tmp_path / "made").exists()


def test_a_saved_program_cannot_choose_native_code(tmp_path):
    declared = [{"schema": "mine::f(Tensor x) -> Tensor", "target": "lapack_sgetrf_ffi"}]
    steps = [step("mine.f.default", [value(0)], 1)]
    document = graph(steps, shape=X.shape, custom_ops=declared, values=[["x", 0], ["y", 0]])
    with pytest.raises(hlow.Error, match="calls lapack_sgetrf_ffi, which has no handler"):
        hlow.load(saved(tmp_path / "saved", document))(X)


@pytest.mark.parametrize("spelling", ["hlow_", r"\68low\5F"])
def test_bytecode_cannot_call_hlows_kernels(tmp_path, spelling):
    copy = shutil.copytree(TORCH_XLA, tmp_path / "copy")
    text = f'stablehlo.custom_call @"{spelling}{hlow.__version__}_product"()'
    (copy / "functions" / "forward.bytecode").write_text(text)
    assert "internal kernels" in capped.refusal("run", copy)


# ---- Nothing outside is read


@pytest.mark.parametrize("path", ["../../../secret", "{}/secret"])
def test_a_weight_cannot_name_a_file_outside(tmp_path, path):
    (tmp_path / "secret").write_bytes(bytes(32))
    archive = edit_weight(tmp_path / "m.pt2", path_name=path.format(tmp_path))
    shutil.unpack_archive(archive, tmp_path, "zip")
    assert (tmp_path / "cnn/data/weights" / path.format(tmp_path)).exists()
    for model in archive, tmp_path / "cnn":
        assert "it lacks data/weights/" in capped.refusal("lower", model)


def move_out(path, outside):
    path.rename(outside)
    path.symlink_to(outside)


@pytest.mark.parametrize(
    "source, names",
    [
        (TORCH_XLA.with_name("version_1"), ["weights.safetensors"]),
        (TORCH_XLA.with_name("version_1"), ["signature.json", "samples.safetensors"]),
        (TORCH_XLA, ["functions/forward.mlir"]),
        (TORCH_XLA, ["data"]),
        (TORCH_XLA, ["functions"]),
    ],
)
def test_a_link_cannot_lead_out_of_a_saved_program(tmp_path, source, names):
    copy = shutil.copytree(source, tmp_path / "copy")
    for name in names:
        move_out(copy / name, tmp_path / os.path.basename(name))
    assert "leads outside the saved program" in capped.refusal("lower", copy)


def test_a_link_cannot_lead_out_of_an_unzipped_archive(tmp_path):
    shutil.unpack_archive(CNN, tmp_path, "zip")
    move_out(tmp_path / "cnn/data/weights/weight_0", tmp_path / "secret")
    assert "weight_0 is a link" in capped.refusal("lower", tmp_path / "cnn")


def test_a_pipe_within_a_saved_program_is_not_waited_for(tmp_path):
    folder = saved(tmp_path / "saved", graph())
    (folder / "weights.safetensors").unlink()
    os.mkfifo(folder / "weights.safetensors")
    assert "not a regular file" in capped.refusal("lower", folder)


def write_npy(path, shape, data=bytes(24)):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    path.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data)


def write_safetensors(path, shape, offsets=(0, 24)):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": offsets}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(24))


def write_pt(path, shape, strides=None, offset=0):
    class View:
        def __reduce__(self):
            rebuild, args = torch.zeros(6).__reduce_ex__(2)
            return rebuild, (args[0], offset, shape, strides or (1,) * len(shape), *args[4:])

    torch.save(View(), path)


@pytest.mark.parametrize(
    "write, args, words",
    [
        (write_npy, [(2, 4)], "reaches past"),
        (write_npy, [(2**62, 4)], "too large"),
        (write_npy, [(-2, -3)], "negative"),
        (write_safetensors, [(2, 4), (0, 32)], "damaged"),
        (write_safetensors, [(2, 3), (-8, 16)], "damaged"),
        (write_safetensors, [(2, 4)], "reaches past"),
        (write_pt, [(2, 3), (3, 1), 1], "reaches past"),
        (write_pt, [(2, 3), (3, 1), -1], "reaches past"),
        (write_pt, [(2, 3), (2**63 - 1, 1)], "too large"),
        (write_pt, [(2, 3), (-3, 1), 3], "negative"),
    ],
)
def test_an_input_cannot_reach_past_its_file(tmp_path, write, args, words):
    write(tmp_path / "input", *args)
    assert words in capped.refusal("run", ONE_MINUS, tmp_path / "input")


def test_an_entry_cannot_reach_past_its_zip(tmp_path):
    data = rezip(CNN, io.BytesIO()).getvalue()
    record = data.index(b"PK\1\2", data.rindex(b"PK\3\4"))
    for offset, fields in [(20, [len(data) // 2] * 2), (20, [2**32 - 1] * 2), (42, [len(data)])]:
        changed = bytearray(data)
        struct.pack_into(f"<{len(fields)}I", changed, record + offset, *fields)
        (tmp_path / "m.pt2").write_bytes(changed)
        assert "damaged" in capped.refusal("lower", tmp_path / "m.pt2")


# ---- Names stay text, and nothing outside is written

HOSTILE = '../../out") }\n%evil = \\22 %s%n \x1b[2J\x9b\u202e\r\x07 é'
CONTROLS = re.compile("[\0-\t\x0b-\x1f\x7f-\x9f\u202e]")


def cnn_with_names(folder, name):
    """Every name in the archive begins with `name`, and so does what it quotes of the source."""
    marked, line = json.dumps(name)[1:-1], name.replace("\n", "")

    def rename(entry, data):
        if not entry.endswith(".json"):
            return data
        text = re.sub(r'"(x|p_\w+|(conv|head)\.\w+)"', lambda m: f'"{marked}{m[1]}"', data.decode())
        return text.replace('"2.16.0', f'"{marked}')

    def quote(program):
        for node in nodes_of(program):
            node["name"] = name + node["name"]
            node["metadata"]["nn_module_stack"] = f"key,{name},Class"
            node["metadata"]["stack_trace"] = f'File "{line}", line 3, in forward\n    {line}'

    folder.mkdir()
    quoted = edit_json(rezip(CNN, folder / "renamed", rename), folder / "quoted", quote)
    tree = container("builtins.dict", json.dumps([name]))
    return with_output_tree(folder / "m.pt2", tree, quoted)


@pytest.fixture
def hostile(tmp_path):
    return cnn_with_names(tmp_path / "hostile", HOSTILE)


@pytest.fixture
def tame(tmp_path):
    return cnn_with_names(tmp_path / "tame", "../../tame")


@pytest.mark.parametrize("options", [[], ["--weights", "inline"], ["--composites", "all"]])
def test_names_stay_text_in_mlir(hostile, tame, options):
    text = succeeds("lower", hostile, *options)
    assert "evil" in text and not CONTROLS.search(text) and consumer.verifies(text)
    strings = re.compile(r'"(\\.|[^"\\\n])*"')
    assert strings.sub("", text) == strings.sub("", succeeds("lower", tame, *options))


def test_names_stay_text_in_json(tmp_path, hostile):
    described = info(hostile)
    assert described["inputs"][0]["name"] == HOSTILE + "x"
    assert HOSTILE + "head.weight" in [each["name"] for each in described["weights"]["tensors"]]
    profile = ["bench", hostile, "--calls", "1", "--profile", "--json", "-o", tmp_path / "trace"]
    succeeds("lower", hostile, "-o", tmp_path / "saved")
    for text in [
        succeeds("info", hostile, "--json"),
        succeeds(*profile),
        (tmp_path / "trace").read_text(),
        (tmp_path / "saved" / "signature.json").read_text(),
    ]:
        assert json.loads(text) and "evil" in text and not CONTROLS.search(text)
    assert info(tmp_path / "saved")["inputs"] == described["inputs"]


def test_names_stay_text_in_the_terminal(tmp_path, hostile, tame):
    for command, *options in ["info"], ["run"], ["bench", "--calls", "1", "--profile"]:
        text = succeeds(command, hostile, *options)
        assert not CONTROLS.search(text) and "\n%evil" not in text
    assert succeeds("info", hostile).count("\n") == succeeds("info", tame).count("\n")
    with pytest.raises(hlow.Error) as wrong_shape:
        hlow.load(hostile)(X)
    with pytest.raises(hlow.Error) as wrong_type:
        hlow.load(hostile)(object())
    np.save(tmp_path / "x.npy", X)
    for text in [
        capped.refusal("run", hostile, "y=1"),
        capped.refusal("run", hostile, tmp_path / "x.npy", megabytes=8192),
        str(wrong_shape.value),
        str(wrong_type.value),
        repr(hlow.load(hostile)),
    ]:
        assert "evil" in text and not CONTROLS.search(text) and "\n%evil" not in text


def test_foreign_text_is_not_passed_on_to_the_terminal(tmp_path):
    copy = shutil.copytree(TORCH_XLA, tmp_path / "copy")
    (copy / "functions" / "forward.mlir").write_text("module { \x1b[2J }")
    assert "is not plain text" in capped.refusal("lower", copy)


@pytest.mark.parametrize("name", [HOSTILE, "../../../", "{}/", "\x1b[2J\n", "x" * 300])
@pytest.mark.parametrize("format", ["hlow", "torch_xla"])
def test_names_stay_out_of_file_names(tmp_path, name, format):
    archive = cnn_with_names(tmp_path / "source", name.replace("{}", str(tmp_path)))
    output = tmp_path / "deep" / "output"
    output.parent.mkdir()
    before = set(tmp_path.rglob("*"))
    hlow.load(archive).save(output, format)
    for path in set(tmp_path.rglob("*")) - before:
        assert path.is_relative_to(output) and path.name.isprintable()
    recorded = np.load(LATEST / "cnn.npz")
    (got,) = hlow.load(output)(recorded["in_0"]).values()
    torch.testing.assert_close(got, recorded["out_0"])


def test_the_output_is_never_the_model(tmp_path):
    model = shutil.copy(ONE_MINUS, tmp_path / "m.pt2")
    assert "is the model itself" in capped.refusal("lower", model, "-o", model)
    assert model.read_bytes() == ONE_MINUS.read_bytes()


# ---- Past the limits


def with_graph_text(folder, text, compression=zipfile.ZIP_STORED):
    return replace_entry(ONE_MINUS, folder / "m.pt2", "models/model.json", text, compression)


def large_document(folder):
    return with_hole(ONE_MINUS, folder / "m.pt2", "models/model.json", 2**31)


def zip_bomb(folder):
    return with_graph_text(folder, b" " * (33 << 20), zipfile.ZIP_DEFLATED)


def twice_compressed(folder):
    with zipfile.ZipFile(folder / "outer.zip", "w", zipfile.ZIP_DEFLATED) as outer:
        outer.write(rezip(CNN, folder / "m.pt2", compression=zipfile.ZIP_DEFLATED), "m.pt2")
    return folder / "outer.zip"


def overlapping_entries(folder):
    with zipfile.ZipFile(shutil.copy(CNN, folder / "m.pt2"), "a") as archive:
        archive.writestr("cnn/zeros", bytes(4096))
        archive.filelist += archive.filelist[-1:] * 100
    return folder / "m.pt2"


def deep_json(folder):
    return with_graph_text(folder, "[" * 100_000)


def many_json_values(folder):
    return saved(folder / "saved", "[" + "," * 64_000_000)


def many_nodes(folder):
    return with_graph_text(folder, '{"nodes": [' + '{"target": "a"}, ' * 1_000_001 + "{}]}")


def many_saved_nodes(folder):
    return saved(folder / "saved", '{"steps":[' + '{"op":"a"},' * 1_000_001 + "{}]}")


def long_pickle(folder):
    with zipfile.ZipFile(pickled := io.BytesIO(), "w") as inner:
        inner.writestr("weights/data.pkl", b"N" * 4_000_001 + b".")
    source = ARCHIVES / "2.8.0" / "cnn.pt2"
    return replace_entry(source, folder / "m.pt2", "weights/model.pt", pickled.getvalue())


def repeated_weight(folder):
    def repeat(name, data):
        if not name.endswith(".json"):
            return data
        return json.dumps(json.loads(data, object_hook=widen))

    def widen(meta):
        if meta.get("sizes") == [{"as_int": 2}]:
            meta |= {"sizes": [{"as_int": 2**40}], "strides": [{"as_int": 0}]}
        return meta

    return rezip(CNN, folder / "m.pt2", repeat)


def nested(depth, wrap, inner):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def of(document):
    return lambda folder: saved(folder / "saved", document)


def call(op, *args, **fields):
    return graph([step(op, args, 1)], **fields)


def deep_subgraphs(depth):
    def wrap(steps):
        return [{"block": 1, "parameters": [], "steps": steps, "results": []}]

    return graph(nested(depth, wrap, []), outputs=[value(0)])


def calling_itself():
    body = call("mine.f.default", value(0), values=[["x", 0], ["y", 0]])
    bodies = [{"args": [value(0)], "graph": body}]
    return body | {"custom_ops": [{"schema": "mine::f(Tensor x) -> Tensor", "bodies": bodies}]}


PAST_THE_LIMITS = {
    "document": (large_document, "limit of 2 GiB"),
    "zip bomb": (zip_bomb, "inflates more than 250 times"),
    "zip in a zip": (twice_compressed, "compressed again"),
    "overlapping entries": (overlapping_entries, "damaged"),
    "json depth": (deep_json, "limit of 256 levels"),
    "json values": (many_json_values, "limit of 64000000 values"),
    "nodes": (many_nodes, "limit of 1000000 nodes"),
    "saved nodes": (many_saved_nodes, "limit of 1000000 nodes"),
    "pickle": (long_pickle, "limit of 4000000 opcodes"),
    "repeated elements": (repeated_weight, "limit of 1 GiB"),
    "rank": (of(graph(shape=[1] * 17)), "16"),
    "rank of a result": (of(call("aten.ones.default", [1] * 100_000)), "too many"),
    "tensor": (of(call("aten.ones.default", [2**30, 2**30])), "limit is 2^56 bytes"),
    "lists": (of(call("aten.ones.default", nested(40, lambda x: [x], 1))), "limit of 32"),
    "subgraphs": (of(deep_subgraphs(33)), "limit of 32"),
    "name": (of(call("a" * 4097)), "limit of 4096 bytes"),
    "recursion": (of(calling_itself()), "mine.f.default"),
    "parts": (of(call("aten.unbind.int", value(0), shape=[2**31 - 2])), "more than 1048576"),
    "steps": (of(call("aten.unbind.int", value(0), shape=[10**6])), "steps for a graph"),
}


@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_a_model_past_a_limit_is_refused_cheaply(tmp_path, case):
    make, words = PAST_THE_LIMITS[case]
    megabytes = 512 if case == "steps" else capped.MEGABYTES  # The allowed steps take 290 MB.
    message = capped.refusal("lower", make(tmp_path), megabytes=megabytes, stack_kilobytes=1024)
    assert words in message.replace(str(tmp_path), "")


@pytest.mark.parametrize("write", [write_npy, write_safetensors, write_pt])
def test_an_input_past_the_limit_on_rank(tmp_path, write):
    write(tmp_path / "input", (1,) * 1000)
    assert "16" in capped.refusal("run", ONE_MINUS, tmp_path / "input").replace(str(tmp_path), "")


DEEP = 200_000
EXPRESSIONS = {
    "parentheses": "(" * DEEP + "s0" + ")" * DEEP,
    "signs": "-" * DEEP + "s0",
    "negations": "not " * DEEP + "s0",
    "calls": "max(1, " * DEEP + "s0" + ")" * DEEP,
    "powers": "2**" * DEEP + "2",
    "power": "Pow(Add(s0, s1, s2, s3), 1000000000)",
    "product": "*".join(f"(s{i} + 1)" for i in range(64)),
    "doubling": nested(60, lambda x: f"Pow(Add(FloorDiv({x}, s1), s0), 2)", "s0"),
}


@pytest.mark.parametrize("case", EXPRESSIONS)
def test_an_expression_that_is_too_large_stands_for_an_unknown(tmp_path, case):
    text = EXPRESSIONS[case]
    folder = saved(tmp_path / "saved", graph(shape=[text], guards=[text + " == 1"]))
    described = json.loads(succeeds("info", folder, "--json", **capped.caps(stack_kilobytes=1024)))
    assert len(described["inputs"][0]["shape"][0]) < 100_000


def test_a_long_name_is_not_repeated_without_bound(tmp_path):
    leaves = container("builtins.list", "null", [LEAF] * 3000)
    tree = container("builtins.dict", json.dumps(["k" * 1_000_000]), [leaves])
    steps = [step("aten.add.Tensor", [value(0), i], i + 1) for i in range(3000)]
    document = graph(steps, results=3000, places=[["f" * 1_000_000, 1, "s" * 1_000_000]])
    document |= {"outputs": [value(i + 1) for i in range(3000)]}
    document |= {"trees": [None, json.dumps([1, tree])]}
    succeeds("lower", saved(tmp_path / "in", document), "-o", tmp_path / "out", **capped.caps())


# ---- Within the limits

LARGE = {"megabytes": 2048, "seconds": 60, "stack_kilobytes": 1024}


def test_an_archive_of_100000_nodes_lowers(tmp_path):
    count = 100_000

    def lengthen(program):
        body = program["graph_module"]["graph"]
        names = ["x", *(f"sin_{i}" for i in range(1, count)), "sub"]
        tensors = [{"as_tensor": {"name": name}} for name in names]
        body["tensor_values"] = dict.fromkeys(names, body["tensor_values"]["x"])
        body["nodes"] = [
            {
                "target": "torch.ops.aten.sin.default",
                "inputs": [{"name": "self", "arg": x, "kind": 1}],
                "outputs": [y],
            }
            for x, y in itertools.pairwise(tensors)
        ]

    archive = edit_json(ONE_MINUS, tmp_path / "m.pt2", lengthen)
    assert succeeds("lower", archive, **capped.caps(**LARGE)).count("stablehlo.sine") == count


def test_an_unrolled_model_of_costly_operators_lowers(tmp_path):
    """It takes more steps than a small graph is allowed."""
    steps = [step("aten.igamma.default", [value(i), value(0)], i + 1) for i in range(1300)]
    folder = saved(tmp_path / "saved", graph(steps, results=len(steps)))
    assert succeeds("lower", folder, **capped.caps(**LARGE)).count("stablehlo.while") >= len(steps)


def test_a_long_chain_of_views_is_written_through(tmp_path):
    count = 20_001
    steps = [step("aten.clone.default", [value(0)], 1)]
    steps += [step("aten.t.default", [value(i)], i + 1) for i in range(1, count + 1)]
    steps += [step("aten.add_.Tensor", [value(count + 1), value(0)], count + 2)]
    folder = saved(tmp_path / "saved", graph(steps, results=count + 2, outputs=[value(1)]))
    succeeds("lower", folder, **capped.caps(**LARGE))
    np.save(tmp_path / "x.npy", x := np.float32([[1, 2], [4, 8]]))
    np.testing.assert_array_equal(results(tmp_path, folder, tmp_path / "x.npy")["out_0"], x + x.T)
