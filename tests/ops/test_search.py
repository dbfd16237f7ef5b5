from math import inf, nan

import torch

from harness import fails_like_eager, matches_eager, randn


def test_insertion_points():
    def points(edges, x, whole):
        return (
            [torch.searchsorted(edges, x, right=right) for right in (False, True)],
            torch.bucketize(x, edges[0], out_int32=True),
            torch.bucketize(x, edges[0, :0]),
            torch.searchsorted(whole, 2.5),
            torch.searchsorted(whole.flip(0), x, side="right", sorter=whole.flip(0).argsort()),
        )

    edges = torch.tensor([[-inf, 1, 1, 2, 5], [0, 1, 2, inf, nan]])
    x = torch.tensor([-inf, 1, 1.5, 5, inf, nan]).repeat(2, 1)
    matches_eager(points, edges, x, torch.tensor([1, 2, 3]))


def test_a_sorter_out_of_range():
    def search(x, sorter):
        return torch.searchsorted(x, x, sorter=sorter)

    fails_like_eager(search, randn(2), torch.tensor([0, 2]), match="out of range")


def test_isin_with_small_and_large_sets():
    def members(x, among):
        sets = among, among[:5], among[:0], 3
        return [torch.isin(x, s) for s in sets], torch.isin(2, among, invert=True)

    among = torch.cat([torch.full((30,), nan), torch.arange(9.0), torch.tensor([inf])]).flip(0)
    matches_eager(members, torch.tensor([[nan, inf, -0.0], [3, 2.5, -inf]]), among)


def test_unique_elements():
    def distinct(x):
        return x.unique(return_inverse=True, return_counts=True), x[:0].unique()

    matches_eager(distinct, torch.tensor([[2, nan, 0], [2, -1, 0]]))


def test_unique_slices():
    def distinct(x):
        options = {"return_inverse": True, "return_counts": True, "dim": 1}
        return x.unique(**options), x.unique_consecutive(**options)

    matches_eager(distinct, torch.tensor([[1, 1, 0, 1, 1], [3, 3, 9, 2, 3]]))
