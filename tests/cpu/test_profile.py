"""hlow bench --profile, and the memory that the CPU plugin keeps between calls."""

import json
import os
import resource

import pytest
import torch
import torch.nn.functional as F

from command import export, hlow, refusal, succeeds


def forward(x, w):
    y = F.conv2d(x, w).relu()  # "quoted" \x1b
    pooled, positions = F.max_pool2d(y, 2, return_indices=True)
    return pooled.sort().values, positions, y.argmax()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "model.pt2"
    return export(path, forward, torch.randn(1, 16, 32, 32), torch.randn(16, 16, 1, 1))


def test_profile_names_operators_and_lines(archive, tmp_path, monkeypatch):
    monkeypatch.delenv("HLOW_CPU_KERNELS", raising=False)
    trace = tmp_path / "trace.json"
    output = succeeds("bench", archive, "--profile", "--calls", 1, "--json", "-o", trace)
    profile = json.loads(output)["profile"]
    work = {(row["operator"], row["runs_in"], row["work"]) for row in profile["operators"]}
    assert work >= {
        ("aten.conv2d.default", "kernel", "window"),
        ("aten.max_pool2d_with_indices.default", "kernel", "window_argmax"),
        ("aten.argmax.default", "kernel", "argmax"),
        ("aten.sort.default", "xla", "sort"),
    }
    first = forward.__code__.co_firstlineno
    sources = {row["line"]: row["source"] for row in profile["lines"] if row["file"] == __file__}
    assert set(sources) == {first + 1, first + 2, first + 3}
    assert sources[first + 1].endswith(r'# "quoted" \x1b')

    events = json.loads(trace.read_text())["traceEvents"]
    end = 0
    for event in events:
        assert event["ph"] == "X" and event["dur"] > 0 and event["ts"] == pytest.approx(end)
        end += event["dur"]
    for rows in profile["operators"], profile["lines"]:
        times = [row["ms"] for row in rows]
        assert times == sorted(times, reverse=True)
        assert sum(times) == pytest.approx(end / 1000, rel=1e-4)  # They have six digits.
        assert sum(row["steps"] for row in rows) == len(events)

    table = succeeds("bench", archive, "--profile", "--calls", 1)
    assert "aten.sort.default  (xla sort)" in table and f"test_profile.py:{first + 3}" in table


def test_profile_refusals(archive, tmp_path):
    done = hlow("bench", archive, "-o", tmp_path / "trace.json")
    assert done.returncode == 2 and "-o needs --profile" in done.stderr
    assert "absent" in refusal(
        "bench", archive, "--profile", "--calls", 1, "-o", tmp_path / "absent" / "trace.json"
    )


def test_large_results_reuse_their_memory(tmp_path):
    archive = export(tmp_path / "outer.pt2", lambda x: x[:, None] + x, torch.ones(3200))

    def faults(calls, setting):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
        succeeds("bench", archive, "--calls", calls, env=os.environ | {"HLOW_CPU_RECYCLE": setting})
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt - before

    faults(1, "1")  # This fills the compilation cache.
    # Each fresh result of 41 MB takes 10,000 small pages, or 20 large ones.
    assert faults(20, "1") + 200 < faults(20, "0")
