"""Prints the requirements of one extra in pyproject.toml, or with "build", what a build needs."""

import pathlib
import sys
import tomllib

settings = tomllib.loads((pathlib.Path(__file__).parent.parent / "pyproject.toml").read_text())
project = settings["project"]
groups = project["optional-dependencies"] | {
    "build": settings["build-system"]["requires"] + project["dependencies"]
}
print(*groups[sys.argv[1]], sep="\n")
