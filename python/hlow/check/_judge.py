"""Compares what a call left behind with what eager PyTorch left."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from hlow._pytorch.tensors import default_tolerances
from hlow.check._case import Outcome
from hlow.check._oracle import Oracle, as_tensor, changes, widen
from hlow.check._report import Stage

Tolerance = tuple[float, float] | None

# Two right answers carry unrelated rounding errors, so one may be a few times the other. Where
# eager happens to be exact, sums in another order still cost some units in the last place.
_TIMES_EAGERS_ERROR = 3
_SPARE_UNITS = 100
_MOST_ALLOWED = 0.25  # Past this eager's own error is no longer rounding, and excuses nothing.


def _is_inexact(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _kind(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return repr(value) if value is None or isinstance(value, str) else type(value).__name__


def _close(actual: Tensor, expected: Tensor, tolerance: Tolerance = None) -> Tensor:
    if not _is_inexact(expected):
        return actual == expected
    rtol, atol = tolerance or default_tolerances(actual)
    return torch.isclose(widen(actual), widen(expected), rtol, atol, equal_nan=True)


def _as_accurate(actual: Tensor, expected: Tensor, precise: Tensor) -> Tensor:
    """The elements that are about as near to the float64 answer as eager's are."""
    if not _is_inexact(expected):
        return actual == precise
    finite = actual.isfinite() & expected.isfinite() & precise.isfinite()
    if not finite.any():
        return finite
    # An element that is small through cancellation has the error of a typical one.
    scale = precise.abs() + precise.abs()[finite].median()
    ours, eagers = (((widen(x) - precise).abs() / scale).nan_to_num(0) for x in (actual, expected))
    unit = min(torch.finfo(expected.dtype).eps, torch.finfo(torch.float32).eps)
    allowed = _TIMES_EAGERS_ERROR * float(eagers[finite].max()) + _SPARE_UNITS * unit
    is_near = (ours <= min(allowed, _MOST_ALLOWED)) | (ours <= eagers) | _close(actual, precise)
    return finite & is_near


def _describe(name: str, wrong: Tensor, actual: Tensor, expected: Tensor, precise: Any) -> str:
    gaps = (actual.to(torch.complex128) - expected.to(torch.complex128)).abs().nan_to_num(torch.inf)
    worst = gaps.where(wrong, -1).argmax()
    index = tuple(map(int, torch.unravel_index(worst, wrong.shape)))
    shown = [("hlow", actual), ("eager", expected), ("float64", precise)]
    values = ", ".join(f"{who} {x[index].item()}" for who, x in shown if x is not None)
    count = f"{int(wrong.sum())} of {wrong.numel()} elements"
    return f"{name} differs in {count}, most at {list(index)}: {values}"


def judge_value(name: str, value: Any, oracle: Oracle, tolerance: Tolerance) -> Stage:
    eager = oracle.expected[name]
    if _kind(value) != _kind(eager):
        message = f"{name} is {_kind(value)}, where eager gives {_kind(eager)}"
        return Stage("fail", message, "wrong_value")
    actual, expected = as_tensor(value), as_tensor(eager)
    if actual is None or expected is None:
        is_known = eager is None or isinstance(eager, str)
        return Stage(
            "pass", "" if is_known else f"{name} is a {_kind(eager)}, and was not compared"
        )
    if torch.equal(actual, expected):
        return Stage("pass")
    # A Python float has usually come out of a float32 tensor.
    usual = None if isinstance(eager, Tensor) else default_tolerances(torch.float32)
    wrong = ~_close(actual, expected, tolerance or usual)
    if not wrong.any():
        return Stage("pass")
    if name in oracle.arbitrary:
        wrong &= ~oracle.arbitrary[name]
    if not wrong.any():
        return Stage("pass", f"{name} is random or uninitialised: compared by shape and dtype")
    if (wrong & changes(eager, oracle.repeated.get(name))).any():
        return Stage("fail", f"{name} changes from one eager call to the next", "invalid_case")

    unexplained = wrong & ~_close(actual, expected, usual)
    precise = as_tensor(oracle.precise.get(name))
    if precise is not None and precise.shape == expected.shape:
        unexplained &= ~_as_accurate(actual, expected, precise)
    else:
        precise = None
    if unexplained.any():
        return Stage("fail", _describe(name, unexplained, actual, expected, precise), "wrong_value")
    message = _describe(name, wrong, actual, expected, precise)
    if tolerance:
        return Stage("fail", message, "tolerance")
    return Stage("pass", f"{message}; against float64, that is rounding or a tie")


def judge(outcome: Outcome, oracle: Oracle, tolerance: Tolerance) -> Stage:
    """The worst of the values. An exported program may hold state under more names than eager."""
    extra = [name for name in outcome if name.startswith("result") and name not in oracle.expected]
    if missing := [name for name in oracle.expected if name not in outcome]:
        return Stage("fail", f"{missing[0]} is missing", "wrong_value")
    if extra:
        return Stage("fail", f"there is a {extra[0]}, which eager does not give", "wrong_value")
    verdicts = [judge_value(name, outcome[name], oracle, tolerance) for name in oracle.expected]
    if failures := [verdict for verdict in verdicts if verdict.status == "fail"]:
        return min(failures, key=lambda failure: failure.cause == "tolerance")
    notes = [verdict.message for verdict in verdicts if verdict.message]
    return Stage("pass", "\n".join(notes[:3] + [f"and {len(notes) - 3} more"] * (len(notes) > 3)))
