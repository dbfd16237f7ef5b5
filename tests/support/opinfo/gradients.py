"""Compares the gradients of one OpInfo with eager's, through torch.compile or on the device."""

import contextlib
import random
import warnings
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

import hlow
from opinfo.export import OPS, DetectsRandomness, call, tolerances, widened
from opinfo.judge import GRADIENT_VERDICTS, Case, Sample, judge_sample, reason


def is_differentiable(op, dtype):
    return op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")


def fresh(sample, move=torch.clone):
    return [move(t.detach()).requires_grad_(t.requires_grad) for t in sample.tensors]


def loss_of(result, invariant):
    """A seeded weighted sum. `invariant` drops what is not unique, such as a vector's sign."""
    generator = torch.Generator().manual_seed(0)
    total = 0
    for x in pytree.tree_leaves(invariant(result)):
        if torch.is_tensor(x) and x.requires_grad:
            x = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
            # Multiples of 1/8, which every dtype holds exactly.
            weights = torch.randint(-16, 17, tuple(map(int, x.shape)), generator=generator) / 8
            total = total + (x * weights.to(x.device, x.dtype)).sum()
    return total


def gradients(results, groups, invariants):
    """For each sample, the gradient of each tensor that requires one. One backward pass has all."""
    wanted = [[t for t in tensors if t.requires_grad] for tensors in groups]
    loss = sum(map(loss_of, results, invariants))
    found = iter(torch.autograd.grad(loss, pytree.tree_leaves(wanted), materialize_grads=True))
    return [[next(found) for _ in tensors] for tensors in wanted]


def in_eager(op, sample, invariant, move=torch.clone):
    tensors = fresh(sample, move)
    return gradients([call(op, sample, tensors)], [tensors], [invariant])[0]


def chosen_samples(op, dtype, count):
    """Seeded picks among the samples that eager differentiates, the ones with elements first."""
    torch.manual_seed(0)
    given = list(enumerate(op.sample_inputs("cpu", dtype, requires_grad=True)))
    random.Random(op.full_name).shuffle(given)
    pairs = [
        (Sample(index, (each.input, *each.args), each.kwargs), each.output_process_fn_grad)
        for index, each in given
    ]
    pairs.sort(key=lambda pair: not any(t.numel() > 1 for t in pair[0].tensors if t.requires_grad))
    chosen = []
    for sample, invariant in pairs:
        if len(chosen) == count:
            break
        with contextlib.suppress(Exception):  # PyTorch itself refuses a few.
            sample.expected, sample.after = in_eager(op, sample, invariant), []
            chosen.append((sample, invariant))
            with DetectsRandomness() as mode:
                call(op, sample, fresh(sample))
            sample.random = mode.drew
            sample.precise = in_eager(op, sample, invariant, widened)
    return chosen


def compiled(op, samples, invariants, backend="hlow"):
    """In one graph, as whatever Dynamo left out would run in eager and prove nothing."""
    function = op.op
    groups = [fresh(sample) for sample in samples]
    calls = [sample.with_tensors(tensors) for sample, tensors in zip(samples, groups, strict=True)]

    def run_all(calls):
        return [function(*args, **kwargs) for args, kwargs in calls]

    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        results = torch.compile(run_all, backend=backend, fullgraph=True, dynamic=False)(calls)
    return gradients(results, groups, invariants)


def on_device(op, samples, invariants):
    def move(tensor):
        stays = op.name == "tensor_split" and not tensor.is_floating_point()  # PyTorch insists.
        return tensor if stays else tensor.to(hlow.device())

    groups = [fresh(sample, move) for sample in samples]
    results = []
    for sample, tensors in zip(samples, groups, strict=True):
        args, kwargs = sample.with_tensors(tensors)
        moved = {"device": hlow.device()} if "device" in kwargs else {}
        results.append(op(*args, **kwargs | moved))
    found = gradients(results, groups, invariants)
    hlow.sync()
    return pytree.tree_map(torch.Tensor.cpu, found)


WAYS = {"compile": compiled, "device": on_device}


def verdicts(case, samples, differentiate):
    before = hlow.metrics()["fallbacks"]
    try:
        found = differentiate()
    except hlow.Error as error:
        with contextlib.suppress(hlow.Error):  # What is still recorded is not the next case's.
            hlow.sync()
        ours = error.code in ("internal", "engine")
        yield "crash" if ours else "refused", f"{error.op}: {reason(error)}"
        return
    except Exception as error:
        yield "refused", f"{type(error).__name__}: {' '.join(str(error).split())}"
        return
    if ran := [op for op, n in hlow.metrics()["fallbacks"].items() if n != before.get(op)]:
        yield "fallback", " ".join(ran)
    for sample, actual in zip(samples, found, strict=True):
        try:
            yield judge_sample(case, sample, actual, []), str(sample)
        except AssertionError as error:
            yield "wrong", f"{sample}: {' '.join(str(error).split())}"


def worst(case, samples, differentiate):
    return max(verdicts(case, samples, differentiate), key=lambda v: GRADIENT_VERDICTS.index(v[0]))


def judge_gradients(name, dtype, way, count):
    """The worst verdict of `count` samples, and what was said of the first that got it."""
    op = OPS[name]
    # A gradient sums terms of both signs, where two orders of summation are equally good.
    case = Case(f"the gradient of {name}", dtype, tolerances(op), slack=4)
    # Random OpInfos reseed the generator, which Dynamo cannot trace.
    unseeded = mock.patch.object(common_methods_invocations, "wrapper_set_seed", without_seed)
    with warnings.catch_warnings(action="ignore"), unseeded:
        chosen = chosen_samples(op, dtype, count) if is_differentiable(op, dtype) else []
        if not chosen:
            return "absent", ""
        samples, invariants = zip(*chosen, strict=True)
        verdict = worst(case, samples, lambda: WAYS[way](op, samples, invariants))
        if way == "compile" and verdict[0] in ("refused", "wrong"):
            control = worst(case, samples, lambda: compiled(op, samples, invariants, "aot_eager"))
            if control[0] in ("refused", "wrong"):
                return "untraceable", control[1]
    return verdict


def without_seed(op, *args, **kwargs):
    return op(*args, **kwargs)
