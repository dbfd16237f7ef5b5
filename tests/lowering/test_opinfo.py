"""A seeded slice of PyTorch's own operator samples. tests/support/sweep.py runs them all."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

import hlow
from opinfo.expectations import EXPECTED
from opinfo.judge import GRADIENT_VERDICTS
from sweep import ALL_DTYPES, DeviceJob, GradientJob, Job, names_for, op_names

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("dtype", "shapes", "count"),
    [
        ("float32", "static", 15),
        ("int64", "static", 15),
        ("bfloat16", "static", 15),
        ("float32", "bounded", 12),
    ],
)
def test_slice(tmp_path, dtype, shapes, count):
    names = random.Random(dtype + shapes).sample(op_names(tmp_path), count)
    assert_as_expected([Job(name, dtype, shapes, tmp_path) for name in names])


@pytest.mark.parametrize(("way", "count"), [("compile", 8), ("device", 12)])
def test_slice_of_gradients(tmp_path, way, count):
    names = random.Random(way).sample(op_names(tmp_path), count)
    assert_as_expected([GradientJob(name, "float32", way, tmp_path) for name in names])


@pytest.mark.parametrize(("way", "count"), [("operators", 40), ("modules", 15), ("optimizers", 4)])
def test_slice_on_the_device(tmp_path, way, count):
    names = random.Random(way).sample(names_for(way, tmp_path), count)
    assert_as_expected([DeviceJob(name, "float32", way, tmp_path) for name in names])


def assert_as_expected(jobs):
    verdicts = [job.run()[0] for job in jobs]
    assert not {job.name: job.verdict() for job in jobs if not job.is_as_expected()}
    assert verdicts.count("pass") > len(jobs) / 3


def off_by_a_hundredth(program):
    return lambda *inputs: [[1.01 * x for x in leaves] for leaves in program(*inputs)]


def refusing(_):
    raise hlow.Error("not today")


@pytest.mark.parametrize("name", ["nn.functional.conv_transpose2d", "linalg.eigh"])
def test_a_listed_operator_is_not_excused(tmp_path, monkeypatch, name):
    """Both have expectations, but for other dtypes or modes, and none for a wrong value."""
    assert name in {listed for listed, *_ in EXPECTED}
    job, load = Job(name, "float32", "specialised", tmp_path), hlow.load
    assert_as_expected([job])
    for fault, verdict in (off_by_a_hundredth, "wrong"), (refusing, "refused"):
        monkeypatch.setattr(hlow, "load", lambda *a, fault=fault, **k: fault(load(*a, **k)))
        with pytest.raises(AssertionError, match=name):
            assert_as_expected([job])
        assert job.verdict()[0] == verdict


def test_no_expectation_is_a_wrong_value_or_a_crash(tmp_path):
    names, dtypes, _, verdicts = map(set, zip(*EXPECTED, strict=True))
    assert verdicts <= set(GRADIENT_VERDICTS) - {"wrong", "crash"}
    assert names <= {*op_names(tmp_path), *names_for("modules", tmp_path)}
    assert dtypes <= set(ALL_DTYPES.split(","))


def test_the_operator_page_is_current():
    subprocess.run([sys.executable, ROOT / "tools/document_operators.py", "--check"], check=True)
