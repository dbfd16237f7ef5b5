"""Finds what traces have in common that differ only in their sizes and integers.

A trace splits into an outline and a list of integers. From a few such lists, a `Pattern` guesses
which integers vary freely, and how the others follow from them. Each later trace is held against
the guess, so a wrong one costs a compilation and never an answer.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hlow._device.steps import Input, Step

History = tuple[int, ...]  # One integer's values in the traces so far.


# ---- Splitting


def _blanked(argument: Any, found: list[int]) -> Any:
    if type(argument) in (tuple, list):
        return tuple(_blanked(item, found) for item in argument)
    if type(argument) is not int:
        return argument
    found.append(argument)
    return "#"


def sizes_of(step: Input) -> tuple[Any, ...]:
    """Its shape, strides and offset. Row-major strides are left out, as they follow."""
    _, _, shape, strides, offset, _ = step.type
    steps = itertools.accumulate(
        (max(int(size), 1) for size in shape[:0:-1]), operator.mul, initial=1
    )
    return shape, () if [*strides][::-1] == [*steps] else strides, offset


@functools.lru_cache(maxsize=1 << 14)
def _split(step: Step) -> tuple[str, tuple[int, ...]]:
    found: list[int] = []
    if isinstance(step, Input):
        parts: Any = step.type[1], _blanked(sizes_of(step), found)
    else:
        arguments = _blanked(step.arguments, found)
        parts = step.op, arguments, step.names, step.default_dtype, step.result_count
    return sys.intern(repr(parts)), tuple(found)


def split(steps: Sequence[Step]) -> tuple[tuple[str, ...], list[int]]:
    outline, integers = zip(*map(_split, steps), strict=True)
    return outline, [*itertools.chain.from_iterable(integers)]


def input_dimensions(steps: Sequence[Step]) -> list[int]:
    """Which of the integers are sizes of inputs."""
    positions: list[int] = []
    start = 0
    for step in steps:
        if isinstance(step, Input):
            positions += range(start, start + len(step.type[2]))
        start += len(_split(step)[1])
    return positions


# ---- Guessing


class _Formula(NamedTuple):
    text: str  # Over the symbols s0, s1 and so on.
    value: Callable[[Sequence[int]], int]  # Given theirs.


def _combinations(known: dict[History, _Formula]) -> Iterator[tuple[History, _Formula]]:
    for (a, f), (b, g) in itertools.combinations_with_replacement(known.items(), 2):
        for sign, join in (("*", operator.mul), ("+", operator.add)):
            value = functools.partial(
                lambda f, g, join, s: join(f.value(s), g.value(s)), f, g, join
            )
            yield tuple(map(join, a, b)), _Formula(f"({f.text}){sign}({g.text})", value)


def _linear(history: History, base: History, formula: _Formula) -> tuple[int, _Formula] | None:
    """slope * formula + offset, and how far-fetched that is."""
    x, y = next(
        ((a - base[0], b - history[0]) for a, b in zip(base, history, strict=True) if a != base[0]),
        (0, 0),
    )
    if not x or y % x:
        return None
    slope = y // x
    offset = history[0] - slope * base[0]
    if any(b != slope * a + offset for a, b in zip(base, history, strict=True)):
        return None
    text = f"({slope})*({formula.text}) + ({offset})"
    return abs(offset), _Formula(text, lambda s: slope * formula.value(s) + offset)


def _follows(history: History, known: dict[History, _Formula]) -> _Formula | None:
    """Two points lie on many lines, so with only two a large offset is taken for chance."""
    most_offset = 8 if len(set(history)) == 2 else sys.maxsize
    bases = itertools.chain(known.items(), _combinations(known))
    fits = [fit for base, formula in bases if (fit := _linear(history, base, formula))]
    offset, best = min(fits, key=operator.itemgetter(0), default=(0, None))
    return best if offset <= most_offset else None


def _picker(positions: Sequence[int]) -> Callable[[Sequence[int]], tuple[int, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda integers: tuple(integers[each] for each in positions)


class Pattern:
    """`dimensions` are the positions of inputs' sizes, which make the best symbols."""

    def __init__(self, samples: Sequence[Sequence[int]], dimensions: Sequence[int]) -> None:
        groups: dict[History, list[int]] = {}
        fixed: list[int] = []
        for position, history in enumerate(zip(*samples, strict=True)):
            (groups.setdefault(history, []) if len(set(history)) > 1 else fixed).append(position)
        self._fixed = _picker(fixed)
        self._constants = self._fixed(samples[0])
        self._sources: list[int] = []  # Where each symbol is read.
        known: dict[History, _Formula] = {}
        sizes = set(dimensions)
        for history in sorted(
            groups, key=lambda h: (sizes.isdisjoint(groups[h]), sum(map(abs, h)))
        ):
            if not (formula := _follows(history, known)):
                index = len(self._sources)
                formula = _Formula(f"s{index}", operator.itemgetter(index))
                self._sources.append(groups[history][0])
            known[history] = formula
        self._groups = [(_picker(groups[history]), each.value) for history, each in known.items()]
        self.symbol_count = len(self._sources)
        self.formulas = {at: each.text for history, each in known.items() for at in groups[history]}

    def symbols(self, integers: Sequence[int]) -> list[int] | None:
        """Their values, if the integers fit."""
        values = [integers[each] for each in self._sources]
        fits = self._fixed(integers) == self._constants and all(
            {*pick(integers)} == {value(values)} for pick, value in self._groups
        )
        return values if fits else None


def count_varying(samples: Sequence[Sequence[int]]) -> int:
    """How many integers vary, not counting those that always equal another."""
    return len({each for each in zip(*samples, strict=True) if len(set(each)) > 1})
