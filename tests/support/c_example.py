"""Builds and runs the C programs in examples/."""

import shutil
import subprocess
from pathlib import Path

import hlow

ROOT = Path(__file__).parents[2]


def build(source, folder):
    """A C program, linked with the installed library or with that of a build directory."""
    library = Path(hlow.__file__).parent / "lib"
    if not library.exists():
        library = Path(shutil.which("hlow")).parent
    flags = [f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lhlow"]
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run(["cc", *strict, source, *flags, "-o", folder / source.stem], check=True)
    return folder / source.stem


def run_example(name, folder, *args):
    """Its standard output."""
    program = build(ROOT / "examples" / f"{name}.c", folder)
    return subprocess.check_output([program, *args], text=True)
