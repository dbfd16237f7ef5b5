"""Only a target knows which plugin it is for, and no two files of the back half call each other."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BACK_HALF = [f"src/{part}/" for part in ("pjrt", "compile", "describe", "export", "program", "api")]
# In the front half and in most of Python, "cpu" and "cuda" name PyTorch's devices, and not plugins.
OPEN_PLUGINS = (*BACK_HALF, "src/cli/", "python/ext/", "python/hlow/_engine.py")

ASKS_ANYWHERE = [
    r'#include "target/\w+/',
    r"\b(?!GENERIC_)(CPU|CUDA|TPU)_TARGET\b",
    r"\bengine_client_name\([a-z]+\)",
    r"\bstr\w+\(.*(client_name|platform->name)",
    r"""\[["']platform["']\]\s*(==|!=|in\b)""",
    r"\bdevice_type\(\)\s*(==|!=|in\b)",
]
ASKS_BY_NAME = r'(?<! or )(?<!str = )"(cpu|cuda|tpu)"'  # A default asks nothing.


@pytest.fixture(scope="module")
def files():
    paths = (path for top in ("python", "src") for path in (ROOT / top).rglob("*"))
    sources = (path for path in paths if path.suffix in (".c", ".h", ".py"))
    return {str(path.relative_to(ROOT)): re.sub("//.*", "", path.read_text()) for path in sources}


def questions(files):
    return [
        f"{path}: {found[0]}"
        for path, code in files.items()
        if not path.startswith("src/target/")
        for pattern in [*ASKS_ANYWHERE, *[ASKS_BY_NAME] * path.startswith(OPEN_PLUGINS)]
        if (found := re.search(pattern, code))
    ]


def test_nothing_outside_the_targets_asks_which_plugin_it_has(files):
    assert questions(files) == []


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("src/program/new.c", '#include "target/cpu/cpu.h"'),
        ("src/compile/new.c", "if (target == &CUDA_TARGET) return;"),
        ("src/pjrt/new.c", 'bool is_host = strstr(path, "cpu");'),
        ("src/program/new.c", "const char *name = engine_client_name(engine);"),
        ("python/hlow/_engine.py", 'if b"cuda" in name: pass'),
        ("python/hlow/_device/new.py", 'fast = described["platform"] == name'),
        ("python/hlow/compat/new.py", 'joins = runtime.device_type() == "CUDA"'),
    ],
)
def test_a_question_is_found(path, code):
    assert len(questions({path: code})) == 1


def calls(files):
    """For each C file, the others whose functions it names."""
    definition = re.compile(r"^(?!static)\w[^\n;=]*?\b(\w+)\([^;{]*\) \{", re.M)
    homes = {name: path for path, code in files.items() for name in definition.findall(code)}
    return {
        path: {homes[word] for word in re.findall(r"\w+", code) if word in homes} - {path}
        for path, code in files.items()
    }


def test_calls_between_files_form_no_circle(files):
    parts = (*BACK_HALF, "src/target/")
    own = {path: code for path, code in files.items() if path.startswith(parts) and path[-1] == "c"}
    # A spread buffer is made of buffers, and a rewrite rule applies others to its operands.
    own["src/pjrt/buffer.c"] += own.pop("src/pjrt/spread.c")
    graph = calls({path: code for path, code in own.items() if "/rewrite/" not in path})
    assert "src/program/variant.c" in graph["src/program/specialize.c"]
    graphlib.TopologicalSorter(graph).prepare()
    graph["src/program/variant.c"].add("src/program/specialize.c")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()


LINUX_ONLY = r"""(?x)
    "/(proc|sys)/ | \b(dl(open|sym|addr1?|info|_iterate_phdr)|sched_getaffinity|madvise|mremap)\b
    | \b(memfd_create|renameat2|O_TMPFILE|syscall|malloc_trim|malloc_usable_size|\w+_np|\w+_NP)\b"""
CHANGES_THE_HOST = r"\b(mallopt|setenv|unsetenv|putenv|json_set_alloc_funcs|sigaction)\("


@pytest.mark.parametrize(
    ("pattern", "home"), [(LINUX_ONLY, "src/base/os/"), (CHANGES_THE_HOST, "src/cli/")]
)
def test_some_calls_have_one_home(files, pattern, home):
    users = [path for path in files if path.startswith("src/") and re.search(pattern, files[path])]
    assert users and [path for path in users if not path.startswith(home)] == []
