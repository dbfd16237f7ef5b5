"""Every Core ATen overload, and the operators that have forms of their own on a GPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import hlow
from hlow.check import _operators
from hlow.check._samples import randn
from hlow.suite._case import Cases, Figures, Setup, error_of, require


def _check(function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    report = hlow.check(function, *args, **kwargs)
    require(report.ok, str(report))


def _check_sample(sample: _operators.Sample, _: Setup) -> None:
    _check(sample.function, *sample.args, **sample.kwargs)


def _exact(function: Callable[..., Tensor], *args: Tensor) -> None:
    require(torch.equal(hlow.export(function, args)(*args), function(*args)), "the results differ")


# ---- Attention


def _attention_and_gradients(
    causal: bool, q: Tensor, k: Tensor, v: Tensor, grad: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, ...]:
    aten = torch.ops.aten
    options = {"dropout_p": 0.0, "is_causal": causal, "attn_mask": mask}
    out, sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, **options)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return out, *backward(grad, q, k, v, out, sums, **options)


def _attention(dtype: torch.dtype, kind: str, setup: Setup) -> Figures:
    """It also fails if the fused kernel had to be left out."""
    length = 32 if setup.small else 1024
    args = [randn(2, length, 4, 64, seed=i).to(dtype) for i in range(4)]
    if kind == "masked":
        args.append(torch.where(randn(2, 1, length, length) > 0, 0, -torch.inf).to(dtype))
        args[-1][:, :, 0] = -torch.inf

    def function(*given: Tensor) -> tuple[Tensor, ...]:
        q, k, v, grad = (each.transpose(1, 2) for each in given[:4])
        return _attention_and_gradients(kind == "causal", q, k, v, grad, *given[4:])

    earlier = hlow.metrics()["recompiles"]
    ours = hlow.export(function, tuple(args))(*args)
    error = max(map(error_of, ours, function(*(each.double() for each in args))))
    require(error < 8 * torch.finfo(dtype).eps, f"it is off by {error:.2g} of the largest element")
    later = hlow.metrics()["recompiles"]
    require(later == earlier, str(later[-1:]))
    return {"error": error}


# ---- Others


def _top_k(k: int, _: Setup) -> None:
    x = randn(4, 5000)
    x[0, 7], x[0, 3], x[1, 9] = torch.nan, torch.inf, -torch.inf
    _check(lambda x: (*x.topk(k), *x.topk(k, largest=False)), x)


def _cholesky(_: Setup) -> None:
    root = randn(3, 200, 200)
    _check(torch.linalg.cholesky_ex, root @ root.mT + 200 * torch.eye(200))
    _exact(lambda a: torch.linalg.cholesky_ex(a).info, root)


def _division(_: Setup) -> None:
    whole = torch.arange(1.0, 4000.0)
    _exact(torch.div, randn(1 << 16), randn(1 << 16, seed=1))
    _exact(torch.sqrt, whole * whole)


def _convolutions(_: Setup) -> None:
    for dtype in torch.int64, torch.complex64:
        x, weight = randn(2, 4, 9, 9, dtype=dtype), randn(4, 4, 3, 3, dtype=dtype, seed=1)
        _check(
            lambda x, w: (F.conv2d(x, w, padding=1), F.conv_transpose2d(x, w, stride=2)), x, weight
        )


@contextlib.contextmanager
def _deterministic() -> Iterator[None]:
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _duplicate_writes(_: Setup) -> None:
    x, values = torch.zeros(8, 4), randn(1 << 14, 4)
    index = torch.arange(1 << 14) % 8
    with _deterministic():
        _exact(lambda x, i, v: x.index_put((i,), v), x, index, values)
        sums = hlow.export(lambda x, i, v: x.index_add(0, i, v), (x, index, values))
        first = sums(x, index, values)
        require(all(torch.equal(sums(x, index, values), first) for _ in range(20)), "sums vary")


def _streams(setup: Setup) -> None:
    """PyTorch writes each input just before the call, and drops each result once it is read."""
    x = torch.zeros(64 if setup.small else 4096, 4096, device=setup.device)
    program = hlow.export(lambda x: x * 2, (x,))
    before, totals = hlow.metrics(), []
    for step in range(100):
        totals.append(program(x.fill_(step)).sub(2 * step).abs().max())
    require(not torch.stack(totals).any(), "a call read or wrote out of turn")
    transfers = sum(hlow.metrics()[each] - before[each] for each in ("uploads", "downloads"))
    require(setup.device.type == "cpu" or not transfers, f"it made {transfers} transfers")


def cases() -> Cases:
    table: Cases = {
        f"attention {kind} {str(dtype).removeprefix('torch.')}": functools.partial(
            _attention, dtype, kind
        )
        for dtype in (torch.bfloat16, torch.float16)
        for kind in ("plain", "causal", "masked")
    }
    table |= {f"top {k}": functools.partial(_top_k, k) for k in (5, 50)}
    table |= {"cholesky": _cholesky, "division": _division, "convolutions": _convolutions}
    table |= {"duplicate writes": _duplicate_writes, "streams": _streams}
    samples = [*_operators.core([]), *_operators.core([torch.bfloat16])]
    return table | {str(each): functools.partial(_check_sample, each) for each in samples}
