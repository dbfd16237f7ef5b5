"""The operators that have forms of their own for CUDA, and in text for other compilers."""

import itertools
import re

import pytest
import torch
import torch.nn.functional as F

import hlow
from harness import assert_same, lowered, matches_eager, randn, runs_and_exports_like_eager

NAN, INF = torch.nan, torch.inf


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.uint8]
)
def test_top_k_is_the_start_of_a_stable_sort(gpu, dtype):
    x = (3 * randn(6, 1100)).round()
    if dtype.is_floating_point:
        x[0, [9, 4]], x[0, [2, 700]], x[0, 30] = NAN, INF, -NAN
        x[1], x[1, [8, 600]], x[1, 1000] = NAN, INF, 1
        x[2], x[2, 5], x[3], x[3, ::2] = -INF, NAN, 0.0, -0.0
    x = x.long().to(dtype) if not dtype.is_floating_point else x.to(dtype)
    choices = list(itertools.product([(1, 1), (5, 1), (40, 1), (2, 0)], [True, False]))
    program = lowered(lambda x: [x.topk(k, dim, largest) for (k, dim), largest in choices], x)
    assert "chlo.top_k" in program.stablehlo(target="cuda")
    for ours, ((k, dim), largest) in zip(program(x), choices, strict=True):
        both = x.sort(stable=True, dim=dim, descending=largest)
        assert_same(tuple(ours), tuple(each.narrow(dim, 0, k) for each in both), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_cholesky_tells_the_column_that_fails(gpu, dtype):
    root = randn(2, 6, 6, dtype=dtype)
    good = root @ root.mH + torch.eye(6) + root.triu(1)
    program = lowered(torch.linalg.cholesky_ex, good)
    assert "stablehlo.cholesky" in program.stablehlo(target="cuda")
    assert_same(program(good), torch.linalg.cholesky_ex(good))
    singular, negative = torch.ones_like(good), good.clone()
    negative[1, 3, 3] = -1
    for bad in singular, negative:
        assert_same(program(bad)[1], torch.linalg.cholesky_ex(bad).info)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int8, torch.complex64])
def test_convolutions_that_cudnn_lacks(gpu, dtype):
    def function(x, w):
        plain = (
            F.conv2d(x, w, stride=(2, 1), padding=(1, 2), groups=2),
            F.conv1d(x[:, :2, 0], w[:, :, 0]),
        )
        if dtype == torch.int8:
            return plain
        return *plain, F.conv_transpose2d(x, w, stride=(3, 2), padding=1, output_padding=1)

    x, w = randn(2, 4, 7, 6, dtype=dtype), randn(4, 2, 3, 2, dtype=dtype, seed=1)
    matches_eager(function, x, w)
    text = lowered(function, x, w).stablehlo(target="cuda")
    assert not re.search(r"stablehlo.convolution.*x(i\d+|complex)", text)


def test_norms_and_roots(gpu):
    def function(x, w):
        spelled = w * (x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt())
        across = x * (x.pow(2).mean(-1) + 1e-6).rsqrt()
        return spelled, across, F.layer_norm(x * w, [6], w, w), F.rms_norm(x, [6], w)

    matches_eager(function, randn(6, 6), randn(6))
    squares = torch.cat([torch.arange(4000.0) ** 2, torch.tensor([-0.0, -1, INF, NAN])])
    matches_eager(torch.sqrt, squares, rtol=0, atol=0)
    others = torch.cat([randn(1000).exp() ** 9, torch.tensor([3.4028235e38])])
    matches_eager(torch.sqrt, others, rtol=2**-23, atol=0)  # One unit in the last place.


def test_the_last_write_wins_in_any_order(gpu, torch_settings):
    def function(x, i, j, values):
        return x.index_put((i, j), values), x.index_copy(0, i, values[:, None].expand(-1, 3))

    args = randn(4, 3), torch.tensor([1, 3, 1, 1, 0]), torch.tensor([2, 0, 2, 1, 0]), randn(5)
    program = lowered(function, *args)
    assert program.stablehlo(target="cuda").count('"stablehlo.scatter"') == 2
    torch.use_deterministic_algorithms(True)
    assert program.stablehlo(target="cuda").count('"stablehlo.scatter"') == 4
    assert_same(program(*args), function(*args))


# ---- Text

CORNERS = torch.tensor([0.0, -0.0, 1, -1, 2, -2, -3, 0.5, -2.5, INF, -INF, NAN])


@pytest.mark.parametrize("function", [torch.pow, torch.atan2])
def test_corners_that_are_spelled_out(function):
    x, y = (each.clone() for each in torch.meshgrid(CORNERS, CORNERS, indexing="ij"))
    runs_and_exports_like_eager(lambda x, y: (z := function(x, y), z.nan_to_num(1).signbit()), x, y)


@pytest.mark.parametrize("threshold", [0, 9, -9])
def test_scatters_in_text_stay_in_range(threshold):
    """Selecting by a mask drops updates: some, all, or none."""

    def function(x, index):
        kept = x[0, 0] > threshold
        return (
            torch.nonzero_static(kept, size=3),
            x.scatter_reduce(1, index, x, "amax", include_self=False),
            torch.histc(x, 4, -1, 1),
            x.index_fill(2, index[0, 0], 7),
        )

    x = randn(2, 4, 5)
    index = (randn(2, 4, 5).abs() * 9).long() % 4
    runs_and_exports_like_eager(function, x, index)
    text = hlow.export(function, (x, index)).stablehlo()
    assert set(re.findall(r"\}\) : \(tensor<\w+>, tensor<\d+x\d+x(i\d+)>, ", text)) == {"i32"}
