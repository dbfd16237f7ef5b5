"""Builds and runs the C programs in examples/."""

import shutil
import subprocess
from pathlib import Path

import hlow

ROOT = Path(__file__).parent.parent


def run_example(name, folder, *args):
    """Its standard output, linked with the installed library or with that of a build directory."""
    library = Path(hlow.__file__).parent / "lib"
    if not library.exists():
        library = Path(shutil.which("hlow")).parent
    flags = [f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lhlow"]
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    source = ROOT / "examples" / f"{name}.c"
    subprocess.run(["cc", *strict, source, *flags, "-o", folder / name], check=True)
    return subprocess.check_output([folder / name, *args], text=True)
