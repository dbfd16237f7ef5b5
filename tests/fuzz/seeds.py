"""Writes the fuzzers' first inputs: python tests/fuzz/seeds.py DIRECTORY

The archive target gets a small graph for each operator that PyTorch's own samples call, one for
each corner case, and a few whole archives.
"""

import contextlib
import io
import itertools
import json
import math
import pathlib
import pickle
import sys
import tempfile
import warnings
import zipfile
import zlib

import numpy as np
import torch
from torch._higher_order_ops import associative_scan, map, scan, while_loop
from torch.export.pt2_archive._package import package_pt2
from torch.testing._internal import common_methods_invocations as samples
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import hlow
from hlow import _core

TESTS = pathlib.Path(__file__).parent.parent
sys.path.insert(0, str(TESTS / "support"))
from corners import CASES  # noqa: E402

UNTYPED = ["none", None, [], None, 0, 0]


def plain(name):
    return str(name).removeprefix("torch.")


def real(x):
    return x if math.isfinite(x) else json.dumps(x)


class Graph:
    """A saved program's graph.json. Tensors become inputs, and results have no types."""

    def __init__(self, calls):
        self.ids = {}
        self.json = {
            "trees": [],
            "bounds": [["s0", 2, 8], ["s1", 0, 5]],
            "places": [["f", 1, "s"]],
            "types": [],
        }
        for key in ["guards", "weights", "write_backs", "values", "inputs", "steps", "outputs"]:
            self.json[key] = []
        for call in calls:
            self.add(*call)

    def declare(self, leaf, kind):
        self.ids[id(leaf)] = len(self.json["values"])
        if kind not in self.json["types"]:
            self.json["types"].append(kind)
        self.json["values"].append([None, self.json["types"].index(kind)])
        return self.ids[id(leaf)]

    def argument(self, x):
        if isinstance(x, torch.Tensor):
            if id(x) not in self.ids:
                kind = ["tensor", plain(x.dtype), list(x.shape), None, 0, 0]
                self.json["inputs"].append({"value": self.declare(x, kind)})
            return {"value": self.ids[id(x)]}
        if isinstance(x, list | tuple):
            return [self.argument(item) for item in x]
        if isinstance(x, float):
            return {"float": real(x)}
        if isinstance(x, complex):
            return {"complex": [real(x.real), real(x.imag)]}
        if isinstance(x, torch.dtype):
            return {"dtype": plain(x)}
        return x if x is None or isinstance(x, int) else plain(x)

    def add(self, op, args, kwargs, results):
        # Defaults are spelled out, so that they are mutated too.
        rest = op._schema.arguments[len(args) :]
        items = self.argument([*args, *(kwargs.get(a.name, a.default_value) for a in rest)])
        ids = [self.declare(leaf, UNTYPED) for leaf in pytree.tree_leaves(results)]
        self.json["steps"].append({"op": str(op), "args": items, "results": ids, "place": 0})
        self.json["outputs"] = [{"value": value} for value in ids]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **kwargs or {})
        self.calls.append((op, args, kwargs or {}, results))
        return results


def calls_of(function, *args, whole=True, **kwargs):
    """In inference mode, operators arrive before they are decomposed."""
    with torch.inference_mode(whole), Recorder() as recorder, contextlib.suppress(Exception):
        function(*args, **kwargs)
    return recorder.calls


def with_backward(op, *args, **kwargs):
    for result in pytree.tree_leaves(op(*args, **kwargs)):
        result.backward(torch.ones_like(result))


def sample_calls():
    for op in [*samples.op_db, *samples.foreach_binary_op_db, *samples.foreach_pointwise_op_db]:
        supported = op.supported_dtypes("cpu")
        dtype = next(
            (d for d in [torch.float32, torch.int64, torch.cfloat] if d in supported), None
        )
        with contextlib.suppress(Exception):
            made = op.sample_inputs("cpu", dtype, requires_grad=op.supports_autograd)
            for sample in itertools.islice(made, 0, 9, 2):
                args = [sample.input, *sample.args]
                yield from calls_of(op, *args, **sample.kwargs)
                yield from calls_of(with_backward, op, *args, whole=False, **sample.kwargs)


def schema_calls(names):
    """Guesses at the arguments of operators that no sample calls."""
    guesses = {"Tensor": torch.ones(2, 3, 4), "int": 1, "float": 0.5, "number": 2, "str": ""}
    guesses |= {"List[Tensor]": [torch.ones(3, 3)], "List[int]": [1, 1], "bool": False}
    for name in names:
        with contextlib.suppress(AttributeError, ValueError):
            space, packet, overload = name.split(".")
            op = getattr(getattr(getattr(torch.ops, space), packet), overload)
            needed = [a for a in op._schema.arguments if not a.has_default_value()]
            yield op, (), {a.name: guesses.get(str(a.type)) for a in needed}, object()


def operator_graphs():
    """One call of each overload, on a matrix if there is such a sample."""
    best = {}
    for call in sample_calls():
        tensors = [x for x in pytree.tree_leaves(call[1]) if isinstance(x, torch.Tensor)]
        if len(tensors) < 12 and all(x.layout == torch.strided for x in tensors):
            rank = min(tensors[0].dim(), 2) if tensors else 0
            best.setdefault(str(call[0]), {}).setdefault(rank, call)
    calls = [ranks[max(ranks)] for ranks in best.values()]
    others = [name for name in _core.list_ops() if name not in best]
    calls += schema_calls(name for name in others if "_." not in name and "out" not in name[-4:])
    yield from (Graph([call]).json for call in calls)


