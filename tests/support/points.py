"""Inputs on which pointwise operators tend to break."""

from math import inf, nan

import torch


def both_signs(magnitudes, dtype):
    x = torch.tensor(magnitudes, dtype=torch.float64)
    return torch.cat([x, -x, torch.tensor([nan])]).to(dtype)


def edges(dtype):
    """Zeros, poles, branch points, tiny and huge values, infinities and NaN."""
    return both_signs([0, 1e-20, 1e-3, 0.3, 0.5, 0.999, 1, 2, 2.5, 3, 7, 30, 100, 1e20, inf], dtype)


def pairs(x):
    """Every element with every other."""
    return [t.flatten() for t in torch.meshgrid(x, x, indexing="ij")]


def each(names, namespace=torch):
    """One function that applies all those named, and keys the results by name."""
    return lambda *args: {name: getattr(namespace, name)(*args) for name in names.split()}
