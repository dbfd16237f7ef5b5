"""Runs a function in eager PyTorch and through torch.compile, with its gradients."""

import copy

import pytest
import torch
from torch.utils import _pytree as pytree

import hlow
from harness import assert_same, randn


@pytest.fixture(autouse=True)
def strictly(monkeypatch):
    """Importing it makes a fallback an error, and starts each test with nothing traced."""
    monkeypatch.setenv("HLOW_STRICT", "1")
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **settings):
    return torch.compile(function, backend="hlow", **settings)


def executions():
    return hlow.metrics()["executions"]


def outcome(run, owner, args):
    """The results, the arguments and buffers afterwards, and the gradients."""
    results = pytree.tree_leaves(run(*args))
    is_module = isinstance(owner, torch.nn.Module)
    tensors = [*filter(torch.is_tensor, pytree.tree_leaves(args))]
    tensors += [*owner.parameters(), *owner.buffers()] if is_module else []
    outputs = [y for y in results if torch.is_tensor(y) and y.requires_grad]
    weights = [randn(*y.shape, dtype=y.dtype) for y in outputs]
    inputs = [x for x in tensors if x.requires_grad]
    grads = torch.autograd.grad(outputs, inputs, weights, materialize_grads=True) if outputs else []
    return results, tensors, grads


def matches_when_compiled(function, *args, run=None, rtol=None, atol=None, **settings):
    """Gives the results' leaves. `run` is the function if it is already compiled."""
    reference, copies = copy.deepcopy((function, args))
    expected = outcome(reference, reference, copies)
    actual = outcome(run or compiled(function, **settings), function, args)
    assert_same(actual, expected, rtol=rtol, atol=atol)
    return actual[0]
