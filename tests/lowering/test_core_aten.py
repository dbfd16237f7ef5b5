"""Every Core ATen overload against eager, in every dtype."""

import contextlib
import copy

import pytest
import torch
from torch.utils import _pytree as pytree

import hlow
from harness import DTYPES, Function, assert_same, load_saved, lowered
from hlow.check._operators import Sample, overload, overload_names, valid_samples
from hlow.check._samples import QUERIES, SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Only their shapes and dtypes can be compared with eager's.
UNSPECIFIED = {
    "aten.empty.memory_format",
    "aten.empty_strided.default",
    "aten.rand.default",
    "aten.randn.default",
    "aten.randperm.default",
}


class Call:
    def __init__(self, name, dtype):
        self.name, sample = name, Sample(name, dtype)
        self.function, self.arguments = sample.function, (sample.args, sample.kwargs)
        self.tensors = [x for x in pytree.tree_leaves(self.arguments) if torch.is_tensor(x)]
        self.expected = self(copy.deepcopy(self.tensors)) if sample.is_valid() else None

    def __call__(self, tensors):
        rest = iter(tensors)
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(rest), self.arguments)
        return self.function(*args, **kwargs)


def test_every_core_overload_has_a_sample():
    assert {name for name in overload_names() if torch.Tag.core in overload(name).tags} == {
        *SAMPLES
    }


@pytest.mark.parametrize("name", SAMPLES)
def test_seven_stages(name):
    samples = valid_samples(name)
    assert samples
    for sample in samples:
        report = hlow.check(sample.function, *sample.args, **sample.kwargs)
        assert report.ok, f"{sample}\n{report}"
        # A pass without a note is within PyTorch's default tolerance of eager.
        notes = [stage.message for stage in report.stages.values() if stage.message]
        assert not notes or name in UNSPECIFIED, f"{sample}\n{report}"


def in_float32(call):
    """What the call gives if 16-bit floats are rounded once, at the end."""
    tensors = [t.float() if t.is_floating_point() else t.clone() for t in call.tensors]
    return pytree.tree_map(
        lambda x, like: x.to(like.dtype) if torch.is_tensor(x) else x, call(tensors), call.expected
    )


@pytest.mark.parametrize(
    "dtype", [each for each in DTYPES if each not in (torch.float32, torch.int64)], ids=str
)
def test_matches_eager(dtype):
    """The dtypes that the seven stages leave, each as one archive."""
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
    """Export answers these while it traces, so they have to be put into a graph by hand."""

    def view(x):
        return x.t()[1:]

    x, *dims = Sample(name, torch.float32).args
    exported = torch.export.export(Function(lambda x: view(x) * 1), (x,))
    (product,) = exported.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor)
    answer = overload(name)(view(x), *dims)
    with exported.graph.inserting_before(product):
        query = exported.graph.call_function(overload(name), (product.args[0], *dims))
    query.meta["val"] = answer
    product.args = product.args[0], query
    assert_same(hlow.load(exported)(x), view(x) * answer)
