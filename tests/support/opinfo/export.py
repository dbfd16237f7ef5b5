"""Turns the samples of one OpInfo and dtype into archives, with eager's answers beside them."""

import contextlib
import copy
import dataclasses
import pickle
import warnings

import torch
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from harness import Function
from opinfo.judge import Case, Sample

SAMPLES_PER_ARCHIVE = 32
OPS = {op.full_name: op for op in op_db}


class DetectsRandomness(TorchDispatchMode):
    drew = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        result = op(*args, **(kwargs or {}))
        self.drew |= not torch.equal(before, torch.get_rng_state())
        return result


def tolerances(op):
    """The widest (rtol, atol) by dtype that PyTorch's tests allow this operator on a CPU."""
    widest = {}
    for entry in op.decorators:
        if getattr(entry, "device_type", None) not in (None, "cpu"):
            continue
        for decorator in getattr(entry, "decorators", [entry]):
            if not isinstance(decorator, toleranceOverride | precisionOverride):
                continue
            for dtype, given in decorator.d.items():
                pair = getattr(given, "rtol", 0), getattr(given, "atol", given)
                widest[dtype] = tuple(map(max, pair, widest.get(dtype, (0, 0))))
    return widest


def call(op, sample, tensors):
    args, kwargs = sample.with_tensors(tensors)
    return op(*args, **kwargs)


def copied_leaves(result):
    """torch.save refuses a result that views an input as another dtype."""
    return pytree.tree_map_only(torch.Tensor, torch.clone, pytree.tree_leaves(result))


def widened(tensor):
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return (
        tensor.to(wide, copy=True)
        if tensor.is_complex() or tensor.is_floating_point()
        else tensor.clone()
    )


def in_float64(op, sample):
    """The answer on the same inputs with more digits, where there is one."""
    with contextlib.suppress(Exception):
        tensors = list(map(widened, sample.tensors))
        return copied_leaves(call(op, sample, tensors))


def answered(op, sample):
    sample.after = copy.deepcopy(sample.tensors)
    sample.expected = copied_leaves(call(op, sample, sample.after))
    sample.precise = in_float64(op, sample)
    return sample


def eager_samples(op, dtype):
    torch.manual_seed(0)
    given = list(op.sample_inputs("cpu", dtype)) if op.supports_dtype(dtype, "cpu") else []
    samples = []
    for index, each in enumerate(given):
        with contextlib.suppress(Exception):  # PyTorch itself refuses a few.
            args, kwargs = copy.deepcopy(((each.input, *each.args), each.kwargs))
            samples.append(answered(op, Sample(index, args, kwargs)))
    return samples


def save(op, samples, path):
    def run_all(*groups):
        return [
            pytree.tree_leaves(call(op, sample, tensors))
            for sample, tensors in zip(samples, groups, strict=True)
        ]

    inputs = tuple(copy.deepcopy(sample.tensors) for sample in samples)
    exported = torch.export.export(Function(run_all), inputs)
    torch.export.save(exported, path)
    mark_random(op, exported, samples)


def mark_random(op, exported, samples):
    tags = [getattr(node.target, "tags", ()) for node in exported.graph.nodes]
    if any(torch.Tag.nondeterministic_seeded in each for each in tags):
        for sample in samples:
            with DetectsRandomness() as mode:
                call(op, sample, copy.deepcopy(sample.tensors))
            sample.random = mode.drew


def save_what_exports(op, samples, case, directory):
    """Halves a group that fails, down to the samples that PyTorch cannot export."""
    path = directory / f"{len(case.archives)}.pt2"
    try:
        save(op, samples, path)
        case.archives.append((path.name, samples))
    except Exception:
        half = len(samples) // 2
        case.unexported += not half
        for part in (samples[:half], samples[half:]) if half else ():
            save_what_exports(op, part, case, directory)


def portable(sample):
    """Without arguments that cannot be pickled, such as a lambda."""
    try:
        pickle.dumps((sample.args, sample.kwargs), protocol=2)  # As torch.save does.
    except Exception:
        return dataclasses.replace(sample, args=tuple(sample.tensors), kwargs={})
    return sample


def export_case(name, dtype, directory):
    op = OPS[name]
    case = Case(name, dtype, tolerances(op))
    directory.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        samples = eager_samples(op, dtype)
        for start in range(0, len(samples), SAMPLES_PER_ARCHIVE):
            save_what_exports(op, samples[start : start + SAMPLES_PER_ARCHIVE], case, directory)
    case.archives = [(file, list(map(portable, samples))) for file, samples in case.archives]
    return case
