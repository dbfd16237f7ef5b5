"""Compiles the device's C++ part against each release of PyTorch that a wheel supports.

Usage: build_device_backends.py FOLDER. Each release is downloaded, and only its headers and three
libraries are unpacked.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from hlow._device import building

RELEASES = [f"2.{minor}" for minor in range(10, 17)]
NEEDED = ("torch/include/", *(f"torch/lib/lib{name}.so" for name in building.LIBRARIES))


def unpack(release: str, folder: Path) -> Path:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", str(folder)]
    subprocess.run([*pip, f"torch=={release}.*"], check=True)
    with zipfile.ZipFile(next(folder.glob("torch-*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(NEEDED)])
    return folder / "torch"


def main() -> None:
    (output := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for release in RELEASES:
        print(f"Compiling the device for PyTorch {release}", flush=True)
        name = building.prebuilt_name(f"{release}.0")
        assert name
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            building.compile_against(unpack(release, Path(scratch)), output / name)


if __name__ == "__main__":
    main()
