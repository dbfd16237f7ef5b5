"""Runs PyTorch's samples of one operator, module or optimizer on the device, and compares."""

import copy
import functools
import random
import warnings

import torch
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils import _pytree as pytree

import hlow
from opinfo import expectations
from opinfo.export import OPS, DetectsRandomness, call, eager_samples, tolerances, widened
from opinfo.gradients import loss_of, worst
from opinfo.judge import Case, Sample

MODULES = {each.name: each for each in module_db}
OPTIMIZERS = {each.optim_cls.__name__: each for each in optim_db}


def chosen(name, samples, count):
    return random.Random(name).sample(samples, min(count, len(samples)))


def to_host(tree):
    def fetch(x):
        if isinstance(x, torch.SymInt):
            return int(x)
        return x.detach().cpu() if torch.is_tensor(x) else x

    return pytree.tree_map(fetch, tree)


def draws(run):
    with DetectsRandomness() as mode:
        run()
    return mode.drew


# ---- op_db

# As on a GPU, PyTorch insists that their integer tensors are on the CPU.
KEEP_INTEGERS = ("tensor_split",)


def operator_results(op, samples):
    """All samples are recorded before any is read, so that they share a program."""

    def move(tensor):
        if op.name in KEEP_INTEGERS and not tensor.is_floating_point():
            return tensor
        if not op.name.startswith("as_strided"):
            return tensor.to(hlow.device())
        storage = tensor.untyped_storage().to(device=hlow.device())  # They reach all of it.
        empty = torch.empty(0, dtype=tensor.dtype, device=hlow.device())
        return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    results = []
    for sample in samples:
        args, kwargs = sample.with_tensors(list(map(move, sample.tensors)))
        moved = {"device": hlow.device()} if kwargs.get("device") else {}
        results.append(pytree.tree_leaves(op(*args, **kwargs | moved)))
    return to_host(results)


def judge_operator(name, dtype, count):
    op = OPS[name]
    samples = chosen(name, eager_samples(op, dtype), count)
    for sample in samples:
        sample.after = []
        sample.random = draws(functools.partial(call, op, sample, copy.deepcopy(sample.tensors)))
    case = Case(name, dtype, tolerances(op), slack=expectations.SLACK.get((name, dtype), 1))
    return case, samples, lambda: operator_results(op, samples)


# ---- module_db


def module_results(module, given, move):
    """Its outputs, the gradients of its inputs and parameters, and its buffers."""
    module = copy.deepcopy(module)._apply(move)
    args, kwargs = pytree.tree_map_only(
        torch.Tensor,
        lambda x: move(x.detach()).requires_grad_(x.requires_grad),
        (given.args, given.kwargs),
    )
    outputs = module(*args, **kwargs)
    tensors = [*filter(torch.is_tensor, pytree.tree_leaves((args, kwargs))), *module.parameters()]
    loss, wanted = loss_of(outputs, lambda x: x), [each for each in tensors if each.requires_grad]
    gradients = (
        torch.autograd.grad(loss, wanted, materialize_grads=True) if torch.is_tensor(loss) else ()
    )
    return pytree.tree_leaves((outputs, gradients, [*module.buffers()]))


def judge_module(name, dtype, count):
    info, samples, runs = MODULES[name], [], []
    for training in (True, False)[: 1 + info.train_and_eval_differ]:
        inputs = info.module_inputs_func(
            info, device="cpu", dtype=dtype, requires_grad=True, training=training
        )
        for each in chosen(name, [each for each in inputs if each.forward_input], count):
            made, given = each.constructor_input, each.forward_input
            module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
            if info.is_lazy:
                module(*given.args, **given.kwargs)
            run = functools.partial(module_results, module, given)
            sample = Sample(
                len(samples), given.args, given.kwargs, to_host(run(torch.clone)), after=[]
            )
            sample.precise, sample.random = (
                to_host(run(widened)),
                draws(functools.partial(run, torch.clone)),
            )
            samples.append(sample)
            runs.append(run)
    # As for an operator's gradient, two orders of summation are equally good.
    case = Case(name, dtype, {}, slack=expectations.SLACK.get((name, dtype), 4))
    return case, samples, lambda: to_host([run(lambda x: x.to(hlow.device())) for run in runs])


# ---- optim_db


def optimizer_results(info, options, dtype, device):
    generator = torch.Generator().manual_seed(0)
    weights, targets = torch.randn(2, 2, 4, 3, generator=generator).to(device, dtype)
    weights = [each.clone().requires_grad_() for each in weights]
    optimizer = info.optim_cls(weights, **copy.deepcopy(options))

    def closure():
        optimizer.zero_grad()
        loss = (torch.stack(weights) - targets).cosh().sum()
        loss.backward()
        for each in weights if info.only_supports_sparse_grads else ():
            rows = torch.tensor([[2, 0, 2]], device=device)
            each.grad = torch.sparse_coo_tensor(rows, each.grad[:3], each.shape)
        return loss

    for _ in range(3):
        optimizer.step(closure)
    return weights


def judge_optimizer(name, dtype, count):
    info = OPTIMIZERS[name]
    kinds = [{}, *({each: True} for each in info.supported_impls if each != "differentiable")]
    every = [each.kwargs | kind for each in info.optim_inputs_func(device="cpu") for kind in kinds]
    samples = []
    for index, options in enumerate(chosen(name, every, count)):
        expected, precise = (
            to_host(optimizer_results(info, options, each, "cpu"))
            for each in (dtype, torch.float64)
        )
        samples.append(Sample(index, (), options, expected, precise, []))

    def on_device():
        return to_host(
            [optimizer_results(info, each.kwargs, dtype, hlow.device()) for each in samples]
        )

    return Case(name, dtype, {}, slack=4), samples, on_device


# ---- Any of them

DATABASES = {
    "operators": (OPS, judge_operator),
    "modules": (MODULES, judge_module),
    "optimizers": (OPTIMIZERS, judge_optimizer),
}


def judge_on_device(database, name, dtype, count):
    """The worst verdict of `count` samples, and what was said of the first that got it."""
    hlow.device()
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        case, samples, run = DATABASES[database][1](name, dtype, count)
        return worst(case, samples, run) if samples else ("absent", "")
