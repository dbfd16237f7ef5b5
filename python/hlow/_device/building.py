"""Finds the device's C++ part for a release of PyTorch, or compiles it.

PyTorch has no stable ABI for backends. A released wheel has one library for each of its releases.
"""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from hlow._error import Error

SOURCES = Path(__file__).with_name("backend")
LIBRARIES = "c10", "torch_cpu", "torch_python"

_FLAGS = "-std=c++20 -O2 -s -shared -fPIC -fvisibility=hidden -fno-access-control -DNDEBUG -w"


def prebuilt_name(version: str) -> str | None:
    """Patch releases share a library. A nightly or a build from source has none."""
    numbers = version.partition("+")[0].split(".")
    if len(numbers) != 3 or not all(each.isdecimal() for each in numbers):
        return None
    return f"torch_{numbers[0]}_{numbers[1]}.abi3.so"


def compile_against(torch_folder: Path, output: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    headers = Path(sysconfig.get_path("include"))
    needs = "the hlow device has to be compiled once for this release of PyTorch, which needs"
    if not shutil.which(compiler[0]):
        raise Error(
            f"{needs} a C++ compiler, and there is no {compiler[0]}; install g++ or set CXX"
        )
    if not (headers / "Python.h").exists():
        raise Error(f"{needs} Python's headers, and {headers} lacks them; install python3-dev")
    # PyTorch's headers take most of the time, so all files are compiled as one.
    whole = "".join(f'#include "{path.name}"\n' for path in sorted(SOURCES.glob("*.cpp")))
    command = [*compiler, *_FLAGS.split(), f"-I{SOURCES}", "-x", "c++", "-", "-o", str(output)]
    command += ["-isystem", str(torch_folder / "include"), "-isystem", str(headers)]
    command += [f"-L{torch_folder / 'lib'}", *(f"-l{name}" for name in LIBRARIES)]
    done = subprocess.run(command, input=whole, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Error(f"{compiler[0]} cannot compile the hlow device:\n{done.stderr[:4000]}")


def _cached(version: str, revision: str) -> Path:
    digest = hashlib.sha256(f"{revision} {_FLAGS} {sysconfig.get_platform()}".encode())
    for path in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]):
        digest.update(path.read_bytes())
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return caches / "hlow-device" / f"torch-{version}-{digest.hexdigest()[:16]}.abi3.so"


def library_for(torch_folder: Path, version: str, revision: str) -> Path:
    if (name := prebuilt_name(version)) and (SOURCES / name).exists():
        return SOURCES / name
    if (path := _cached(version, revision)).exists():
        return path
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            compile_against(torch_folder, built := Path(scratch, path.name))
            built.replace(path)  # Ranks that start together each put a whole file there.
    except OSError as error:
        message = f"cannot keep the compiled hlow device in {path.parent}: {error.strerror}"
        raise Error(
            f"{message}; set XDG_CACHE_HOME to a folder that can be written", "io"
        ) from None
    return path
