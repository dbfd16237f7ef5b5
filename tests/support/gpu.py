"""XLA's CUDA plugin, which compiles for a GPU that is not there. `make test-gpu` installs it."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

PLUGIN = "cuda/jax_plugins/xla_cuda13/xla_cuda_plugin.so"


def gpu_compiler():
    """It is kept off sys.path, where JAX would try to start it."""
    return Path(sys.prefix) / PLUGIN


class Product(NamedTuple):
    kind: str
    operands: tuple
    result: str
    precision: str


def products(text):
    """The dot products and convolutions of StableHLO text."""
    element = r"tensor<(?:[\d?]+x)*(\w+)>"
    types = rf"\({element}, {element}\) -> {element}"
    pattern = rf"stablehlo\.(dot_general|convolution).*(HIGHEST|HIGH|DEFAULT)\W* : {types}"
    return [Product(kind, (a, b), y, p) for kind, p, a, b, y in re.findall(pattern, text)]


def optimized_products(module):
    """The operands' element types of each product and convolution in XLA's optimized HLO."""
    types = dict(re.findall(r"%([\w.-]+) = \(?(\w+)\[", module))
    calls = re.finditer(r" (dot|convolution|custom-call)\(%([\w.-]+), %([\w.-]+)(.*)", module)
    return [
        (types[each[2]], types[each[3]])
        for each in calls
        if each[1] != "custom-call" or re.search('target="__cu(blas|dnn)', each[4])
    ]
