"""Runs a function in eager PyTorch and, from a saved archive, in hlow."""

import copy
import ctypes
import re
import tempfile
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree as pytree

import hlow
from consumer import assert_plain, run_text, to_numpy, to_torch
from hlow import _engine
from hlow.check._samples import randn as randn

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEXES = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOATS, *COMPLEXES]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


# Operators that compute in 64 bits though none of their tensors has as many, which
# docs/export.md lists.
NEEDS_FLOAT64 = "logspace|hash_tensor|moving_avg"
NEEDS_INT64 = "rand(int|om)|histogram|mode|polynomial|lu_|ldl_|linalg_eig\\.|trapezoid"


def needless_types(exported):
    """Those of f64 and i64 that the program's text can do without."""
    modules = [each for each in exported.graph_module.modules() if hasattr(each, "graph")]
    nodes = [node for module in modules for node in module.graph.nodes]
    leaves = pytree.tree_leaves([(node.meta.get("val"), node.args, node.kwargs) for node in nodes])
    kinds = {x.dtype if torch.is_tensor(x) else type(x) for x in leaves}
    names = " ".join(str(node.target) for node in nodes)
    doubles = kinds & {torch.float64, torch.complex128, torch.SymFloat}
    maxima = [each.upper for each in exported.range_constraints.values()]
    if doubles or re.search(NEEDS_FLOAT64, names) or (maxima and "upsample" in names):
        return []
    longs = kinds & {torch.int64, torch.uint64, torch.SymInt}
    large = any(type(x) is int and 2**31 <= abs(x) < 2**63 - 1 for x in leaves)
    large |= not all(each < 2**31 for each in maxima)
    return ["f64"] if longs or large or re.search(NEEDS_INT64, names) else ["f64", "i64"]


def assert_text_is_plain(program, exported):
    """Some programs have no text, or none for sizes that vary, and say so."""
    for shapes in "dynamic", "sample":
        try:
            return assert_plain(program.stablehlo(shapes=shapes), needless_types(exported))
        except hlow.Error as error:
            if error.code != "unsupported":
                raise


def load_saved(exported, **options):
    """Goes through an archive, so that no Python decomposition can help, and checks the text."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "program.pt2"
        torch.export.save(exported, path)
        program = hlow.load(path, **options)
    assert_text_is_plain(program, exported)
    return program


def lowered(function, *args, dynamic_shapes=None, core=False, shapes="auto", **kwargs):
    """The function or module as an hlow.Program. With `core`, as Core ATen."""
    module = function if isinstance(function, torch.nn.Module) else Function(function)
    if dynamic_shapes and module is not function:
        dynamic_shapes = {"args": tuple(dynamic_shapes)}
    module, args, kwargs = copy.deepcopy((module, args, kwargs))
    exported = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    return load_saved(exported.run_decompositions() if core else exported, shapes=shapes)


def on_accelerator():
    """Whether HLOW_PLUGIN names one, or the stand-in for one."""
    return _engine.facts(_engine.engine(None)).is_accelerator


def compilations():
    """How many executables this process has needed so far."""
    return hlow.metrics()["compiles"] + hlow.metrics()["cache_hits"]


def resident_megabytes():
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1024


def assert_same(actual, expected, **tolerances):
    """Compares structure, shapes, dtypes and values, with NaN equal to NaN."""
    actual, expected = (pytree.tree_leaves(tree) for tree in (actual, expected))
    assert [type(x) for x in actual if not torch.is_tensor(x)] == [
        type(x) for x in expected if not torch.is_tensor(x)
    ]
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


def assert_as_accurate(actual, eager, exact):
    """Each tensor has eager's dtype, and is about as near to the float64 result as eager's is.

    The largest of a few rounding errors varies by chance, hence the factor and the last place.
    """
    for ours, theirs, truth in zip(*map(pytree.tree_leaves, (actual, eager, exact)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        error, allowed = ((each.cpu().double() - truth).abs().max() for each in (ours, theirs))
        last_place = torch.finfo(ours.dtype).eps if ours.is_floating_point() else 0
        assert error <= 3 * allowed + 2 * last_place * truth.abs().max().clamp(min=1)


def assert_call_matches(program, function, args, kwargs=None, **tolerances):
    """Compares one call's results, and the inputs and buffers after it."""
    ours, theirs = (copy.deepcopy((args, kwargs or {})) for _ in range(2))
    with torch.no_grad():
        expected = function(*theirs[0], **theirs[1])
    assert_same(program(*ours[0], **ours[1]), expected, **tolerances)
    assert_same(
        *([x for x in pytree.tree_leaves(t) if torch.is_tensor(x)] for t in (ours, theirs)),
        **tolerances,
    )
    if isinstance(function, torch.nn.Module):
        state = program.state_dict()
        for name, buffer in function.named_buffers():
            assert_same(state[name], buffer, **tolerances)


def matches_eager(function, *args, rtol=None, atol=None, core=False, **kwargs):
    """Exports, saves, lowers and runs, and compares with eager at PyTorch's default tolerances.

    Tensors among the arguments become the program's inputs, and the rest is fixed. A compilation
    costs about 0.1 s, so let one function return many results.
    """
    leaves, tree = pytree.tree_flatten((args, kwargs))
    tensors = tuple(leaf for leaf in leaves if torch.is_tensor(leaf))

    def on_tensors(*tensors):
        rest = iter(tensors)
        args, kwargs = tree.unflatten([next(rest) if torch.is_tensor(x) else x for x in leaves])
        return function(*args, **kwargs)

    if isinstance(function, torch.nn.Module):
        program = lowered(function, *args, core=core, **kwargs)
        assert_call_matches(program, function, args, kwargs, rtol=rtol, atol=atol)
    else:
        program = lowered(on_tensors, *tensors, core=core)
        assert_call_matches(program, on_tensors, tensors, rtol=rtol, atol=atol)


def runs_and_exports_like_eager(function, *tensors, **tolerances):
    """For an operator whose text is not what hlow runs on a CPU: jaxlib runs that text too."""
    program, expected = lowered(function, *tensors), function(*tensors)
    assert_same(program(*tensors), expected, **tolerances)
    from_text = run_text(program.stablehlo(), *map(to_numpy, tensors))
    assert_same(list(map(to_torch, from_text)), expected, **tolerances)


def fails_like_eager(function, *args, match):
    """PyTorch raises on these tensors, and so must hlow, with a message that matches."""
    with pytest.raises((RuntimeError, IndexError, ValueError, ZeroDivisionError)):
        function(*copy.deepcopy(args))
    with pytest.raises(hlow.Error, match=match):
        lowered(function, *args)(*args)


def unexportable_matches_eager(op, *args, **kwargs):
    """For an overload that torch.export cannot trace, as it reads its inputs' data.

    A stand-in is exported, and its node is then made to call the overload.
    """
    expected = op(*args, **kwargs)
    tensors = tuple(filter(torch.is_tensor, pytree.tree_leaves((args, kwargs))))
    stand_in = Function(lambda *_: torch.zeros(expected.shape, dtype=expected.dtype))
    exported = torch.export.export(stand_in, tensors)
    inputs = iter(exported.graph.find_nodes(op="placeholder"))
    (node,) = exported.graph.find_nodes(op="call_function", target=torch.ops.aten.zeros.default)
    node.target = op
    node.args, node.kwargs = pytree.tree_map_only(
        torch.Tensor, lambda _: next(inputs), (args, kwargs)
    )
    assert_same(load_saved(exported)(*tensors), expected)
