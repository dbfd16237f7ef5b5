"""Includes and imports follow the table of layers in docs/architecture.md, and form no cycle.

PyTorch's private names and patches stay in the layer that is for them.
"""

import ast
import graphlib
import posixpath
import re
from pathlib import Path

import pytest

from private_names import private_uses

ROOT = Path(__file__).parents[2]
EXTENSION = "python/ext/module.c"  # What Python knows as hlow._core.


def read_layers(page):
    """For each part, all that it may use. A row can name only the rows above it."""
    table = page.partition("\n## Layers\n")[2].partition("\n## ")[0]
    paths, layers = {}, {}
    for name, path, uses in re.findall(r"^\| (\S+) \| `(.*?)` \|.*\|(.*)\|$", table, re.M):
        below = [layers[paths[each]] for each in re.findall(r"[^\s,]+", uses)]
        paths[name], layers[path] = path, {path}.union(*below)
    return layers


def includes(path, files):
    for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', files[path], re.M):
        folders = posixpath.dirname(path), "include", "src"
        found = (posixpath.normpath(f"{folder}/{name}") for folder in folders)
        yield from [(each, True) for each in found if each in files][:1]


def module_file(module, files):
    if module == "hlow._core":
        return EXTENSION
    stem = "python/" + module.replace(".", "/")
    return next((each for each in (f"{stem}.py", f"{stem}/__init__.py") if each in files), None)


def imports(path, files):
    """Each file, and whether it is needed for more than an annotation."""
    tree = ast.parse(files[path])
    branches = [node for node in ast.walk(tree) if isinstance(node, ast.If)]
    for_types = {
        line for node in branches if "TYPE_CHECKING" in ast.unparse(node.test) for line in node.body
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found = [module_file(each.name, files) for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[1 : -node.level] if node.level else []
            module = ".".join(filter(None, [*package, node.module]))
            inner = (module_file(f"{module}.{each.name}", files) for each in node.names)
            found = [each or module_file(module, files) for each in inner]
        else:
            continue
        yield from ((each, node not in for_types) for each in found if each)


def faults(files, layers):
    """`files` has the text of each, by its path."""

    def part(path):
        return max((each for each in layers if path.startswith(each)), key=len, default=None)

    found, order = [], graphlib.TopologicalSorter()
    for path in files:
        if not part(path):
            found.append(f"{path} is in no layer")
            continue
        for used, is_needed in (imports if path.endswith(".py") else includes)(path, files):
            if part(used) not in layers[part(path)]:
                found.append(f"{path} may not use {used}")
            elif is_needed:
                order.add(path, used)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        found.append(f"there is a cycle: {', '.join(error.args[1])}")
    return found


@pytest.fixture(scope="module")
def layers():
    return read_layers((ROOT / "docs/architecture.md").read_text())


@pytest.fixture(scope="module")
def files():
    paths = (path for top in ("include", "python", "src") for path in (ROOT / top).rglob("*"))
    sources = (path for path in paths if path.suffix in (".c", ".h", ".py"))
    return {str(path.relative_to(ROOT)): path.read_text() for path in sources}


def test_the_source_follows_the_layers(files, layers):
    assert faults(files, layers) == []
    assert all((ROOT / path).exists() for path in layers)


@pytest.mark.parametrize(
    ("path", "text", "fault"),
    [
        ("src/ir/new.c", '#include "graph/graph.h"', "may not use src/graph/graph.h"),
        ("src/cli/new.c", "#include <base/arena.h>", "may not use src/base/arena.h"),
        ("src/lower/math/new.c", '#include "../rule.h"', "may not use src/lower/rule.h"),
        ("src/new/new.c", "", "is in no layer"),
        ("src/base/arena.h", '#include "base/text.h"', "there is a cycle"),
        ("python/hlow/_device/new.py", "from .._compile import split", "_compile/split.py"),
        ("python/hlow/check/new.py", "import hlow", "may not use python/hlow/__init__.py"),
        ("python/hlow/_fx.py", "def later():\n from hlow import _export", "there is a cycle"),
    ],
)
def test_a_violation_is_found(files, layers, path, text, fault):
    # Only the Python that these cases name is read, as parsing is slow.
    others = {name: "" if name.endswith(".py") else each for name, each in files.items()}
    others["python/hlow/_export.py"] = files["python/hlow/_export.py"]
    (found,) = faults(others | {path: text}, layers)
    assert fault in found


# ---- PyTorch's private names


@pytest.fixture(scope="module")
def public_python(files):
    """The modules that may use only what is public."""
    exempt = "python/hlow/_pytorch/", "python/hlow/_device/"
    return {p: text for p, text in files.items() if p.endswith(".py") and not p.startswith(exempt)}


def test_private_names_of_pytorch_stay_in_their_layer(public_python):
    assert private_uses(public_python) == []


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("import torch._dynamo", "torch._dynamo"),
        ("from torch.utils import _pytree as trees", "torch.utils._pytree"),
        ("from torch._ops import OpOverload", "torch._ops.OpOverload"),
        ("import torch.distributed as dist\n_world = dist._world", "dist._world"),
        ("def mutates(op): return op._schema.is_mutable", "op._schema"),
        ("hasattr(tensor, '_version')", "_version"),
        ("function.__dict__['_boxed_call'] = True", "_boxed_call"),
        ("sys.modules.get('torch.utils._pytree')", "torch.utils._pytree"),
        ("import torch\ntorch.autocast.__init__ = None", "torch.autocast.__init__"),
        ("from unittest import mock", "unittest.mock"),
    ],
)
def test_a_private_name_or_a_patch_is_found(text, name):
    (found,) = private_uses({"new.py": text})
    assert found.endswith(f" uses {name}")
