"""Programs whose every operator has one right answer, so that results must equal eager's exactly.

They are made of what a compiler likes to regroup: constants, broadcasts, masks, and one value that
meets itself through a view. `+ 0.0` follows the operators that may give either zero.
"""

from math import inf, nan

import torch

from programs.draft import Draft

FLOATS = ["float32"] * 5 + ["bfloat16", "bfloat16", "float16", "float64"]
NUMBERS = [0.3, 0.1, 0.01, 41.0, 3.0, 7, -1.7, 0.5, 2.0, 1.0, 0.0, -1.0, 100.0, 1e8, 1e20, 1e-20]
ROUNDED = ["exp", "sin", "tanh", "sigmoid", "erf", "abs().sqrt", "abs().log", "abs().rsqrt"]


class Exact(Draft):
    steps = 30

    def tensor(self, shape, dtype):
        spread = self.pick(1, 1, 1, 100, 1e-3, *([1e-38] if self.route.has_denormals else []))
        x = torch.randn(shape, dtype=torch.float64) * spread
        if self.chance(0.4):
            x = torch.randint(-9, 99, shape) * self.pick(1.0, 41.0, 10.0)
        if x.numel() > 4 and self.chance(0.3):
            x.view(-1)[self.random.randrange(x.numel())] = self.pick(nan, inf, -inf, -0.0, 3e38)
        return x.to(dtype)

    def start(self):
        shape = [self.pick(1, 2, 3, 8, 9, 16, 40) for _ in range(self.pick(1, 2, 2, 3))]
        shape[0] = max(shape[0], 2)
        dtype = self.pick(*FLOATS)
        self.add_input(self.tensor([], getattr(torch, self.pick(dtype, *FLOATS))))
        for _ in range(2):
            self.add_input(self.tensor(shape, getattr(torch, self.pick(dtype, dtype, *FLOATS))))

    def suits(self, value):
        if not value.is_floating_point():
            return True
        tiny = (value != 0) & (value.abs() < torch.finfo(torch.float32).tiny * 2**24)
        return value.isfinite().double().mean() > 0.5 and (
            self.route.has_denormals or not tiny.any()
        )

    def operand(self, v):
        value = self.values[v]
        alike = [name for name in self.names if self.values[name].shape == value.shape]
        u, d = self.random.choice(alike), self.random.randrange(max(value.dim(), 1))
        shape = [self.pick(n, n, 1) for n in value.shape]
        return self.pick(
            *[lambda: repr(self.pick(*NUMBERS))] * 4,
            lambda: "x0",
            lambda: u,
            lambda: self.recent(),
            lambda: f"{u}.flip({d})",
            lambda: f"({u}.amax({d}, keepdim=True) + 0.0)",
            lambda: f"({u} > {self.pick(0, 1)})",
            lambda: f"({u} * {self.pick(*NUMBERS)})",
            lambda: f"torch.full_like({v}, {self.pick(*NUMBERS[:13])})",
            lambda: f"torch.arange(1, {v}.shape[-1] + 1, device={v}.device)",
            lambda: self.add_weight(self.tensor(shape, value.dtype)),
            lambda: self.add_weight(torch.full(shape, self.pick(1, 41, 0.3), dtype=value.dtype)),
        )()

    def arithmetic(self, v):
        a, b = self.pick((v, self.operand(v)), (v, self.operand(v)), (self.operand(v), v))
        return f"{a} {self.pick(*'+-**/')} {b}"

    def function(self, v):
        u = self.operand(v)
        return self.pick(
            f"-{v}",
            f"{v}.abs()",
            f"{v}.floor()",
            f"{v}.square()",
            f"{v}.reciprocal()",
            f"{v}.relu() + 0.0",
            f"torch.maximum({v}, {u}) + 0.0",
            f"torch.where({v} {self.pick('>', '>=', '==', '<=')} {self.pick(0, u)}, {v}, {u})",
            f"({v}.abs() >= 0).to({v}.dtype)",
            f"{v}.to(torch.{self.pick(*FLOATS)})",
            f"{v}.to(torch.{self.pick(*FLOATS)}).to({v}.dtype)",
            f"{v}.nan_to_num().clamp(-1000, 1000).long() * {self.pick(3, 0.3)}",
            f"torch.stack([{v}, {u}]).sum(0) + 0.0",
            f"{v}.diff()",
            f"{v}.unsqueeze(-1) {self.pick(*'-/')} {v}.unsqueeze(-2)",
            f"{v} - ({v}.amin(-1, keepdim=True) + 0.0)",
            f"({v} * {u}).clone().mul_({self.pick(*NUMBERS)})",
        )

    def self_difference(self, v):
        """A function's last digits are its own, but it must give them to each of its users."""
        f = f"({v}.nan_to_num().clamp(-9, 9) + 0.125).{self.pick(*ROUNDED)}()"
        same = f"torch.eye({v}.shape[-1], dtype=torch.bool, device={v}.device)"
        return f"torch.where({same}, {f}.unsqueeze(-1) - {f}.unsqueeze(-2), 1.0)"

    def update(self, v):
        """A write through a view of a copy."""
        if self.values[v].dim() and (copy := self.write(f"{v}.clone()")):
            part = f"{copy}[{self.pick('0', '..., -1', '..., ::2', '1:')}]"
            line = f"{part} {self.pick('+=', '*=', '/=', '=')} {self.pick(0.3, 41.0, 3.0)}"
            exec(line, self.values)
            self.lines.append(line)
            return f"{copy} * 1"
        return v

    def step(self):
        v = self.recent()
        if not self.values[v].is_floating_point():
            self.write(f"{v} * {self.pick(0.3, 'x0')}")
            return
        kinds = [self.arithmetic] * 12 + [self.view] * 5 + [self.function] * 5
        self.write(self.pick(*kinds, self.self_difference, self.update)(v))

    @staticmethod
    def difference(got, eager, _):
        wrong = (got != eager) & ~(got.isnan() & eager.isnan())
        if wrong.any():
            return (
                f"{int(wrong.sum())} differ, as {got[wrong][0].item()} for {eager[wrong][0].item()}"
            )
        return None
