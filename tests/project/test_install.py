"""What an installed package holds for C programs, and what a build says when it lacks something."""

import json
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

import hlow

ROOT = pathlib.Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits.pt2"
PREFIX = pathlib.Path(hlow.__file__).parent
PROGRAM = pathlib.Path(sysconfig.get_path("scripts")) / "hlow"

installed = pytest.mark.skipif(
    not (PREFIX / "include").exists(), reason="hlow is imported from a build directory"
)


def run(*command, **settings):
    """Runs a command with no hint of where the plugin is, and gives its stdout."""
    environment = {name: value for name, value in os.environ.items() if name != "HLOW_PLUGIN"}
    done = subprocess.run(command, env=environment | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sees_a_zero_first(output):
    heading, _, numbers = output.removesuffix(" ...\n").rpartition(": ")
    zero, *others = map(float, numbers.split())
    return heading == "out_0: 100 of float32" and zero > 0.9 and sum(others) < 0.1


@installed
def test_embedding_through_pkg_config(tmp_path):
    flags = run(
        "pkg-config", "--cflags", "--libs", "hlow", PKG_CONFIG_PATH=PREFIX / "lib/pkgconfig"
    )
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run("cc", *strict, ROOT / "examples/embed.c", *shlex.split(flags), "-o", tmp_path / "embed")
    assert sees_a_zero_first(run(tmp_path / "embed", DIGITS))


@installed
def test_two_copies_in_a_process_keep_their_handlers_apart(tmp_path):
    run(sys.executable, ROOT / "examples/custom_op.py", archive := tmp_path / "smooth.pt2")
    example = (ROOT / "examples/custom_op.c").read_text()
    needs = "-ljansson", "-lminizip", "-lz", "-ldeflate", "-lm"
    for name in "first", "second":
        (source := tmp_path / f"{name}.c").write_text(example.replace('"smooth"', f'"{name}"'))
        given = source, f"-I{PREFIX}/include", PREFIX / "lib/libhlow.a", *needs
        run("cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", *given, "-o", tmp_path / f"{name}.so")
    script = """if True:
        import ctypes, sys
        for path in sys.argv[2:]:
            args = (ctypes.c_char_p * 2)(b"", sys.argv[1].encode())
            assert not ctypes.CDLL(path).main(2, args)"""
    plugin = json.loads(run(PROGRAM, "devices", "--json"))["plugin"]
    output = run(sys.executable, "-c", script, archive, *tmp_path.glob("*.so"), HLOW_PLUGIN=plugin)
    lines = output.splitlines()
    assert lines and lines[: len(lines) // 2] == lines[len(lines) // 2 :]


@installed
def test_embedding_through_cmake(tmp_path):
    run("cmake", "-S", ROOT / "examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={PREFIX}")
    run("cmake", "--build", tmp_path)
    assert sees_a_zero_first(run(tmp_path / "embed", DIGITS))
    # Linked statically, the library is no longer beside the plugin.
    plugin = PREFIX.parent / "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"
    assert sees_a_zero_first(run(tmp_path / "embed_static", DIGITS, HLOW_PLUGIN=plugin))


@installed
@pytest.mark.parametrize(("library", "option"), [("libhlow.so", "-D"), ("libhlow.a", "-g")])
def test_only_public_names_are_exported(library, option):
    listing = run("nm", option, "--defined-only", PREFIX / "lib" / library)
    names = [line.split()[2] for line in listing.splitlines() if len(line.split()) == 3]
    header = (PREFIX / "include" / "hlow.h").read_text()
    assert len(names) == header.count("\nHLOW_API ")
    assert [name for name in names if f"{name}(" not in header] == []


@installed
def test_the_manual_page_and_completion_are_installed():
    data = pathlib.Path(sysconfig.get_path("data"))
    files = [path for path in ROOT.glob("share/**/*") if path.is_file()]
    assert len(files) == 4
    for path in files:
        assert (data / path.relative_to(ROOT)).read_text() == path.read_text()


@installed
def test_the_program_is_native_and_finds_the_plugin_through_a_link(tmp_path):
    assert PROGRAM.read_bytes()[:4] == b"\x7fELF"
    (tmp_path / "hlow").symlink_to(PROGRAM)
    assert "out_0" in run(tmp_path / "hlow", "run", DIGITS)


@installed
@pytest.mark.parametrize(
    "packages", ["lib64/python3.12/site-packages", "lib/python3.13/dist-packages"]
)
def test_the_plugin_is_found_in_other_layouts(tmp_path, packages):
    prefix = tmp_path / "odd [name], {really}"
    (prefix / "bin").mkdir(parents=True)
    (prefix / packages).mkdir(parents=True)
    shutil.copy(PROGRAM, prefix / "bin")
    (prefix / packages / "xla_plugins").symlink_to(PREFIX.parent / "xla_plugins")
    assert "xla_cpu_pjrt.so" in run(prefix / "bin" / "hlow", "devices")


def test_missing_system_packages_are_named_in_one_line(tmp_path):
    nowhere = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}"]
    done = subprocess.run(command + nowhere, capture_output=True, text=True)
    assert done.returncode != 0
    packages = "libjansson-dev libminizip-dev zlib1g-dev libdeflate-dev"
    assert f"sudo apt-get install {packages}\n" in done.stderr


def complaint_of_make(folder, **tools):
    """What the Makefile's first step says to a user who is not root and has only these tools."""
    for name, script in ({"id": "echo 1000", "apt-get": "exit 100"} | tools).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    script = ROOT / "tools/system-packages.sh"
    done = subprocess.run([script], env={"PATH": folder}, capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


def test_a_user_without_sudo_is_told_what_to_install(tmp_path):
    assert complaint_of_make(tmp_path, cc=":", python3=":") == (
        "hlow needs system packages: sudo apt-get install cmake ninja-build\n"
    )


def test_an_old_python_is_named_before_anything_is_installed(tmp_path):
    old = '[ "$1" = --version ] && echo Python 3.9.2'
    assert "3.11 or later, and python3 is Python 3.9.2;" in complaint_of_make(tmp_path, python3=old)


@installed
def test_each_way_in_works_in_a_new_process():
    assert "works with PyTorch" in run(sys.executable, ROOT / "tests/project/smoke.py")
