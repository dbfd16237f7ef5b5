"""Every Core ATen overload against eager, in every dtype."""

import contextlib
import copy
import functools

import pytest
import torch
from torch.utils import _pytree as pytree

import hlow
from core_aten import QUERIES, SAMPLES, UNSPECIFIED, maker
from harness import DTYPES, Function, assert_same, load_saved, lowered, randn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def overload(name):
    return functools.reduce(getattr, name.split("."), torch.ops)


class Call:
    def __init__(self, name, dtype):
        self.name, self.arguments = name, SAMPLES[name](maker(dtype))
        self.tensors = [x for x in pytree.tree_leaves(self.arguments) if torch.is_tensor(x)]
        self.expected = None
        with contextlib.suppress(RuntimeError, TypeError):
            self.expected = self(copy.deepcopy(self.tensors))

    def __call__(self, tensors):
        rest = iter(tensors)
        *args, last = pytree.tree_map_only(torch.Tensor, lambda _: next(rest), self.arguments)
        args, kwargs = (args, last) if isinstance(last, dict) else ([*args, last], {})
        if self.name == "aten.resize_.default":  # hlow does not reshape a caller's tensor.
            args[0] = args[0].clone()
        result = overload(self.name)(*args, **kwargs)
        # The rest is scratch space, whose contents differ between PyTorch's own paths.
        return result[0] if self.name == "aten._embedding_bag.default" else result


def test_every_core_overload_has_a_sample():
    names = (name.replace("::", ".") for name in torch._C._dispatch_get_all_op_names())
    names = (name if name.count(".") == 2 else f"{name}.default" for name in names)
    core = {n for n in names if n.startswith("aten.") and torch.Tag.core in overload(n).tags}
    assert core == {*SAMPLES, *QUERIES}


def in_float32(call):
    """What the call gives if 16-bit floats are rounded once, at the end."""
    tensors = [t.float() if t.is_floating_point() else t.clone() for t in call.tensors]
    return pytree.tree_map(
        lambda x, like: x.to(like.dtype) if torch.is_tensor(x) else x, call(tensors), call.expected
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_matches_eager(dtype):
    calls = [call for name in SAMPLES if (call := Call(name, dtype)).expected is not None]
    inputs = [call.tensors for call in calls]
    program = lowered(lambda *all: [call(t) for call, t in zip(calls, all, strict=True)], *inputs)
    wrong = {}
    for call, actual in zip(calls, program(*copy.deepcopy(inputs)), strict=True):
        if call.name in UNSPECIFIED:
            actual, call.expected = torch.zeros_like(actual), torch.zeros_like(call.expected)
        try:
            assert_same(actual, call.expected)
        except AssertionError as error:
            wrong[call.name] = " ".join(str(error).split())
            # Some of eager's 16-bit kernels round each partial sum, which puts them several units
            # in the last place from the answer that they give in float32.
            if dtype in (torch.float16, torch.bfloat16):
                with contextlib.suppress(AssertionError):
                    assert_same(actual, in_float32(call))
                    del wrong[call.name]
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
    assert len(calls) > 100


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.complex64], ids=str)
def test_refuses_what_eager_refuses(dtype):
    accepted = []
    for call in (Call(name, dtype) for name in SAMPLES):
        if call.expected is not None:
            continue
        try:
            exported = torch.export.export(Function(call), (call.tensors,))
        except Exception:  # Export refuses most of them itself.
            continue
        with contextlib.suppress(hlow.Error):
            load_saved(exported)
            accepted.append(call.name)
    assert not accepted


@pytest.mark.parametrize("name", QUERIES)
def test_queries(name):
    def view(x):
        return x.t()[1:]

    x = randn(3, 4)
    exported = torch.export.export(Function(lambda x: view(x) * 1), (x,))
    (product,) = exported.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor)
    answer = overload(name)(view(x), *QUERIES[name])
    with exported.graph.inserting_before(product):
        query = exported.graph.call_function(overload(name), (product.args[0], *QUERIES[name]))
    query.meta["val"] = answer
    product.args = product.args[0], query
    assert_same(hlow.load(exported)(x), view(x) * answer)
