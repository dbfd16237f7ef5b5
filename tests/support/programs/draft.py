"""A program in the making: Python source that is run line by line as it is written."""

import math
import random
import re

import torch

GLOBALS = {"torch": torch, "F": torch.nn.functional, "inf": math.inf}
MOST_ELEMENTS = 100_000


class Module(torch.nn.Module):
    def __init__(self, source, weights):
        super().__init__()
        scope = dict(GLOBALS)
        exec(source, scope)
        self.function = scope["program"]
        self.W = torch.nn.ParameterList(
            torch.nn.Parameter(w.clone(), w.is_floating_point()) for w in weights
        )

    def forward(self, *inputs):
        return self.function(self.W, *inputs)


class Draft:
    """A family of programs supplies `start`, `step` and `suits`."""

    def __init__(self, seed, route):
        torch.manual_seed(seed)
        self.random, self.route = random.Random(seed), route
        self.lines, self.weights, self.inputs, self.names = [], [], [], []
        self.values = dict(GLOBALS, W=self.weights)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def add_input(self, tensor):
        self.names.append(f"x{len(self.inputs)}")
        self.inputs.append(tensor)
        self.values[self.names[-1]] = tensor.clone()

    def add_weight(self, tensor):
        self.weights.append(tensor)
        return f"W[{len(self.weights) - 1}]"

    def recent(self):
        """Mostly the last value, so that chains grow deep, but at times one that is thus shared."""
        return self.names[-1] if self.chance(0.7) else self.random.choice(self.names)

    def write(self, expression):
        """Adds a value, unless eager refuses it or it does not suit. Gives its name or None."""
        try:
            value = eval(expression, self.values)
        except (RuntimeError, IndexError, ValueError, TypeError):
            return None
        if not (0 < value.numel() <= MOST_ELEMENTS and value.dim() <= 5 and self.suits(value)):
            return None
        name = f"v{len(self.lines)}"
        self.values[name] = value
        self.names.append(name)
        self.lines.append(f"{name} = {expression}")
        return name

    def view(self, v):
        """An expression that only moves or repeats the elements of `v`."""
        rank = max(self.values[v].dim(), 1)
        d, e = self.random.randrange(rank), self.random.randrange(rank)
        before = ":, " * d
        return self.pick(
            f"{v}.transpose({d}, {e})",
            f"{v}.unsqueeze({d})",
            f"{v}.flatten({min(d, e)}, {max(d, e)})",
            f"{v}.unflatten({d}, (2, -1))",
            f"{v}.flip({d})",
            f"{v}.roll(1, {d})",
            f"{v}[{before}{self.pick('1:', ':-1', '::2', '0', '-1', ':1')}]",
            f"{v}.narrow({d}, 0, 1).expand_as({v})",
            f"{v}.transpose({d}, {e}).reshape({v}.shape)",
            f"{v}.repeat_interleave(2, {d})",
            f"{v}.diagonal(0, {d}, {e})",
            f"{v}.index_select({d}, torch.arange({v}.shape[{d}], device={v}.device).flip(0))",
            f"torch.cat([{v}, {self.random.choice(self.names)}], {d})",
            f"torch.cat([{v}, {v}], {d}).narrow({d}, 0, {v}.shape[{d}])",
            f"F.pad({v}, (1, 1), value=3.0)",
            f"{v}.contiguous()",
        )

    def finish(self):
        """The source. It returns only what nothing uses, as a result is never fused away."""
        self.start()
        for _ in range(self.steps):
            self.step()
        body = "".join(f"    {line}\n" for line in self.lines)
        unused = [name for name in self.names if len(re.findall(rf"\b{name}\b", body)) == 1]
        results = dict.fromkeys([*unused[-8:], self.names[-1]])
        inputs = ", ".join(self.names[: len(self.inputs)])
        return f"def program(W, {inputs}):\n{body}    return {', '.join(results)},\n"
