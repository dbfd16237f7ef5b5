"""Published models against eager PyTorch. Run the large ones with `-m slow`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import hlow
from models import MODELS, Model

QUICK = ("resnet18", "minilm")


def assert_close(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert np.abs(got - expected).max() < 1e-4 * np.abs(expected).max()


# One test for each model, so that parallel workers do not each load and export it.
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in MODELS]
)
def test_matches_eager(name, monkeypatch, subtests):
    with tempfile.TemporaryDirectory() as directory:  # Archives are too large to leave behind.
        model = Model(name, Path(directory))
        expected = model.eager().numpy()
        out = Path(directory) / "out.npz"
        for core, kernels in [(False, "1"), (False, "0"), (True, "1"), (True, "0")]:
            monkeypatch.setenv("HLOW_CPU_KERNELS", kernels)
            with subtests.test("command line", core=core, kernels=kernels):
                subprocess.run(["hlow", "run", model.archive(core), "-o", out], check=True)
                with np.load(out) as results:
                    assert_close(results["out_0"], expected)
            with subtests.test("Python", core=core, kernels=kernels):
                assert_close(hlow.load(model.archive(core))(*model.args).numpy(), expected)
