"""Turns a trace into a program, keeps those seen so far, and says why a new one is needed."""

from __future__ import annotations

import array
import functools
import marshal
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch.utils import _pytree

from hlow import _core, _custom, _engine, _fx, _metrics, _numerics, _torch
from hlow._error import Error
from hlow._metrics import Place

_MOST_KEPT = 128
_MOST_COMPARED = 8

OPERAND = ...  # In a Node's arguments: a tensor or a number that an earlier step gave.


class Node:
    """An operator with its arguments, of which `float` and `int` stand for the trace's scalars.

    Make it with `node`, so that equal ones are one object.
    """

    __slots__ = ("arguments", "default_dtype", "names", "op", "result_count")

    def __init__(
        self,
        op: str,
        arguments: tuple[Any, ...],
        names: tuple[str, ...],
        default_dtype: int,
        result_count: int,
    ) -> None:
        self.op = op
        self.arguments = arguments
        self.names = names  # Of the last arguments.
        self.default_dtype = default_dtype
        self.result_count = result_count

    def giving(self, results: int) -> Node:
        return node(
            self.op,
            *self.arguments,
            names=self.names,
            default_dtype=self.default_dtype,
            results=results,
        )

    def scalar_count(self) -> int:
        return sum(leaf is float or leaf is int for leaf in _pytree.tree_leaves(self.arguments))

    def add_to(
        self,
        graph: _core.Graph,
        name: str,
        operands: Iterator[_core.Arg],
        scalars: Iterator[_core.Arg],
        stack_trace: str | None = None,
    ) -> list[_core.Arg]:
        def filled(argument: Any) -> _core.Arg:
            if type(argument) is tuple:
                return [filled(item) for item in argument]
            if argument is float or argument is int:
                return next(scalars)
            return next(operands) if argument is OPERAND else _fx.constant(argument)

        names = (None,) * (len(self.arguments) - len(self.names)) + self.names
        arguments = list(zip(names, map(filled, self.arguments), strict=True))
        results = [graph.value(name, None) for _ in range(self.result_count)]
        graph.node(self.op, name, arguments, results, stack_trace, self.default_dtype)
        return list(map(_fx.reference, results))


@functools.lru_cache(maxsize=1 << 16)
def _interned(_exactly: str, *fields: Any) -> Node:
    return Node(*fields)


def node(
    op: str,
    *arguments: Any,
    names: tuple[str, ...] = (),
    default_dtype: int = _core.NO_DTYPE,
    results: int = 1,
) -> Node:
    # In Python 1 equals 1.0 and True, and 0.0 equals -0.0.
    return _interned(repr(arguments), op, arguments, names, default_dtype, results)


class Input(NamedTuple):
    type: _core.Type
    bound: int | None = None  # Set if its first size introduces a symbol.


Step = Node | Input


class Recording(NamedTuple):
    """A trace that has ended. Values are numbered in the order in which the steps give them."""

    steps: tuple[Step, ...]
    operands: tuple[int, ...]
    outputs: tuple[int, ...]
    bounded: bool  # Inputs with sizes that depend on data are padded.
    scalars: list[int | float]
    unsteady: list[int]  # The positions of scalars that are expected to change.
    places: list[Place | None]
    numerics: _core.Numerics | None

    def head(self, length: int) -> Recording:
        """The first steps, with those outputs that they give."""
        steps = self.steps[:length]
        values = sum(step.result_count if isinstance(step, Node) else 1 for step in steps)
        scalars = sum(step.scalar_count() for step in steps if isinstance(step, Node))
        return self._replace(
            steps=steps,
            outputs=tuple(each for each in self.outputs if each < values),
            scalars=self.scalars[:scalars],
            unsteady=[each for each in self.unsteady if each < scalars],
        )


@functools.cache
def engine() -> _core.Engine:
    return _engine.engine(None)


@functools.cache
def follows_numerics() -> bool:
    return _engine.facts(engine()).is_accelerator


# ---- Building

_SELECT = node("aten.select.int", OPERAND, 0, int)
_ITEM = node("aten._local_scalar_dense.default", OPERAND)
_VECTORS = {float: ("d", _core.DTYPES["float64"]), int: ("q", _core.DTYPES["int64"])}


def scalar_inputs(graph: _core.Graph, kinds: Sequence[type]) -> list[_core.Arg]:
    """Numbers that come at run time, in one vector of floats and one of integers."""
    numbers: dict[int, _core.Arg] = {}
    for kind, (_, dtype) in _VECTORS.items():
        if positions := [i for i, each in enumerate(kinds) if each is kind]:
            name = f"{kind.__name__}s"
            vector = graph.value(name, (_core.KIND_TENSOR, dtype, [len(positions)], (), 0, 0))
            graph.input(name, vector)
        for index, position in enumerate(positions):
            element = _SELECT.add_to(graph, name, iter([_fx.reference(vector)]), iter([index]))
            (numbers[position],) = _ITEM.add_to(graph, name, iter(element), iter(()))
    return [numbers[position] for position in range(len(kinds))]


def _stack_trace(place: Place | None) -> str | None:
    if not place:
        return None
    file, line, source = _metrics.located(place)
    return f'  File "{file}", line {line}, in {place[0].co_name}\n    {source}\n'


