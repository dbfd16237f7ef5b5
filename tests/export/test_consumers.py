"""Other compilers give eager's results from a saved program's text, weights and signature.

IREE's tests are slow ones, and need `iree-compile` and `iree-run-module` on PATH.
"""

import copy
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree as pytree

from command import succeeds
from consumer import run_in_iree, run_saved, run_text
from corners import CASES
from harness import assert_same, lowered
from models import MODELS, Model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STATIC = [name for name, build in CASES.items() if "dynamic_shapes" not in build()]
IREE = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("iree-compile"), reason="IREE is not installed"),
]


def assert_saved_matches(directory, function, args, run):
    theirs = copy.deepcopy(args)
    with torch.no_grad():
        expected = pytree.tree_leaves(function(*theirs))
    inputs = pytree.tree_leaves(args)
    outputs, written = run_saved(directory, inputs, run)
    assert_same(outputs, expected)
    after = [written.get(("input", i), x) for i, x in enumerate(inputs)]
    assert_same(after, pytree.tree_leaves(theirs))
    for (role, name), value in written.items():
        if role == "weight":
            assert_same(value, function.get_buffer(name))


@pytest.mark.parametrize(
    ("name", "run"),
    [(name, run_text) for name in STATIC]
    + [pytest.param(name, run_in_iree, marks=IREE) for name in STATIC],
)
def test_corners(tmp_path, name, run):
    case = CASES[name]()
    lowered(case["fn"], *case["args"]).save(tmp_path)
    assert_saved_matches(tmp_path, case["fn"], case["args"], run)


@pytest.mark.parametrize("shapes", ["dynamic", "bounded", "sample"])
def test_the_signature_serves_each_kind_of_shapes(tmp_path, shapes):
    model, x = torch.nn.Linear(4, 3), torch.randn(5, 4)
    batch = ({0: torch.export.Dim("batch", max=8)},)
    lowered(model, x, dynamic_shapes=batch).save(tmp_path, shapes=shapes)
    assert_saved_matches(tmp_path, model, (x if shapes == "sample" else x[:3],), run_text)


@pytest.mark.slow
@pytest.mark.parametrize("run", [run_text, pytest.param(run_in_iree, marks=IREE)])
@pytest.mark.parametrize("name", MODELS)
def test_models(name, run):
    with tempfile.TemporaryDirectory() as folder:  # These are too large to leave behind.
        model, saved = Model(name, Path(folder)), Path(folder, "saved")
        succeeds("lower", model.archive(), "-o", saved)
        (got,), _ = run_saved(saved, model.args, run)
    expected = model.eager()
    assert (got - expected).abs().max() < 1e-4 * expected.abs().max()
