from math import inf, nan

import pytest
import torch

import hlow
from harness import assert_same, fails_like_eager, matches_eager, randn


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.uint8])
def test_histc_of_integers(dtype):
    """Only PyTorch's accelerators take them, and count as for floats."""

    def counts(x):
        return x.histc(4, 0, 3), x.histc(3), x.histc(2, 1, 7)

    x = torch.tensor([0, 3, 3, 1, 2, 9, 4, 7])
    with torch.device(hlow.device()):
        ours = [each.cpu() for each in counts(x.to("hlow", dtype))]
    assert_same(ours, [each.to(dtype) for each in counts(x.float())])


def test_histc():
    def counts(x):
        return x.histc(4, 0, 2), x[:5].histc(3), x[:1].histc(3), x[:0].histc(2)

    x = torch.tensor([0, 0.5, 1, 2, 2.5, -1, nan, inf])
    matches_eager(counts, x)
    fails_like_eager(torch.histc, x, match="finite")


def test_bincount():
    def counts(x, w):
        return x.bincount(minlength=7), x.bincount(w)

    matches_eager(counts, torch.tensor([3, 0, 3, 1], dtype=torch.uint8), randn(4).half())
    fails_like_eager(torch.bincount, torch.tensor([1, -2]), match="-2")


def test_segments():
    def reduced(x, lengths, offsets):
        return [
            (
                torch.segment_reduce(x, how, lengths=lengths),
                torch.segment_reduce(x, how, offsets=offsets, initial=2),
            )
            for how in ("sum", "prod", "mean", "max", "min")
        ]

    x = randn(5, 2)
    x[3, 0] = nan
    matches_eager(reduced, x, torch.tensor([2, 0, 3]), torch.tensor([1, 3, 3, 4]))
    fails_like_eager(reduced, x, torch.tensor([2, 2]), torch.tensor([0, 1]), match="must sum")


def test_histograms():
    def histograms(x, w, edges):
        return (
            tuple(x.histogram(edges, weight=w)),
            tuple(x[:1, :1].histogram(3)),
            tuple(torch.histogramdd(x, [2, 3], range=[0, 2, -1, 2], density=True)),
        )

    x = torch.tensor([[0, 2], [1, 1], [2, -1], [0.5, 3]])
    matches_eager(histograms, x, randn(4, 2), torch.tensor([0, 1, 1, 2.0]))