def to_graph(recording: Recording, lifted: Sequence[int], located: bool = False) -> _core.Graph:
    """Each node is named by its position. The scalars at `lifted` become the first inputs."""
    graph = _custom.new_graph()
    numbers: list[_core.Arg] = list(recording.scalars)
    given = scalar_inputs(graph, [type(numbers[i]) for i in lifted])
    for position, number in zip(lifted, given, strict=True):
        numbers[position] = number
    values: list[_core.Arg] = []
    operands, scalars = (values[i] for i in recording.operands), iter(numbers)
    for position, step in enumerate(recording.steps):
        if isinstance(step, Node):
            trace = _stack_trace(recording.places[position]) if located else None
            values += step.add_to(graph, str(position), operands, scalars, trace)
            continue
        if step.bound is not None:
            graph.bound(str(step.type[2][0]), 0, step.bound)
        name = f"tensor_{position}"
        value = graph.value(name, step.type)
        graph.input(name, value)
        values.append(_fx.reference(value))
    for output in recording.outputs:
        graph.output(values[output])
    graph.finish()
    return graph


# ---- Explaining


def _in_words(step: Step) -> str:
    if isinstance(step, Input):
        dtype = str(_torch.dtype_of(step.type[1])).removeprefix("torch.")
        return f"a tensor {dtype}{list(step.type[2])}"
    words = repr(step.arguments).replace("Ellipsis", "_")
    return step.op + words.replace("<class 'float'>", "_").replace("<class 'int'>", "_")


def _common_length(a: Sequence[Step], b: Sequence[Step]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((i for i, (x, y) in pairs if x != y), min(len(a), len(b)))


def _explain(new: Recording, earlier: Sequence[Recording]) -> None:
    old = max(reversed(earlier), key=lambda each: _common_length(each.steps, new.steps))
    at = _common_length(old.steps, new.steps)
    if at < min(len(old.steps), len(new.steps)):
        now, before = _in_words(new.steps[at]), _in_words(old.steps[at])
        detail = ", with other strides or another default dtype" if now == before else ""
        reason = f"the trace has {now} where an earlier one had {before}{detail}"
    elif len(old.steps) != len(new.steps):
        reason = f"the trace has {len(new.steps)} steps where an earlier one had {len(old.steps)}"
    elif old.operands != new.operands:
        reason = "the operations are those of an earlier trace, but take other tensors"
    else:
        reason = "the operations are those of an earlier trace, but other results are still in use"
    _metrics.note_recompile(reason, new.places[at] if at < len(new.places) else None)


def _scalar_places(recording: Recording) -> Iterator[tuple[Node, Place | None]]:
    for step, place in zip(recording.steps, recording.places, strict=True):
        if isinstance(step, Node):
            yield from [(step, place)] * step.scalar_count()


# ---- Running


class _Entry:
    """The program for one trace. A scalar is a constant in it until it has been seen to change."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._bounded = recording.bounded
        self._lift(set(recording.unsteady))

    def _lift(self, lifted: set[int]) -> None:
        self._lifted = sorted(lifted)
        self._fixed = [i for i in range(len(self.recording.scalars)) if i not in lifted]
        self._constants = self._constants_of(self.recording)
        self._program: _core.Program | None = None

    def _constants_of(self, recording: Recording) -> bytes:
        """Bytes tell 0.0 from -0.0, and find NaN equal to itself."""
        return marshal.dumps([recording.scalars[i] for i in self._fixed], 2)

    def _lift_changed(self, recording: Recording) -> None:
        old, new = self.recording.scalars, recording.scalars
        changed = [i for i in self._fixed if repr(old[i]) != repr(new[i])]
        if not changed:
            return
        step, place = list(_scalar_places(recording))[changed[0]]
        _metrics.note_recompile(
            f"a number given to {step.op} changed from {old[changed[0]]} to {new[changed[0]]}, "
            "and is an argument from now on",
            place,
        )
        self.recording = recording
        self._lift({*self._lifted, *changed})

    def run(
        self, recording: Recording, inputs: list[_core.Buffer], outputs: list[_core.Buffer | None]
    ) -> None:
        if self._constants_of(recording) != self._constants:
            self._lift_changed(recording)
        numbers = [recording.scalars[i] for i in self._lifted]
        vectors = [
            (dtype, array.array(code, [each for each in numbers if type(each) is kind]))
            for kind, (code, dtype) in _VECTORS.items()
        ]
        data: list[_core.Datum] = [
            (dtype, each.buffer_info()[0], [len(each)], [1]) for dtype, each in vectors if each
        ]
        try:
            if not self._program:
                # An error that comes late has only the program to tell its line.
                graph = to_graph(recording, self._lifted, _engine.facts(engine()).runs_ahead)
                self._program = engine().program(
                    graph, self._bounded, False, [], _numerics.current()
                )
            self._program.launch([*data, *inputs], outputs, False, None, recording.numerics)
        except Error as error:
            if error.code != "unsupported" or not self._bounded:
                raise
            self._bounded, self._program = False, None  # Not every operator can take padding.
            self.run(recording, inputs, outputs)


_entries: dict[tuple[Any, ...], _Entry] = {}  # The most recently used comes last.


def run(
    recording: Recording, inputs: list[_core.Buffer], outputs: list[_core.Buffer | None]
) -> None:
    """Fills `outputs`, as `Program.launch` does."""
    key = recording[:4]
    if not (entry := _entries.pop(key, None)):
        if _entries:
            _explain(recording, [each.recording for each in _entries.values()][-_MOST_COMPARED:])
        if len(_entries) >= _MOST_KEPT:
            del _entries[next(iter(_entries))]
        entry = _Entry(recording)
    _entries[key] = entry
    entry.run(recording, inputs, outputs)


def forget() -> None:
    _entries.clear()
