"""Reading and writing by index and by mask, and embeddings."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import DTYPES, fails_like_eager, lowered, matches_eager, randn

aten = torch.ops.aten
T = torch.tensor
pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


def test_every_dtype():
    def writes(x, i):
        spread = i[:, None].expand(4, 2)
        return torch.stack([
            x[i],
            x.index_put((i,), x, accumulate=True),
            x.scatter_reduce(0, spread, x, "prod", include_self=False),
            x.masked_scatter(spread > 1, x),
        ])  # fmt: skip

    xs = [randn(4, 2, dtype=dtype) for dtype in DTYPES]
    matches_eager(lambda i, *xs: [writes(x, i) for x in xs], T([3, 1, 3, 0]), *xs)


def test_index_put_lays_values_out_as_indexing_does():
    def writes(x, i, j, v):
        return (
            aten.index_put(x, [None, i, None, j], v),
            aten.index_put(x, [None, i, j], v[:, :, :1]),
            aten.index_put(x, [i[:, None] - 1, None, j % 2], v[0, 0, 0], True),
            aten.index_put(x, [None, i[:0]], v[0, 0, 0]),
            x.index_put((T([True, False]), i), v[0, :, :1]),
        )

    matches_eager(writes, randn(2, 3, 2, 4), T([2, 0]), T([1, -2]), randn(2, 2, 2))


def test_writing_through_a_mask_needs_no_size_from_data():
    def writes(x, mask, v):
        return (
            x.index_put((mask,), v[0]),
            x.index_put((mask,), v[:, None], accumulate=True),
            aten.index_put(x, [None, mask[0]], v[:2, None, None]),
            x.index_put((mask,), T(2, dtype=torch.int8)),
            x.masked_scatter(mask[..., None], x),
        )

    args = randn(2, 3, 4), T([[False, True, False], [True, False, True]]), randn(3)
    matches_eager(writes, *args)
    assert "stablehlo.select" in lowered(writes, *args).stablehlo()


@pytest.mark.parametrize("core", [False, True])
def test_writing_what_a_mask_picked(core):
    def writes(x):
        y = x.clone()
        y[x > 0] = x[x > 0] * 2
        y[x < 0] += 1
        return y

    matches_eager(writes, randn(3, 4), core=core)


def test_reductions():
    def reductions(x, i, v):
        return [
            (
                x.scatter_reduce(1, i.expand(2, 5), v, how, include_self=own),
                x.index_reduce(1, i, v, how.replace("sum", "prod"), include_self=own),
            )
            for how in ("sum", "mean", "amax", "amin")
            for own in (False, True)
        ]

    x, i = T([[nan, -50, 7, inf], [1, 2, 3, 4]]), T([0, 3, 0, 1, 3])
    v = T([[-2, 4, -6, nan, 5], [-inf, -3, -inf, 1, -4]])
    matches_eager(reductions, x, i, v)
    matches_eager(reductions, randn(2, 4, dtype=torch.int8), i, randn(2, 5, dtype=torch.int8))


def test_small_empty_and_zero_dimensional_indices():
    def writes(x, i, scalar, zero):
        return (
            x.scatter(1, i, x * 2),
            x.scatter(0, i[:1] % 3, 2.5, reduce="multiply"),
            x.scatter_add(1, i[:0], x),
            x.index_fill(1, zero - 1, scalar),
            x.put(-i - 1, x[:2, :2], accumulate=True),
            x.take(-i),
            x.take_along_dim(i[:1] - 2, 1),
            x[i[:1, :1] + 9, i[0, :0]],
            scalar.scatter_add(0, zero, scalar),
            scalar.index_add(0, zero, scalar, alpha=3),
            scalar.index_copy(0, zero, -scalar),
            aten.gather_backward(x[:2, :2], x, 1, i, False),
            aten.index_select_backward(x[:, :2], [3, 5], 1, i[0]),
            aten._unsafe_masked_index(x, i[0] < 3, [None, i[0] * 2], -1),
            aten._unsafe_masked_index_put_accumulate(x, i[0] < 3, [None, i[0] * 2], x[:, :2]),
        )

    matches_eager(writes, randn(3, 5), T([[4, 0], [1, 3]]), randn(), T(0))


def test_finding_elements():
    def found(x):
        return (
            x.nonzero(),
            torch.where(x),
            x[0, 1].nonzero(),
            x.masked_select(x[0] != 0),
            x[x > inf],
            [x.nonzero_static(size=n, fill_value=-7) for n in (0, 2, 5)],
            aten.masked_scatter_backward(x, x > 0, [2, 2]),
        )

    matches_eager(found, T([[0, nan, -0.0], [2, 0, -inf]]))


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x, i: x.index_put((i + 1,), x[0]), "index 3 is out of range"),
        (lambda x, i: x.index_add(0, -i, x[:2]), "index -2 is out of range"),
        (lambda x, i: x.scatter(0, -i, 1.0), "index -2 is out of range"),
        (lambda x, i: x.index_put((x < 9,), x[:2]), "3 places for 2 values"),
        (lambda x, i: x.masked_scatter(x < 9, x[:2]), "fewer elements"),
        (lambda x, i: F.embedding_bag(i, x[:, None], i.flip(0)), "ascend from 0"),
    ],
)
def test_bad_values(function, match):
    fails_like_eager(function, randn(3), T([0, 2]), match=match)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_embedding_bag(dtype):
    def bags(table, i, offsets, weights):
        return (
            [
                F.embedding_bag(i, table, offsets, mode=mode, **options)
                for mode in ("sum", "mean", "max")
                for options in ({"padding_idx": -2}, {"include_last_offset": True})
            ],
            F.embedding_bag(i, table, offsets, mode="sum", per_sample_weights=weights),
            aten._embedding_bag(table, i, offsets, False, 2),
        )

    table = randn(5, 3, dtype=dtype)
    table[1, 0] = nan
    matches_eager(bags, table, T([1, 4, 3, 0, 1, 3]), T([0, 2, 2, 5]), randn(6, dtype=dtype))


def test_embedding_gradients_and_renorm():
    def gradients(table, i, offsets, grad):
        def of_bags(mode):
            _, *saved = aten._embedding_bag(table, i, offsets, False, mode, False, None, False, 3)
            return aten._embedding_bag_backward(
                grad[:3], i, offsets, *saved, 5, False, mode, False, None, 3
            )

        return (
            [aten.embedding_dense_backward(grad, i, 5, 4, scale) for scale in (False, True)],
            [of_bags(mode) for mode in range(3)],
            aten._embedding_bag_per_sample_weights_backward(grad[:3], table, i, offsets, i[:0], 0),
            F.embedding(i, table, max_norm=1.5, norm_type=1),
            F.one_hot(i, 6),
        )

    matches_eager(gradients, randn(5, 3), T([1, 4, 3, 0, 1, 3]), T([0, 2, 2]), randn(6, 3))
