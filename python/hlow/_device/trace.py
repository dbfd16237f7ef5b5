"""Records operators, and runs them as one program.

Each thread has a trace of its own. Before it uses what another has yet to compute, or writes to what
another has yet to read, that other one is run.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from hlow import _core, _engine, _fx, _metrics, _numerics, _text, _torch
from hlow._device import programs, sizes
from hlow._device.job import Job
from hlow._device.native import backend
from hlow._device.programs import OPERAND, Input, Node, Recording, node
from hlow._device.sizes import Formula, Number, Operation, Symbol, Type
from hlow._device.values import Value
from hlow._error import Error
from hlow._metrics import Place

LONG = 8192  # Steps after which a trace is cut. Compiling takes a millisecond or more for each.
_MOST_UPLOADED = 1 << 28  # Bytes of new inputs that a trace may hold on to.
_MOST_TRACES = 64
_MOST_PADDED = 1 << 24  # Elements in a tensor that is padded to its bounds.

lock = threading.RLock()  # Held by callers of all of a trace's methods but `run` and `text`.
_epochs = itertools.count()

_SIZE_OF = node("aten.sym_size.int", OPERAND, 0)
_COPY = node("aten.clone.default", OPERAND)
_EMPTY = node("aten.empty.memory_format", (0,), torch.bool, names=("dtype",))
_EMPTY_ROWS = node("aten.empty.memory_format", (OPERAND, 0), torch.bool, names=("dtype",))


@functools.lru_cache(maxsize=4096)
def _fixed_input(type: Type) -> Input | None:
    numbers = (*type.shape, *type.strides, type.offset)
    return Input(type.spelled()) if all(isinstance(each, int) for each in numbers) else None


class Trace:
    def __init__(self) -> None:
        self._unheard: Error | None = None  # From a run that another thread needed.
        self._cut: tuple[Node, Place | None] | None = None
        self._numerics: _core.Numerics | None = None  # As they were when it was recorded.
        self._clear()

    def _clear(self) -> None:
        self.epoch = next(_epochs)
        self._steps: list[programs.Step] = []
        self._operands: list[int] = []
        self._scalars: list[int | float] = []
        self._unsteady: list[int] = []
        self._places: list[Place | None] = []
        self._count = 0
        self._inputs: dict[_core.Buffer, int] = {}  # With the number of each.
        self._changed: list[weakref.ref[Value]] = []
        self._symbols: dict[str, str] = {}  # Those that inputs bring, by the order of their coming.
        self._first_write = math.inf  # The first step to write to an input.
        self._can_pad = True
        self._uploaded = 0
        self._place: Place | None = None
        self._optimizing: Place | None = None
        self._optimizer_steps: set[Place] = set()

    # ---- Recording

    def begin(self, step: Node, skipped: int = 2) -> None:
        """Call it before recording each of the user's operators. It ends a trace that is long.

        The innermost `skipped` frames are known to be hlow's.
        """
        place, in_optimizer = _metrics.caller_and_optimizer(skipped)
        if programs.follows_numerics() and (numerics := _numerics.current()) != self._numerics:
            self.run()
            self._numerics = numerics
        if self._optimizing and not in_optimizer:
            # A training loop that never syncs is cut after every second step of its optimizer.
            if self._optimizing in self._optimizer_steps:
                self.run()
            else:
                self._optimizer_steps.add(self._optimizing)
        if len(self._steps) >= LONG:
            # Cutting where the last cut was lets the programs of a loop repeat.
            if self._cut in (None, (step, place)) or len(self._steps) >= 2 * LONG:
                self._cut = step, place
                self.run()
        elif self._uploaded > _MOST_UPLOADED:
            self.run()
        self._place = place
        self._optimizing = place if in_optimizer else None

    def add(
        self, step: Node, operands: Sequence[Any], scalars: Sequence[Any] = (), steady: bool = True
    ) -> int:
        """Gives the number of the step's first result."""
        epoch = self.epoch
        numbers = []
        for each in operands:
            numbers.append(each.id if each.epoch == epoch else self._enter(each))
        self._operands += numbers
        if scalars:
            if self._optimizing or not steady:  # Rates and corrections change with each step.
                for position, scalar in enumerate(scalars, len(self._scalars)):
                    if type(scalar) is float or not steady:
                        self._unsteady.append(position)
            self._scalars += scalars
        self._steps.append(step)
        self._places.append(self._place)
        first = self._count
        self._count = first + step.result_count
        return first

    def result(self, type: Type, id: int) -> Value:
        """A root that the latest step made."""
        value = Value(type)
        value.epoch, value.id, value.changed = self.epoch, id, len(self._steps) - 1
        self._changed.append(weakref.ref(value))
        if type.symbols:
            bounds = (size.max if isinstance(size, Formula) else size for size in type.shape)
            self._can_pad &= math.prod(bounds) <= _MOST_PADDED
        return value

    def write(self, value: Value) -> None:
        """Notes that the latest step wrote to it."""
        root = value.root()
        if len(_traces) > 1:
            _finish_others(self, root)
        if root.changed < 0:
            self._changed.append(weakref.ref(root))
        root.changed = len(self._steps) - 1
        if root.buffer and root.changed < self._first_write:
            self._first_write = root.changed

    def define(self, symbol: Symbol, value: Value, dim: int) -> None:
        size = self._number(node("aten.sym_size.int", OPERAND, dim), [value])
        # It must not refer to its symbol, or only the garbage collector could free the two.
        shape = Formula(symbol.name, 0, symbol.max, ()), 0
        symbol.witness = self.result(Type(torch.bool, shape, (1, 1)), self.add(_EMPTY_ROWS, [size]))

    def forbid_padding(self) -> None:
        self._can_pad = False

    def upload(self, tensor: Any) -> _core.Buffer:
        tensor = _torch.readable(tensor)
        self._uploaded += tensor.nbytes if self._steps else 0
        return programs.engine().buffer(_torch.describe(tensor))

    def _number(self, step: Node, operands: Sequence[Any]) -> Value:
        number = Value(sizes.UNKNOWN)
        number.id, number.epoch = self.add(step, operands), self.epoch
        return number

    def _enter(self, value: Value | Formula | Operation) -> int:
        if not isinstance(value, Value):
            return self._enter_number(value)
        if value.changed >= 0:
            _finish_others(self, value)
        if value.error:
            raise copy.copy(value.error)
        if not (recipe := value.recipe):
            return self._enter_input(value)
        if recipe.epoch != self.epoch:
            recipe.first = self.add(recipe.node, recipe.operands, recipe.scalars)
            recipe.epoch = self.epoch
        value.epoch, value.id = self.epoch, recipe.first + value.index
        if not value.base:
            value.recipe = None
            self.write(value)
        return value.id

    def _enter_number(self, number: Formula | Operation) -> int:
        if isinstance(number, Formula):
            names = {symbol.name: f"s{i}" for i, symbol in enumerate(number.symbols)}
            values = [self._number(_SIZE_OF, [symbol.witness]) for symbol in number.symbols]
            formula = sizes.spelled(number, names.__getitem__)
            return self.add(node("hlow.size", formula, *[OPERAND] * len(values)), values)
        unknown = [each for each in number.operands if isinstance(each, Formula | Operation)]
        arguments = [OPERAND if each in unknown else each for each in number.operands]
        return self.add(node(_fx.operator_name(number.function), *arguments), unknown)

    def _enter_input(self, value: Value) -> int:
        assert value.buffer
        if value.buffer in self._inputs:  # Another trace has used it since.
            value.epoch, value.id = self.epoch, self._inputs[value.buffer]
            return value.id
        step = _fixed_input(value.type) or self._varying_input(value.type)
        self._steps.append(step)
        self._places.append(self._place)
        self._inputs[value.buffer] = self._count
        value.epoch, value.id = self.epoch, self._count
        self._count += 1
        return value.id

    def _varying_input(self, type: Type) -> Input:
        for symbol in type.symbols:
            if symbol.witness.epoch != self.epoch:
                self._enter(symbol.witness)
        first, bound = type.shape[0] if type.shape else None, None
        if isinstance(first, Formula) and not first.symbols:  # A witness.
            self._symbols[first.text], bound = f"s{len(self._symbols)}", first.max
        return Input(type.spelled(self._symbols.__getitem__), bound)

    # ---- Running

    def _recording(self, outputs: Sequence[Value]) -> Recording:
        return Recording(
            tuple(self._steps),
            tuple(self._operands),
            tuple(value.id for value in outputs),
            bool(self._symbols) and self._can_pad,
            self._scalars,
            self._unsteady,
            self._places,
            self._numerics,
        )

    def _live(self) -> list[Value]:
        return [value for reference in self._changed if (value := reference())]

    def text(self, values: Sequence[Value] | None) -> str:
        with lock:
            outputs = (
                [each for each in self._live() if not each.buffer] if values is None else values
            )
            for value in outputs:
                if value.epoch != self.epoch:
                    self._enter(value)
            graph = programs.to_graph(self._recording(outputs), (), located=True)
        return graph.lower(_text.options(shapes="bounded"))

    def run(self) -> None:
        with lock:
            if self._unheard:
                error, self._unheard = self._unheard, None
                with contextlib.suppress(Error):  # Like eager, it stops at the first.
                    self.run()
                raise error
            if not self._steps:
                return
            changed = self._live()
            made = [value for value in changed if not value.buffer]
            # Whether there are outputs after an error tells how far the program got.
            made = made or [self.result(sizes.UNKNOWN, self.add(_EMPTY, ()))]
            job = Job(self._recording(made), [*self._inputs], made, self._first_write)
            self._clear()
            try:
                with _profiled():
                    job.run()
            finally:
                for value in changed:
                    value.changed = -1

    def run_for_another(self) -> None:
        try:
            self.run()
        except Error as error:
            self._unheard = error

    def is_idle(self) -> bool:
        return not self._steps and not self._unheard

    def has(self, root: Value) -> bool:
        return root.epoch == self.epoch or root.buffer in self._inputs

    def buffer_of(self, value: Value) -> _core.Buffer:
        """Runs the trace only if the value needs it."""
        if value.changed >= 0 and value.epoch != self.epoch:
            _finish_others(self, value)
        if value.base:
            self._place = _metrics.caller()
            value = self.result(value.type, self.add(_COPY, [value]))
        elif value.recipe or value.error:
            self._enter(value)
        if value.changed >= 0:
            self.run()
        assert value.buffer
        return value.buffer


