"""python -m hlow.suite runs in parts that resume, and survives what its cases do."""

import json
import sys

import pytest

import command


def suite(tmp_path, *args):
    return command.run(
        sys.executable, "-m", "hlow.suite", "--small", *args, cwd=tmp_path, timeout=900
    )


def names_in(tmp_path):
    lines = (tmp_path / "hlow-suite.jsonl").read_text().split("\n")
    return [json.loads(line)["name"] for line in lines if line]


def test_it_resumes(gpu, tmp_path):
    cases = "operators/attention causal bfloat16", "operators/streams", "operators/division"
    done = suite(tmp_path, *cases, "--minutes", "0.001")
    assert done.returncode == 3 and "0 passed, 1 failed, 2 left" in done.stdout
    done = suite(tmp_path, *cases, "--again")
    assert done.returncode == 0 and "3 passed, 0 failed, 0 left" in done.stdout, done.stdout
    assert suite(tmp_path, *cases).returncode == 0
    assert sorted(names_in(tmp_path)) == sorted([cases[0], *cases])


def test_a_plugin_that_does_not_start_is_said_once(tmp_path):
    done = suite(tmp_path, "models", "--plugin", "absent.so")
    assert done.returncode == 1 and done.stderr.count("cannot load the plugin") == 1
    assert names_in(tmp_path) == []


@pytest.mark.gpu
def test_every_part(gpu, tmp_path):
    cases = (
        "operators/[!a]*",
        "models/*bfloat16",
        "training/distilgpt2*autocast",
        "benchmark/minilm",
    )
    done = suite(tmp_path, *cases)
    assert done.returncode == 0 and "geometric mean of 1 model(s)" in done.stdout, done.stdout