def corner_graphs():
    for build in CASES.values():
        case = build()
        calls = calls_of(case["fn"], *case["args"])
        if len(calls) < 12:
            yield Graph(calls).json


def control_graphs():
    def blocks(x):
        with torch.no_grad(), torch.autocast("cpu"):
            return x @ x

    for function in [
        blocks,
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x: while_loop(lambda x: x.sum() < 9, lambda x: (x + 1,), (x,)),
        lambda x: scan(lambda a, b: (a + b, a * b), x[0].clone(), x),
        lambda x: associative_scan(torch.add, x, 0),
        lambda x: map(lambda row: row + 1, x),
        lambda x: x[x > 0][: x.shape[0] // 2],
    ]:
        module = type("Model", (torch.nn.Module,), {"forward": staticmethod(function)})()
        with tempfile.TemporaryDirectory() as folder:
            hlow.export(module, (torch.ones(2, 2),)).save(folder)
            graph = json.loads(pathlib.Path(folder, "graph.json").read_text())
        graph["inputs"][0]["sample"]["is"]["key"] = None
        yield graph


def entries_of(path):
    def contents(name, data):
        if not name.endswith(".json"):
            return data.hex()
        bulky = {"metadata", "from_node", "source_fn_stack", "torch_fn"}
        return json.loads(data, object_hook=lambda o: {k: o[k] for k in o if k not in bulky})

    with zipfile.ZipFile(path) as archive:
        return {name: contents(name, archive.read(name)) for name in archive.namelist()}


def archive_seeds():
    archives = [*TESTS.glob("archives/2.16.0/*.pt2"), TESTS / "archives/2.7.1/mutation.pt2"]
    with tempfile.TemporaryDirectory() as folder:
        whole = [entries_of(path) for path in [*archives, several_programs(folder)]]
    documents = itertools.chain(whole, control_graphs(), corner_graphs(), operator_graphs())
    yield (TESTS / "archives/2.16.0/scalar_first.pt2").read_bytes()
    yield from (json.dumps(document, separators=",:").encode() for document in documents)


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(4, 2)
        self.register_buffer("order", torch.arange(4))
        self.register_buffer("total", torch.zeros(2))

    def forward(self, ids):
        return self.total.add_(self.table(self.order[ids]).sum(0)) * 2


def several_programs(folder):
    model, ids = Counter(), torch.zeros(3, dtype=torch.int64)
    sizes = [{0: torch.export.Dim("n", max=40)}]
    with torch.no_grad():
        programs = {
            "model": torch.export.export(model, (ids,), dynamic_shapes=sizes),
            "step": torch.export.export(model, (ids[:1].clone(),)),
        }
    package_pt2(path := f"{folder}/several.pt2", exported_programs=programs)
    return path


def compiled_index(data):
    """Blobs of a few bytes take the executables' places: XLA does not survive a mutated one."""
    size = int.from_bytes(data[-24:-16], "little")
    facts = json.loads(data[-24 - size : -24])["facts"]
    return {
        "facts": {key: facts[key] for key in ["weights", "limits", "surveys"]}
        | {"ranges": [[[1, 0, 3]]]},
        "blobs": {"a": [0, 3, zlib.crc32(b"abc")], "b": [3, 0, 0]},
        "data": b"abc".hex(),
    }


def saved_seeds():
    with tempfile.TemporaryDirectory() as folder:
        saved = pathlib.Path(folder, "saved")
        hlow.load(several_programs(folder)).save(saved, compiled=True, with_text=False)
        readers = {".json": json.loads, ".bin": compiled_index, ".safetensors": bytes.hex}
        files = {
            str(path.relative_to(saved)): readers[path.suffix](path.read_bytes())
            for path in saved.rglob("*.*")
        }
        blobs = (saved / "compiled.bin").read_bytes()
    start = blobs.rindex(b'{"arguments"', 0, blobs.index(b'"sizes":[["'))
    files["plan"] = json.loads(blobs[start : blobs.index(b"\0", start)])
    for compiled in files["compiled.bin"], (bytes(16) + b"hlowblob").hex():
        yield json.dumps(files | {"compiled.bin": compiled}, separators=",:").encode()


def pickle_seeds():
    x = torch.ones(2, 3)
    for value in [
        ((x, 2.5), {"a": "b"}),
        torch.nn.Linear(2, 2).state_dict(),
        torch.nn.Parameter(x),
    ]:
        for protocol in [2, 5]:
            torch.save(value, file := io.BytesIO(), pickle_protocol=protocol)
            yield zipfile.ZipFile(file).read("archive/data.pkl")
    yield pickle.dumps([{1}, frozenset([2]), 2**70, b"x", None, True])


def npy_seeds():
    for array in [np.ones((2, 3), ">c8", order="F"), np.ones((), bool), np.ones(0, "<i2")]:
        np.save(file := io.BytesIO(), array)
        yield file.getvalue()


def sizes_seeds():
    yield b"Add(Mul(Integer(2), Symbol('s0', positive=True)), FloorDiv(Pow(s1, 2), Integer(-3)))"
    yield b"Max(CeilDiv(s0, s1), PythonMod(s1, 4), Min(s0, 1))"
    yield b"2*s0*floordiv(s1 - 1, s0) - mod(?1, 3)"
    yield b"L['x'].size()[0] % 2 == 0 and not max(L['x'].size()[1], 1.5) // -2 >= math.floor(2**3)"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for seeds in [sizes_seeds, npy_seeds, pickle_seeds, archive_seeds, saved_seeds]:
        folder = pathlib.Path(sys.argv[1], seeds.__name__.removesuffix("_seeds"))
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (folder / f"seed_{number}").write_bytes(seed)
