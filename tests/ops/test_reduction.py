from math import inf, nan

import pytest
import torch

from harness import matches_eager, randn

prims = torch.ops.prims


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float16, torch.complex64])
def test_totals(dtype):
    def totals(x, scalar, empty):
        return [
            (t.sum(), t.sum(-1, keepdim=True), t.prod(0), t.any(0), t.all(), t.count_nonzero(0))
            for t in (x, scalar, empty)
        ], x.sum_to_size(1, 3)

    matches_eager(totals, *(randn(*shape, dtype=dtype) for shape in [(2, 3), (), (0, 2)]))


def test_the_given_dtype_applies_before_the_sum():
    def sums(x, big):
        return (
            x.nansum(dtype=torch.int64),
            x[:1].sum(dtype=torch.int32),
            big.sum(dtype=torch.int8),
            big.trace(),
            big.mean(dtype=torch.float64),
            prims.sum(big.long(), [0]),
        )

    matches_eager(sums, torch.tensor([0.6, nan, 1.6]), torch.full((3, 2), 100, dtype=torch.int8))


def test_long_bfloat16_sums_are_added_in_float32():
    x = torch.full((2, 1536), 0.75, dtype=torch.bfloat16)
    matches_eager(lambda x: (x.sum(1), x.mean(), x.nansum(), x.nanmean(1), x.logsumexp(1)), x)


def test_nan_and_infinities():
    x = torch.tensor([[nan, nan], [1, nan], [inf, 1], [inf, -inf], [-inf, -inf], [1e30, 1e30]])
    matches_eager(
        lambda x: (x.nansum(1), x.nanmean(1), x.logsumexp(1), x[:0].logsumexp(0), x[:0].mean()), x
    )


def test_hashes():
    def hashes(*tensors):
        return [torch.hash_tensor(t, 1).view(torch.int64) for t in tensors]

    dtypes = [torch.bool, torch.int8, torch.float16]
    matches_eager(hashes, *(randn(2, 3, dtype=dtype) for dtype in dtypes))


def test_summing_to_an_empty_size_promotes():
    x = torch.tensor([True])
    matches_eager(lambda x: (x[0].sum_to_size(()), x.sum_to_size(()), x.sum_to_size(1)), x)
