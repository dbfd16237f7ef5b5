"""Joining, shuffling, padding, and triangles."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import DTYPES, fails_like_eager, matches_eager, randn

aten = torch.ops.aten


def test_every_dtype():
    def moves(x):
        return (
            torch.cat([x.flip(0), x.roll(1), x.tril(), x.triu(1), F.pad(x, (-1, 1), value=1)]),
            x[0].diag(-1),
            x.diagonal(),
        )

    matches_eager(lambda *xs: [moves(x) for x in xs], *(randn(2, 3, dtype=d) for d in DTYPES))


def test_joins_of_mixed_ranks_and_dtypes():
    def joins(scalar, vector, matrix):
        return (
            torch.hstack([scalar, vector]),
            torch.vstack([vector, matrix]),
            torch.dstack([vector, matrix[:1]]),
            torch.column_stack([vector, matrix.t()]),
            torch.block_diag(vector, matrix, matrix[:0]),
            torch.cartesian_prod(vector, vector[:2], vector[:1]),
            [torch.combinations(vector, r, again) for r in (0, 2, 4) for again in (False, True)],
            torch._chunk_cat([matrix, matrix[:, :2]], 1, 2),
            torch.nn.utils.rnn.pad_sequence([matrix, matrix[:1]], False, 7, "left"),
        )

    matches_eager(joins, randn(dtype=torch.float64), randn(3), randn(2, 3, dtype=torch.int32))


def test_repeat_interleave():
    def repeats(x, counts):
        return (
            x.repeat_interleave(2),
            x.repeat_interleave(0, 1),
            x.repeat_interleave(counts, -1),
            x.repeat_interleave(counts[1:2], 0, output_size=6),
            torch.repeat_interleave(counts.int(), output_size=4),
        )

    matches_eager(repeats, randn(2, 4), torch.tensor([0, 3, 1, 0]))
    fails_like_eager(
        lambda n: torch.repeat_interleave(n, output_size=4), torch.tensor([1, 2]), match="up to 3"
    )


def test_shuffles():
    def shuffles(x):
        return (
            x.roll((-7, 9, 1), (1, -1, 1)),
            x[:0].roll(1, 0),
            [x.rot90(k, (3, 1)) for k in (-1, 0, 2, 5)],
            F.pixel_shuffle(x, 2),
            F.pixel_unshuffle(x[0], 2),
            F.channel_shuffle(x, 4),
        )

    matches_eager(shuffles, randn(2, 8, 2, 4))


def test_triangles_do_not_spread_nan():
    def triangles(x):
        return (
            [(x.tril(k), x.triu(k)) for k in (-9, -1, 2)],
            x.diag_embed(-2, 2, 0),
            x.diagflat(1),
            x.t().repeat(3, 1).fill_diagonal_(5, wrap=True),
        )

    matches_eager(triangles, torch.tensor([[nan, inf, 1], [-inf, 2, nan]]))


def test_triangle_indices():
    def indices(x):
        sizes = [(3, 5, k) for k in (-4, -1, 3, 6)] + [(4, 2, 0), (0, 3, 1)]
        return x, [(torch.tril_indices(*s), torch.triu_indices(*s)) for s in sizes]

    matches_eager(indices, randn())


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(mode):
    def pads(x):
        return (
            F.pad(x, (3, 0, 1, 2, 0, 1), mode),
            F.pad(x, (-1, 2, 2, -1), mode),
            F.pad(x[0], (-1, -2), mode),
            F.pad(x[0, :0], (1, 1), mode),
        )

    matches_eager(pads, randn(2, 2, 3, 4))


def test_padding_draws_on_what_it_crops():
    matches_eager(lambda x: [F.pad(x, (-4, 2), m) for m in ("reflect", "replicate")], randn(2, 3))


def test_padding_backward():
    def gradients(grad, x):
        return (
            aten.reflection_pad1d_backward(grad[0, :, :3], x[0], [3, -1]),
            aten.replication_pad1d_backward(grad[0, :, :3], x[0], [-1, 3]),
            aten.reflection_pad2d_backward(grad, x, [1, 1, 2, 0]),
            aten.replication_pad3d_backward(grad, x, [0, 2, 1, 1, -1, 1]),
        )

    matches_eager(gradients, randn(1, 2, 5, 6), randn(1, 2, 3, 4))
