"""What later releases keep: the recorded interface, and every version of the saved format."""

import json
import pathlib
import re
import subprocess
import sys

import numpy as np
import pytest

import hlow
from command import succeeds
from interface import c, changes
from record_interface import recorded

ROOT = pathlib.Path(__file__).parents[2]
HEADER = ROOT / "include/hlow.h"
SAVED = ROOT / "tests/saved"


def test_the_interface_is_as_recorded():
    command = [sys.executable, ROOT / "tools/record_interface.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_library_exports_the_recorded_functions():
    maps = pathlib.Path("/proc/self/maps").read_text()
    library = re.search(r"/.*/libhlow\.so.*", maps)[0]
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    exported = {f"c {line.split()[-1]}()" for line in listing.splitlines()}
    assert exported == {name for name in recorded() if re.fullmatch(r"c \w+\(\)", name)}


def test_the_manual_has_every_variable_and_option():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    found = (re.match(r"(?:environment|command .*) ([A-Z]\w+|--[a-z-]+)$", n) for n in recorded())
    assert {each[1] for each in found if each} - set(re.findall(r"[\w-]+", manual)) == set()


# ---- A break is told from an addition


def verdict(old, new):
    breaks, additions = changes.compare(old, new)
    return "break" if breaks else "addition" if additions else "same"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("const char *path, hlow_bundle **out", "const char *file, hlow_bundle **made", "same"),
        ("size_t hlow_text_size(", "int hlow_text_size(", "break"),
        ("hlow_text_size(", "hlow_text_length(", "break"),
        ("(void *context, const char *step)", "(const char *step, void *context)", "break"),
        ("  HLOW_BIT_XOR,", "  HLOW_BIT_XOR, HLOW_MEAN,", "addition"),
        ("  HLOW_BIT_XOR,", "  HLOW_MEAN, HLOW_BIT_XOR,", "break"),
        ("HLOW_MAX_RANK 16", "HLOW_MAX_RANK 8", "break"),
        ("} hlow_port;", "int more;\n} hlow_port;", "addition"),
        ("} hlow_tensor;", "int more;\n} hlow_tensor;", "break"),
        ("} hlow_lower_options;", "bool size_macro_forgotten;\n} hlow_lower_options;", "break"),
        ("  bool outputs_only;", "  bool outputs_only, in_the_padding;", "break"),
        ("    hlow_buffer *buffer;", "    hlow_buffer *buffer;\nvoid *other;", "addition"),
    ],
)
def test_changes_to_the_header(tmp_path, old, new, expected):
    assert old in HEADER.read_text()
    (tmp_path / "hlow.h").write_text(HEADER.read_text().replace(old, new))
    pinned = {name: value for name, value in recorded().items() if name.startswith("c ")}
    assert verdict(pinned, dict(c.facts(tmp_path / "hlow.h"))) == expected


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("(x, /, y, z=1, *, k=None)", "same"),
        ("(renamed, /, y, z=1, *, k=None)", "addition"),
        ("(x, /, y=0, z=1, more=2, *, other=3, k=None)", "addition"),
        ("(x, /, y, z=1, k=None, **rest)", "addition"),
        ("(x, /, renamed, z=1, *, k=None)", "break"),
        ("(x, /, y, more=2, z=1, *, k=None)", "break"),
        ("(x, /, y, z=True, *, k=None)", "break"),
        ("(x, /, y, z, *, k=None)", "break"),
        ("(x, /, y, *, z=1, k=None)", "break"),
        ("(x, /, y, z=1, *, k=None, needed)", "break"),
        ("(x, /, y, z=1)", "break"),
    ],
)
def test_changes_to_a_signature(new, expected):
    assert verdict({"python f()": "(x, /, y, z=1, *, k=None)"}, {"python f()": new}) == expected


# ---- Saved programs


def version_of(directory):
    return json.loads((directory / "signature.json").read_text())["version"]


def test_each_version_of_the_saved_format_has_a_fixture_that_runs(tmp_path):
    succeeds("lower", ROOT / "examples/digits.pt2", "-o", tmp_path)
    tokens, table = np.array([4, 0, 3]), np.arange(15, dtype=np.float32).reshape(5, 3) / 8
    for version in range(1, version_of(tmp_path) + 1):
        fixture = SAVED / f"version_{version}"
        assert fixture.exists(), f"run: python tests/saved/make_version.py {fixture}"
        assert version_of(fixture) == version
        logits = hlow.load(fixture)(tokens, scale=2.0)["logits"]
        np.testing.assert_array_equal(logits, table[tokens] @ table.T * 2 + 0.5)
