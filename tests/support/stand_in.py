"""Builds accelerator/stand_in.c, a plugin that behaves as a GPU's does, and reads its counters.

python tests/support/stand_in.py DIRECTORY    prints the path to give as HLOW_PLUGIN
"""

import ctypes
import importlib.util
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED = "base/dtype.c", "base/os/links.c", "pjrt/ffi.c", "target/cpu/unflush.c"
DEVICE_BIT = 1 << 62
OWN_STREAM = 0x57EA


def build(directory):
    (package,) = importlib.util.find_spec("xla_plugins.xla_cpu_pjrt").submodule_search_locations
    path = Path(directory).resolve() / "stand_in_cuda.so"
    sources = [
        *(ROOT / "tests/support/accelerator").glob("*.c"),
        *(ROOT / "src" / f for f in SHARED),
    ]
    folders = [f"-I{each}" for each in (ROOT / "include", ROOT / "src", f"{package}/include")]
    flags = [
        "-O1",
        "-shared",
        "-fPIC",
        "-D_GNU_SOURCE",
        f'-DCPU_PLUGIN="{package}/xla_cpu_pjrt.so"',
    ]
    subprocess.run(["cc", *flags, *folders, *sources, "-o", path, "-ldl", "-lm"], check=True)
    return path


def _fields(names):
    return [(name, ctypes.c_int64) for name in names.split()]


class Device(ctypes.Structure):
    _fields_ = _fields(
        "uploads uploaded_bytes downloads downloaded_bytes live_bytes waits "
        "borrowed waiting_stream first_device delay fails_next"
    )


class Cudnn(ctypes.Structure):
    _fields_ = _fields("calls is_absent is_wrong")


def state(path):
    """The device's and cuDNN's, which can be read and written."""
    library = ctypes.CDLL(path)
    return Device.in_dll(library, "stand_in"), Cudnn.in_dll(library, "cudnn")


if __name__ == "__main__":
    print(build(sys.argv[1]))
