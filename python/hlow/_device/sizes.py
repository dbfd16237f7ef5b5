"""Sizes that depend on data, and the types of tensors. The library does the algebra."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch

from hlow import _core, _fx, _torch
from hlow._device.native import backend

if TYPE_CHECKING:
    from hlow._device.values import Value

CONJUGATE, NEGATE = "aten._conj.default", "aten._neg_view.default"

_NAME = re.compile(r"\b[un]\d+\b")  # Ours, and those that the library gives to new symbols.
_serial = itertools.count()


@dataclasses.dataclass(eq=False)
class Symbol:
    """The size of one result, such as the number of nonzero elements."""

    max: int
    # Names sort in the order of their making, so that formulas read the same in each iteration.
    name: str = dataclasses.field(default_factory=lambda: f"u{next(_serial):015}")
    # A tensor of shape [size, 0], which carries the size from one program to the next.
    witness: Value = dataclasses.field(init=False)


@dataclasses.dataclass(frozen=True)
class Formula:
    text: str
    min: int = dataclasses.field(compare=False)
    max: int = dataclasses.field(compare=False)
    symbols: tuple[Symbol, ...]
    epoch: ClassVar[int] = -1  # Unlike a tensor, it is added to a trace each time that it is used.


@dataclasses.dataclass(frozen=True)
class Operation:
    """A bool or a float that follows from sizes, or an integer that no formula expresses."""

    function: Callable[..., Any]
    operands: tuple[Number, ...]
    pytype: type
    epoch: ClassVar[int] = -1


class Inferred(NamedTuple):
    """An hlow_inferred_result."""

    kind: int
    dtype: int
    shape: tuple[_core.RangedSize, ...]
    strides: tuple[_core.RangedSize, ...]
    offset: _core.RangedSize
    number: _core.RangedSize
    conjugate: bool
    negative: bool
    nominal_strides: bool
    alias_of: int


Size = int | Formula
Number = bool | int | float | Formula | Operation


def symbols_in(numbers: Iterable[Number]) -> tuple[Symbol, ...]:
    found = {each for number in numbers if isinstance(number, Formula) for each in number.symbols}
    return tuple(sorted(found, key=lambda symbol: symbol.name))


def spelled(size: Size, name: Callable[[str], str] = str) -> _core.Size:
    """The size as the library takes it, with each symbol renamed."""
    return _NAME.sub(lambda match: name(match[0]), size.text) if isinstance(size, Formula) else size


def read_size(inferred: _core.RangedSize, symbols: Mapping[str, Symbol]) -> Size:
    """A size that the library inferred. `symbols` has them under the names used there."""
    if isinstance(inferred, int):
        return inferred
    formula, low, high = inferred
    used = dict.fromkeys(symbols[name] for name in _NAME.findall(formula))
    text = _NAME.sub(lambda match: symbols[match[0]].name, formula)
    return Formula(text, low, high, tuple(used))


@functools.lru_cache(maxsize=4096)
def _simplified(text: str, bounds: tuple[tuple[str, int], ...]) -> _core.RangedSize:
    graph = _core.new_graph()
    for name, bound in bounds:
        graph.bound(name, 0, bound)
    size = graph.value("size", (_core.KIND_INT, _core.NO_DTYPE, (), (), 0, text))
    graph.input("size", size)
    graph.node("hlow.size", "size", [(None, "s0"), (None, _fx.reference(size))], [], None, 0)
    graph.finish()
    found = _core.infer(graph)
    assert found
    return Inferred(*found[0][0]).number


def evaluated(formula: Formula, values: Mapping[str, int]) -> Size:
    """`values` has each symbol's, by name."""
    return read_size(_simplified(spelled(formula, lambda name: str(values[name])), ()), {})


def combined(pattern: str, *sizes: Size) -> Size:
    """Arithmetic, written as in "({})*({})"."""
    # Under these names it is the same in each iteration, and remembering it keeps no symbol alive.
    symbols = {f"n{i:03}": symbol for i, symbol in enumerate(symbols_in(sizes))}
    names = {symbol.name: name for name, symbol in symbols.items()}
    text = pattern.format(*(spelled(size, names.__getitem__) for size in sizes))
    bounds = tuple((name, symbol.max) for name, symbol in symbols.items())
    return read_size(_simplified(text, bounds), symbols)


def _span(shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> int:
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else offset + last + 1


@functools.cache
def _scalar_type(dtype: torch.dtype) -> int:
    return backend.scalar_type(torch.empty(0, dtype=dtype, device="meta"))


class Type:
    """All that PyTorch knows of a tensor but its elements. Equal types are one object."""

    __slots__ = (
        "__weakref__",
        "dtype",
        "flips",
        "input",
        "layout",
        "nbytes",
        "offset",
        "shape",
        "strides",
        "symbols",
        "varies",
    )
    _known: ClassVar[weakref.WeakValueDictionary[Any, Type]] = weakref.WeakValueDictionary()

    dtype: torch.dtype
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size
    flips: tuple[str, ...]  # The operators that set its conjugate and negative bits.
    symbols: tuple[Symbol, ...]
    varies: bool  # Some size is a formula.
    input: Any  # The step by which a trace takes a tensor of this type, once one has.
    nbytes: int  # Of the storage that it needs. 0 if it has symbols.
    # For the backend: sizes, strides, offset, the dtype's number, the two bits, and `nbytes`.
    layout: tuple[Any, ...]

    def __new__(
        cls,
        dtype: torch.dtype,
        shape: Iterable[Size],
        strides: Iterable[Size],
        offset: Size = 0,
        flips: tuple[str, ...] = (),
    ) -> Type:
        key = dtype, tuple(shape), tuple(strides), offset, flips
        if (self := cls._known.get(key)) is None:
            self = cls._known[key] = object.__new__(cls)
            self.dtype, self.shape, self.strides, self.offset, self.flips = key
            self.symbols = symbols_in((*self.shape, *self.strides, offset))
            self.input = None
            self.varies = any(
                isinstance(each, Formula) for each in (*self.shape, *self.strides, offset)
            )
            fixed: Any = ((0,), (1,), 0) if self.varies else key[1:4]
            self.nbytes = _span(*fixed) * dtype.itemsize
            bits = CONJUGATE in flips, NEGATE in flips
            self.layout = *fixed, _scalar_type(dtype), *bits, self.nbytes
        return self

    def is_dense(self) -> bool:
        """Whether its elements fill its storage, in any order."""
        step: Any = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1 and stride != step:
                return False
            step *= size
        return not self.offset

    @staticmethod
    def dense(dtype: torch.dtype, shape: tuple[int, ...]) -> Type:
        return Type(dtype, shape, torch.empty(shape, device="meta").stride())

    def map(self, change: Callable[[Size], Size]) -> Type:
        shape, strides = map(change, self.shape), map(change, self.strides)
        return Type(self.dtype, shape, strides, change(self.offset), self.flips)

    def spelled(self, name: Callable[[str], str] = str) -> _core.Type:
        shape, strides = (
            tuple(spelled(size, name) for size in sizes) for sizes in (self.shape, self.strides)
        )
        code = _torch.dtype_code(self.dtype)
        return _core.KIND_TENSOR, code, shape, strides, spelled(self.offset, name), 0


UNKNOWN = Type(torch.bool, (0,), (1,))  # Of a value that is no tensor, or has yet to run.