def _profiled() -> contextlib.AbstractContextManager[Any]:
    is_on = torch.autograd._profiler_enabled()
    return torch.profiler.record_function("hlow::sync") if is_on else contextlib.nullcontext()


# ---- The traces of all threads

_traces: dict[int, Trace] = {}  # By queue.


def current() -> Trace:
    if not (trace := _traces.get(queue := backend.queue())):
        with lock:
            if len(_traces) > _MOST_TRACES:  # Threads come and go.
                for idle in [key for key, each in _traces.items() if each.is_idle()]:
                    del _traces[idle]
            trace = _traces.setdefault(queue, Trace())
    return trace


def forget() -> None:
    """Traces hold the user's code, and Dynamo cannot bear its own to outlive its modules."""
    _traces.clear()
    programs.forget()


def _finish_others(own: Trace, root: Value) -> None:
    for other in [*_traces.values()]:
        if other is not own and other.has(root):
            other.run_for_another()


def finish_with(root: Value) -> None:
    """Runs every trace that has it."""
    _finish_others(own := current(), root)
    if own.has(root):
        own.run()


def synchronize(queue: int | None) -> None:
    """Runs that queue's trace, or all of them, and waits for the plugin."""
    _metrics.note_sync()
    with lock:
        own = current()
        for key, trace in [*_traces.items()]:
            if trace is not own and queue in (None, key):
                trace.run_for_another()
        if queue in (None, backend.queue()):
            own.run()
    for engine in _engine.opened():
        engine.wait()


# ---- Sizes


def evaluate(number: Number) -> Any:
    if isinstance(number, Operation):
        return number.function(*map(evaluate, number.operands))
    if not isinstance(number, Formula):
        return number
    with lock:
        buffers = {each.name: current().buffer_of(each.witness) for each in number.symbols}
    return sizes.evaluated(number, {name: each.type()[1][0] for name, each in buffers.items()})


def concrete(type: Type) -> Type:
    return type.map(lambda size: int(evaluate(size))) if type.symbols else type
