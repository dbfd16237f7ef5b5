"""Sizes that vary with the inputs: specialised, bounded, in buckets, and as dynamic text."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import hlow
from consumer import run_text, verifies
from harness import (
    Function,
    assert_call_matches,
    assert_same,
    compilations,
    load_saved,
    lowered,
    randn,
)

N, M = Dim("n", min=3, max=9), Dim("m", min=3, max=12)
SIZES = [(4, 5), (9, 12), (7, 11), (8, 5)]
KERNEL = randn(3, 1, 3, 3, seed=5)


def reductions(x):
    return x.sum(0), x.mean(), x.amax(1), x.argmin(1), x.prod(0), x.var(1), (x > 9).any(1)


def scans_and_sorts(x):
    return x.cumsum(1), *x.cummax(0), *x.sort(1), *x.topk(2, dim=0), x.logsumexp(1)


def norms(x):
    return x.softmax(1), x.log_softmax(0), F.layer_norm(x, x.shape[1:]), F.normalize(x)


def moves(x):
    return (
        torch.cat([x, x[:2] + 1, -x]),
        x.flip(0, 1),
        x.t().reshape(-1),
        x.reshape(x.shape[1], x.shape[0]),
        x[1:, -2:],
        x[-1],
        x[::2],
        x.repeat(2, 1),
        F.pad(x, (1, 2, 0, 1), value=7.0),
        x.roll(1, 1),
        x.tril(),
    )


def images(x):
    image = x[None, None]
    return (
        F.conv2d(image, KERNEL, padding=1, stride=2),
        F.conv_transpose2d(image, KERNEL.transpose(0, 1), stride=2),
        F.max_pool2d(image, 3, 2, 1),
        F.avg_pool2d(image, 3, 2, ceil_mode=True),
        F.avg_pool2d(image, 3, 1, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(image, (2, 1)),
    )


def products(x):
    heads = x[None, None, :, :3]
    return x @ x.t(), x.t() @ x[:, 0], F.scaled_dot_product_attention(heads, heads, heads + 1)


def indexing(x):
    rows = torch.tensor([-1, 0, -2])
    y = x.clone()
    y[rows] = x[:3] * 2
    y[:, -1] += 1
    own = x.argmax(1, keepdim=True)
    return x[rows], y, x.gather(1, own), x.scatter(1, own, 0.0)


PROGRAMS = [reductions, scans_and_sorts, norms, moves, images, products, indexing]


def export(function, *dims, example=None):
    example = randn(5, 6) if example is None else example
    shapes = {"args": (dict(enumerate(dims)),)}
    return torch.export.export(
        Function(function),
        (example,),
        dynamic_shapes=shapes,
        prefer_deferred_runtime_asserts_over_guards=True,
    )


@pytest.mark.parametrize("function", PROGRAMS)
def test_each_treatment_matches_eager(function):
    exported = export(function, N, M)
    specialised = load_saved(exported, shapes="specialised")
    bounded = load_saved(exported, shapes="bounded")
    assert_call_matches(specialised, function, (randn(8, 5),))
    assert_call_matches(bounded, function, (randn(5, 6),))
    before = compilations()
    for n, m in SIZES:
        assert_call_matches(bounded, function, (randn(n, m, seed=n),))
    assert compilations() == before


@pytest.mark.parametrize("function", [reductions, norms, moves, images, products, indexing])
def test_dynamic_text(function):
    text = load_saved(export(function, N, M)).stablehlo(weights="inline")
    assert "tensor<?x?xf32>" in text
    x = randn(8, 5)
    assert_same([torch.from_numpy(y) for y in run_text(text, x)], function(x))


@pytest.mark.parametrize("padding", [0, np.nan])
def test_bounded_text_takes_and_gives_true_sizes(padding):
    def function(x):
        return x.cumsum(0).flip(1), x.mean()

    text = load_saved(export(function, N, M)).stablehlo(weights="inline", shapes="bounded")
    x, padded = randn(4, 7), np.full((9, 12), padding, np.float32)
    padded[:4, :7] = x
    sums, mean, sizes = run_text(text, padded, np.int32(4), np.int32(7))
    assert sizes.tolist() == [4, 7]
    assert_same([torch.from_numpy(sums[:4, :7]), torch.from_numpy(mean)], function(x))


@pytest.mark.parametrize(("buckets", "count"), [("powers_of_two", 3), ([6], 2)])
def test_buckets(buckets, count):
    def function(x):
        return x.softmax(0)

    program = load_saved(export(function, N), buckets=buckets)
    before = compilations()
    for n in range(3, 10):
        assert_call_matches(program, function, (randn(n, 6),))
    assert compilations() - before == count


def test_chunks_of_a_varying_size():
    def function(x):
        return x.chunk(2)

    program = load_saved(export(function, Dim.AUTO, example=randn(6, 2)), buckets=[12])
    assert_call_matches(program, function, (randn(10, 2),))


def test_bounds_are_tight():
    def function(x):
        return F.max_pool2d(F.conv2d(x[None], KERNEL, stride=2, padding=1), 3, 2, 1)

    exported = export(function, Dim("n", min=9, max=224), example=randn(20, 16))
    assert "-> (tensor<3x56x4xf32> " in load_saved(exported).stablehlo(shapes="bounded")


def test_bounded_needs_a_maximum():
    with pytest.raises(hlow.Error, match="maximum for dimension 1 of input 'args_0'"):
        load_saved(export(torch.sin, N, Dim.AUTO), shapes="bounded")


@pytest.mark.parametrize("shapes", ["specialised", "bounded"])
def test_refuses_sizes_where_pytorch_does(shapes):
    class Picky(torch.nn.Module):
        def forward(self, x, pair, n):
            assert x.shape[0] % 2 == 1 and n != 5
            return x.sum() + pair["twice"].sum() * n

    size = Dim("size", min=2, max=8)
    dynamic = ({0: size}, {"twice": {0: 2 * size}}, Dim.AUTO)
    exported = torch.export.export(
        Picky(),
        (randn(3), {"twice": randn(6)}, 4),
        dynamic_shapes=dynamic,
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    program, module, refused = load_saved(exported, shapes=shapes), exported.module(), 0
    for rows, twice, n in [
        (1, 2, 3),
        (5, 10, 2),
        (7, 14, 9),
        (9, 18, 4),
        (4, 8, 4),
        (3, 7, 4),
        (3, 6, 5),
    ]:
        args = randn(rows), {"twice": randn(twice)}, n
        try:
            expected = module(*args)
        except (AssertionError, RuntimeError):
            refused += 1
            with pytest.raises(hlow.Error):
                program(*args)
        else:
            assert_same(program(*args), expected)
    assert refused == 5


def test_guards_are_kept():
    def function(x):
        return x + 1 if x.shape[0] % 3 == 2 and x.shape[1] * 2 > x.shape[0] else x - 1

    program = lowered(function, randn(5, 6), dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}])
    assert_call_matches(program, function, (randn(8, 5),))
    for shape in [(6, 6), (8, 4)]:
        with pytest.raises(hlow.Error, match="break a condition of the export"):
            program(randn(*shape))


def test_bounded_writes_to_an_input():
    def function(x):
        x[-1] *= 2
        return x.sum()

    assert_call_matches(
        load_saved(export(function, N, M), shapes="bounded"), function, (randn(4, 7),)
    )


# ---- Sizes that depend on data


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("varies", [True, False])
def test_topk_with_a_run_time_k(largest, varies):
    def function(x, t):
        values, indices = torch.topk(x, torch.nonzero(t).shape[0], dim=0, largest=largest)
        return values, indices, indices.float()

    dynamic = [{0: Dim("n", max=8)}, None] if varies else None
    program = lowered(
        function,
        randn(6, 2),
        torch.ones(7),
        dynamic_shapes=dynamic,
        shapes="bounded" if varies else "specialised",
    )
    before = compilations()
    for n in [4, 6, 8] if varies else [6]:
        for k in range(8):
            args = randn(n, 2, seed=k), (torch.arange(7) < k).float().flip(0)
            if k <= n:
                assert_call_matches(program, function, args)
            else:
                with pytest.raises(hlow.Error):
                    program(*args)
    assert compilations() == before + 1


def test_data_dependent_sizes_compile_once():
    def function(x):
        kept = x[x > 0]
        return kept, kept.sum(), kept.softmax(0), x.nonzero(), torch.cat([kept, kept * 2]).flip(0)

    program = lowered(function, randn(3, 4))
    before = compilations()
    for x in [randn(3, 4), randn(3, 4, seed=1).relu(), torch.zeros(3, 4), torch.ones(3, 4)]:
        assert_call_matches(program, function, (x,))
    assert compilations() == before + 1


def test_sizes_without_a_bound_are_read():
    def function(counts):
        repeated = torch.arange(3).repeat_interleave(counts)
        return repeated, repeated.bincount(), repeated.unique(), torch.ones(counts[0].item())

    program = lowered(function, torch.tensor([2, 0, 3]))
    for counts in [[2, 0, 3], [1, 70, 1], [0, 1, 0]]:
        assert_call_matches(program, function, (torch.tensor(counts),))


def test_checks_before_a_read_still_count():
    program = lowered(torch.repeat_interleave, randn(2), torch.tensor([1, 2]))
    assert_call_matches(program, torch.repeat_interleave, (randn(2), torch.tensor([3, 0])))
    with pytest.raises(hlow.Error, match="cannot be repeated -1 times"):
        program(randn(2), torch.tensor([3, -1]))


def test_squeeze_follows_the_run_time_size():
    def function(x):
        return x.nonzero().squeeze() + 1

    program = lowered(function, torch.ones(3))
    for x in [torch.ones(3), torch.tensor([0.0, 2.0, 0.0])]:
        assert_call_matches(program, function, (x,))


def test_a_count_that_does_not_fit_is_an_error():
    def function(x, values):
        return x.index_put((x > 0,), values)

    values = randn(2)
    program = lowered(function, torch.tensor([1.0, 0.0, 2.0]), values)
    assert_call_matches(program, function, (torch.tensor([0.0, 3.0, 2.0]), values))
    with pytest.raises(hlow.Error):
        program(torch.ones(3), values)


def test_text_gives_data_dependent_sizes_as_results():
    x = torch.tensor([3.0, -1.0, 2.0, -5.0])
    kept, sizes = run_text(lowered(lambda x: x[x > 0], x).stablehlo(weights="inline"), x)
    assert sizes.tolist() == [2]
    assert kept[:2].tolist() == [3, 2]


def test_dynamic_text_with_data_dependent_sizes():
    text = load_saved(export(lambda x: x[x > 0], N, M)).stablehlo()
    assert '{jax.result_info = "index"}, tensor<1xi64> {jax.result_info = "index.size()"}' in text
    assert "-> (tensor<?xf32> " in text
    assert verifies(text)
