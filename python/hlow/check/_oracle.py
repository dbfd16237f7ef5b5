"""What eager PyTorch says of a case: its answer, that in float64, and which parts are arbitrary."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hlow._pytorch import pytree
from hlow._pytorch.modes import TorchDispatchMode
from hlow.check._case import Case, Outcome

aten = torch.ops.aten

_UNINITIALISED = {
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
}
# One fair coin gives the same side this many times running once in a million checks.
_SEEDS = 20


def widen(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or torch.cond, which compiles its branches, would refuse to run.


def _stable_topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, ...]:
    both = x.sort(stable=True, dim=dim, descending=largest)
    return tuple(each.narrow(dim, 0, k).contiguous() if x.dim() else each for each in both)


class _InFloat64(_Mode):
    """A cast that the program asks for still rounds, as that is part of what it means.

    topk may break ties in any way, and here it does as hlow does.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        func = _stable_topk if func is aten.topk.default else func
        args, kwargs = pytree.tree_map_only(Tensor, widen, (args, kwargs or {}))
        return pytree.tree_map_only(Tensor, widen, func(*args, **kwargs))


class _WithGarbage(_Mode):
    """Decides what uninitialised memory holds."""

    def __init__(self, garbage: int) -> None:
        super().__init__()
        self._garbage = garbage

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "overloadpacket", None) in _UNINITIALISED:
            result.fill_(self._garbage)
        return result


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[], device_type="cpu"):
        torch.default_generator.manual_seed(seed)
        yield


def as_tensor(value: Any) -> Tensor | None:
    """Tensors and numbers in a form that all arithmetic takes, and None for the rest."""
    if isinstance(value, int | float | complex):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    if not isinstance(value, Tensor):
        return None
    plain = value.detach().to_dense().resolve_conj().resolve_neg()
    return plain.float() if plain.is_floating_point() and plain.itemsize == 1 else plain


def changes(first: Any, second: Any) -> Tensor:
    """Which elements differ, or a single answer if the shapes do."""
    a, b = as_tensor(first), as_tensor(second)
    if a is None or b is None or a.shape != b.shape:
        return torch.tensor(a is not None and b is not None)
    return (a != b) & ((a == a) | (b == b))


class Oracle:
    """All but `expected` costs more runs, so it waits until a result differs."""

    def __init__(self, case: Case) -> None:
        self._case = case
        with seeded(0):
            state = torch.get_rng_state()
            self.expected = case.run(contextlib.nullcontext())
            self._is_random = not torch.equal(state, torch.get_rng_state())

    def _again(self, seed: int, context: Any, move: Any = None) -> Outcome:
        with seeded(seed), contextlib.suppress(Exception):  # Not all code runs under a mode.
            return self._case.run(context, move)
        return {}

    @functools.cached_property
    def precise(self) -> Outcome:
        """Empty if the code cannot run in float64."""
        return self._again(0, _InFloat64(), lambda x: widen(x.to("cpu", copy=True)))

    @functools.cached_property
    def repeated(self) -> Outcome:
        return self._again(0, contextlib.nullcontext())

    @functools.cached_property
    def arbitrary(self) -> dict[str, Tensor]:
        """By name, the elements that are random or uninitialised, if any are."""
        first = self._again(0, _WithGarbage(0))

        def changed(seed: int, garbage: int) -> dict[str, Tensor]:
            other = self._again(seed, _WithGarbage(garbage))
            masks = {name: changes(x, other.get(name)) for name, x in first.items()}
            return {name: mask for name, mask in masks.items() if mask.any()}

        unrepeatable, masks = changed(0, 0), changed(0, 1)
        for seed in range(1, _SEEDS) if self._is_random else ():
            # The whole result, as some of its elements are bound to repeat.
            masks |= dict.fromkeys(changed(seed, 0), torch.tensor(True))
        return {name: mask for name, mask in masks.items() if name not in unrepeatable}
