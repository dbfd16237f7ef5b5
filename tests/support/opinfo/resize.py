"""Exports one sample of an OpInfo with its dimensions dynamic, and grows it to other sizes."""

import contextlib
import copy
import random
import warnings

import torch
from torch.export import Dim

from harness import Function
from opinfo.export import OPS, answered, call, eager_samples, mark_random, portable, tolerances
from opinfo.judge import Case, Sample

ATTEMPTS = 3
LARGEST = 20_000


def grown(tensor, shape):
    """Repeats the elements, which keeps them in the operator's domain, and parts equal floats."""
    for dim, size in enumerate(shape):
        if size != tensor.shape[dim]:
            tensor = tensor.index_select(dim, torch.arange(size) % tensor.shape[dim])
    return (
        tensor * (1 - torch.rand(shape) / 4).to(tensor.dtype)
        if tensor.is_floating_point()
        else tensor.clone()
    )


def larger_inputs(exported, tensors):
    shapes = [node.meta["val"].shape for node in exported.graph.find_nodes(op="placeholder")]
    shapes = shapes[len(shapes) - len(tensors) :]
    if all(isinstance(size, int) or size.node.expr.is_number for shape in shapes for size in shape):
        return

    def resolve(size, change):
        if isinstance(size, int):
            return size
        hints = size.node.shape_env.backed_var_to_val
        return int(size.node.expr.subs({s: change(hints[s]) for s in size.node.expr.free_symbols}))

    for change in (lambda n: n + 1, lambda n: n + 2, lambda n: 2 * n):
        yield [
            grown(tensor, [resolve(size, change) for size in shape])
            for tensor, shape in zip(tensors, shapes, strict=True)
        ]


def save_dynamic(op, sample, path):
    """The sample at the first larger sizes that both eager and the exported program take."""
    module = Function(lambda tensors: [torch.utils._pytree.tree_leaves(call(op, sample, tensors))])
    dynamic = [dict.fromkeys(range(t.dim()), Dim.AUTO) for t in sample.tensors]
    inputs = (copy.deepcopy(sample.tensors),)
    exported = torch.export.export(module, inputs, dynamic_shapes={"args": (dynamic,)})
    for tensors in larger_inputs(exported, sample.tensors):
        with contextlib.suppress(Exception):
            larger = answered(op, Sample(sample.index, *sample.with_tensors(tensors)))
            exported.module()(copy.deepcopy(tensors))
            torch.export.save(exported, path)
            mark_random(op, exported, [larger])
            return larger
    return None


def export_case(name, dtype, directory):
    op = OPS[name]
    case = Case(name, dtype, tolerances(op))
    directory.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        samples = [
            sample
            for sample in eager_samples(op, dtype)
            if sample.tensors and 1 < sample.tensors[0].numel() < LARGEST
        ]
        for sample in random.Random(name).sample(samples, min(len(samples), ATTEMPTS)):
            with contextlib.suppress(Exception):  # PyTorch cannot export it this way.
                if larger := save_dynamic(op, sample, directory / "0.pt2"):
                    case.archives = [("0.pt2", [portable(larger)])]
                    break
    return case
