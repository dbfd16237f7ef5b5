"""Views, their scatters and backwards, and splits. Writes through views are in test_aliasing.py."""

import pytest
import torch

from harness import DTYPES, lowered, matches_eager, randn

aten, prims = torch.ops.aten, torch.ops.prims


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_reordering_and_broadcasting():
    def views(x, scalar, empty):
        vector = x[0, 0]
        return (
            [(t.T, t.mT, t.mH, t.ravel(), t.movedim(0, -1)) for t in (x, scalar, empty)],
            x.movedim((2, 0), (0, 1)),
            x[0].H,
            torch.atleast_2d(scalar, vector),
            torch.atleast_3d(scalar, vector, x[0]),
            torch.broadcast_tensors(scalar, vector, x[:, :1]),
            torch.meshgrid(vector, scalar, x[:, 0, 0], indexing="xy"),
        )

    matches_eager(views, *(randn(*s, dtype=torch.complex64) for s in [(2, 3, 4), (), (0, 2)]))


def test_parts():
    def parts(x, scalar):
        return (
            [x.diagonal(k, 2, 0) for k in (-9, -1, 0, 1, 9)],
            [x.unfold(1, size, step) for size, step in [(0, 1), (2, 1), (2, 3), (4, 9)]],
            scalar.unfold(0, 1, 1),
            x.slice_scatter(x[:, :2].double(), 1, -3, None, 2),
            x.select_scatter(x[..., 0], -1, -2),
            x.diagonal_scatter(x.diagonal(1, 0, 2) + 1, 0, 0, 2),
            x.as_strided_scatter(x[0, :2, :2], (2, 2), (7, 2), 3),
            aten.slice_backward(x, [3, 9, 5], 1, 1, 8, 2),
            aten.select_backward(x, [3, 2, 4, 5], 1, -1),
            aten.diagonal_backward(x, [5, 3, 6, 4], 1, 0, 2),
            aten.unfold_backward(x, [3, 11], 1, 5, 2),
        )

    matches_eager(parts, randn(3, 4, 5), randn())


def test_splits():
    def splits(x):
        return (
            x.tensor_split(5, 1),
            x.tensor_split([2, 1, -1, 7], -1),
            x.hsplit([1]),
            x[0, 0].hsplit(2),
            x.vsplit(2),
            x.dsplit(4),
            x[:0].chunk(3),
            x[:0].split(0),
        )

    matches_eager(splits, randn(2, 3, 4))


def test_every_dtype_as_every_other():
    def views(x):
        return [x.view(a).view(b) for a in DTYPES[1:] for b in (torch.uint8, torch.int64)]

    # These bytes make normal, finite numbers of each width.
    x = torch.arange(40, 104, dtype=torch.uint8).view(2, 32)
    matches_eager(lambda x: (views(x), [x.view(d) for d in DTYPES[1:]]), x, rtol=0, atol=0)


def test_prims():
    def moves(x):
        return (
            prims.broadcast_in_dim(x, [2, 5, 3, 4], [0, 2, 3]),
            prims.collapse_view(x, 1, 2),
            prims.split_dim(x, 2, 2),
            prims.squeeze(x[:1], [0]),
            prims.transpose(x, [2, 0, 1]),
            prims.rev(x, [1]),
            prims.cat([x, x], 1),
            prims.reshape(x, [4, 6]),
            prims.view_of(x),
            prims.convert_element_type(x, torch.int32),
            prims.copy_strided(x, [1, 2, 6]),
            prims.iota(
                4, start=3, step=-2, dtype=torch.int32, device=x.device, requires_grad=False
            ),
        )

    matches_eager(moves, randn(2, 3, 4))


def test_sizes_that_change():
    def moves(x):
        return (
            x.diagonal(1),
            x.unfold(0, 2, 2),
            x.roll(3, 0),
            x.tril(-1),
            x[:, 0].diag(1),
            x.tensor_split(3),
            torch.arange(1.0, x.shape[0], 2.0),
            x.repeat_interleave(2, 0),
            torch.nn.functional.pad(x.t(), (2, -1), "reflect"),
        )

    program = lowered(moves, randn(12, 3), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    torch.testing.assert_close(program(randn(15, 3)), moves(randn(15, 3)))
