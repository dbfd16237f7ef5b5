"""One call for each Core ATen overload.

A sample is a function from `t`, which makes tensors of the dtype under test, to the arguments. A
dict at the end holds keyword arguments.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Arguments = tuple[Any, ...]


def randn(*shape: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> Tensor:
    """Seeded values of both signs. Integers spread over about -12 to 12."""
    wide = torch.complex128 if dtype.is_complex else torch.float64
    x = torch.randn(shape, dtype=wide, generator=torch.Generator().manual_seed(seed))
    if dtype == torch.bool:
        return x > 0
    return x.to(dtype) if dtype.is_floating_point or dtype.is_complex else (4 * x).long().to(dtype)


class Maker:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self._seeds = dtype, itertools.count()

    def __call__(self, *shape: int) -> Tensor:
        return randn(*shape, dtype=self.dtype, seed=next(self._seeds))


I = torch.tensor  # noqa: E741
MASK = I([[True, False, True], [False, False, True]])
INDEX = I([[2, 0], [1, 2]])
SAMPLES: dict[str, Callable[[Maker], Arguments]] = {}


def sample(names: str, arguments: Callable[[Maker], Arguments]) -> None:
    for name in names.split():
        SAMPLES[f"aten.{name}" if "." in name else f"aten.{name}.default"] = arguments


def nonzero(x: Tensor) -> Tensor:
    return x.masked_fill(x == 0, 3)


def positive(x: Tensor) -> Tensor:
    return x if x.dtype == torch.bool else (x.abs() % 5 + 1).to(x.dtype)


def group_norm_backward(t: Maker) -> Arguments:
    x, weight = t(2, 4, 3), t(4)
    return t(2, 4, 3), x, t(2, 2), positive(t(2, 2)), weight, 2, 4, 3, 2, [True] * 3


def layer_norm_backward(t: Maker) -> Arguments:
    return t(2, 5), t(2, 5), [5], t(2, 1), positive(t(2, 1)), t(5), t(5), [True] * 3


def max_pool_backward(t: Maker) -> Arguments:
    indices = I([[[[0, 2], [12, 15]]]])
    return t(1, 1, 2, 2), t(1, 1, 4, 4), [2, 2], [2, 2], [0, 0], [1, 1], False, indices


def convolution_backward(t: Maker) -> Arguments:
    window = [2, 1], [1, 0], [1, 1], False, [0, 0]
    return t(1, 4, 3, 3), t(1, 4, 5, 4), t(4, 2, 3, 2), [4], *window, 2, [True] * 3


sample(
    """abs acos acosh alias any argmax argmin asin asinh atan atanh bitwise_not ceil clone cos cosh
    elu erf exp expm1 floor gelu hardtanh isinf isnan leaky_relu log log10 log1p log2 logical_not
    mean neg nonzero prod reciprocal relu round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
    diagonal _pdist_forward""",
    lambda t: (t(3, 4),),
)
sample(
    """add.Tensor sub.Tensor mul.Tensor atan2 bitwise_and.Tensor bitwise_or.Tensor
    bitwise_xor.Tensor eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor logical_and
    logical_or logical_xor maximum minimum copy clamp.Tensor""",
    lambda t: (t(2, 3), t(3)),
)
sample(
    """add.Scalar sub.Scalar mul.Scalar div.Scalar bitwise_and.Scalar bitwise_or.Scalar
    bitwise_xor.Scalar eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar fmod.Scalar
    remainder.Scalar pow.Tensor_Scalar fill.Scalar full_like clamp""",
    lambda t: (t(2, 3), 3),
)
sample("div.Tensor fmod.Tensor remainder.Tensor", lambda t: (t(2, 3), nonzero(t(3))))
sample("div.Tensor_mode", lambda t: (t(2, 3), nonzero(t(3)), {"rounding_mode": "floor"}))
sample("div.Scalar_mode", lambda t: (t(2, 3), 2, {"rounding_mode": "trunc"}))
sample("pow.Tensor_Tensor", lambda t: (t(2, 3), positive(t(3))))
sample("pow.Scalar", lambda t: (2, positive(t(3))))
sample("atan2.out", lambda t: (t(3), t(3), {"out": torch.zeros(3, dtype=torch.float32)}))
sample("where.self", lambda t: (MASK, t(2, 3), t(3)))

sample(
    "any.dim cumsum max.dim min.dim prod.dim_int squeeze.dim unsqueeze", lambda t: (t(3, 1, 4), -2)
)
sample(
    "amax amin any.dims flip mean.dim sum.dim_IntList var.correction var.dim",
    lambda t: (t(3, 2, 4), [0, 2]),
)
sample("_softmax _log_softmax", lambda t: (t(3, 4), 1, False))
sample("sort", lambda t: (I([[3, 0, 2, 1]]).to(t.dtype),))
sample("topk", lambda t: (I([[0, 3, 0, 0]]).to(t.dtype), 1))
sample("_local_scalar_dense", lambda t: (t(1).real.clone(),))

sample("_to_copy", lambda t: (t(2, 3), {"dtype": torch.complex128}))
sample("view resize_", lambda t: (t(2, 3), [3, 2]))
sample("expand repeat", lambda t: (t(1, 3), [2, 2, 3]))
sample("permute", lambda t: (t(2, 3, 4), [2, 0, 1]))
sample("squeeze.dims", lambda t: (t(1, 3, 1), [0, 1]))
sample("as_strided", lambda t: (t(3, 4), [2, 3], [5, 2], 1))
sample("select.int", lambda t: (t(2, 3), 1, -1))
sample("slice.Tensor", lambda t: (t(2, 7), 1, -6, 99, 2))
sample("select_scatter", lambda t: (t(2, 3), t(2), 1, -1))
sample("slice_scatter", lambda t: (t(2, 7), t(2, 3), 1, 1, 6, 2))
sample("split_with_sizes", lambda t: (t(5, 2), [2, 0, 3]))
sample("cat", lambda t: ([t(2, 3), t(2, 1)], -1))
sample("constant_pad_nd", lambda t: (t(2, 4), [-1, 2, 1, 0], 1))
sample("reflection_pad1d", lambda t: (t(2, 4), [2, 1]))
sample("reflection_pad2d replication_pad2d", lambda t: (t(1, 3, 4), [2, 1, 0, 2]))
sample("reflection_pad3d replication_pad3d", lambda t: (t(1, 2, 3, 4), [2, 1, 0, 2, 1, 1]))

sample("gather", lambda t: (t(2, 3), 1, INDEX))
sample("index_select", lambda t: (t(2, 3), 1, I([2, 2, 0])))
sample("index.Tensor", lambda t: (t(2, 3, 2), [None, INDEX]))
sample("index_put", lambda t: (t(3, 2), [I([-1, 0])], t(2)))
sample("embedding", lambda t: (t(3, 4), INDEX))
sample("embedding_dense_backward", lambda t: (t(2, 2, 3), INDEX, 4, 1, False))
sample("_embedding_bag", lambda t: (t(4, 3), I([1, 3, 0, 1]), I([0, 1])))
sample("masked_scatter", lambda t: (t(2, 3), MASK, t(4)))
sample("scatter.src scatter_add", lambda t: (t(2, 3), 1, INDEX, t(2, 2)))
sample("scatter.value", lambda t: (t(2, 3), 1, INDEX, 1))
sample("scatter_reduce.two", lambda t: (t(2, 3), 1, INDEX, t(2, 2), "prod"))

sample("mm", lambda t: (t(2, 3), t(3, 4)))
sample("bmm", lambda t: (t(2, 2, 3), t(2, 3, 4)))
sample("addmm", lambda t: (t(4), t(2, 3), t(3, 4)))
sample("_cdist_forward", lambda t: (t(3, 4), t(2, 4), 2.0, None))
sample("_fft_r2c", lambda t: (t(2, 6), [1], 0, True))
sample("_fft_c2r", lambda t: (t(2, 4), [1], 2, 6))

sample(
    "convolution",
    lambda t: (t(1, 4, 5, 4), t(4, 2, 3, 2), t(4), [2, 1], [1, 0], [1, 1], False, [0, 0], 2),
)
sample("convolution_backward", convolution_backward)
sample("col2im", lambda t: (t(1, 4, 6), [3, 4], [2, 2], [1, 1], [0, 0], [1, 1]))
sample("avg_pool1d adaptive_avg_pool1d", lambda t: (t(2, 7), [3]))
sample("avg_pool2d _adaptive_avg_pool2d max_pool2d_with_indices", lambda t: (t(2, 5, 7), [2, 3]))
sample(
    "avg_pool3d _adaptive_avg_pool3d max_pool3d_with_indices", lambda t: (t(1, 3, 4, 5), [2, 2, 2])
)
sample("_adaptive_avg_pool2d_backward", lambda t: (t(1, 2, 3), t(1, 5, 7)))
sample(
    "avg_pool2d_backward",
    lambda t: (t(1, 3, 3), t(1, 5, 5), [3, 3], [2, 2], [1, 1], False, False, None),
)
sample("max_pool2d_with_indices_backward", max_pool_backward)
sample("upsample_nearest2d.vec", lambda t: (t(1, 2, 3, 4), None, [1.5, 2.0]))
sample("upsample_bilinear2d.vec", lambda t: (t(1, 2, 3, 4), [6, 8], False, None))
sample("grid_sampler_2d", lambda t: (t(1, 2, 3, 4), t(1, 2, 3, 2), 0, 1, False))

sample("native_layer_norm", lambda t: (t(2, 5), [5], t(5), t(5), 1e-5))
sample("native_layer_norm_backward", layer_norm_backward)
sample("native_group_norm", lambda t: (t(2, 4, 3), t(4), t(4), 2, 4, 3, 2, 1e-5))
sample("native_group_norm_backward", group_norm_backward)
sample(
    "_native_batch_norm_legit",
    lambda t: (t(4, 3, 2), t(3), t(3), t(3), positive(t(3)), True, 0.1, 1e-5),
)
sample("_native_batch_norm_legit.no_stats", lambda t: (t(4, 3, 2), t(3), t(3), True, 0.1, 1e-5))
sample(
    "_native_batch_norm_legit_no_training",
    lambda t: (t(4, 3, 2), t(3), t(3), t(3), positive(t(3)), 0.1, 1e-5),
)
sample("native_dropout", lambda t: (t(2, 3), 0.5, False))

sample("arange.start_step", lambda t: (1, 8, 3, {"dtype": t.dtype}))
sample("full", lambda t: ([2, 3], 1, {"dtype": t.dtype}))
sample("scalar_tensor", lambda t: (1, {"dtype": t.dtype}))
sample("empty.memory_format rand randn", lambda t: ([2, 3], {"dtype": t.dtype}))
sample("empty_strided", lambda t: ([2, 3], [1, 2], {"dtype": t.dtype}))
sample("randperm", lambda t: (5, {"dtype": t.dtype}))

sample("sym_size.int sym_stride.int", lambda t: (t(3, 4), 1))
sample("sym_numel sym_storage_offset sym_is_contiguous", lambda t: (t(3, 4),))

QUERIES = [name for name in SAMPLES if name.startswith("aten.sym_")]
