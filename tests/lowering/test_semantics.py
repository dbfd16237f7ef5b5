"""What the driver does for every operator: promotion, checks, state and derived forms."""

import itertools

import pytest
import torch

import command
import hlow
from harness import (
    DTYPES,
    assert_call_matches,
    assert_same,
    fails_like_eager,
    lowered,
    matches_eager,
    randn,
)

aten = torch.ops.aten
T = torch.tensor


def test_promotion_of_every_pair():
    vectors = [T([1, 0, 3]).to(dtype) for dtype in DTYPES]
    scalars = [T(2).to(dtype) for dtype in DTYPES]

    def sums(vectors, scalars):
        pairs = [
            *itertools.combinations(vectors, 2),
            *itertools.product(vectors, scalars),
            *itertools.product(vectors + scalars, [True, 3, 2.5, 1j]),
        ]
        # These give complex32, which hlow lacks.
        return [a + b for a, b in pairs if torch.result_type(a, b) in DTYPES]

    matches_eager(sums, vectors, scalars)


def test_a_float32_program_holds_no_float64():
    def function(x, n):
        return (
            aten.sub(1.0, x),
            x * 0.1,
            n / 3,
            n**0.5,
            x + x.sum().item(),
            torch.arange(0.0, 2, 0.5),
        )

    args = randn(4), T([1, 2])
    program = lowered(function, *args)
    assert "f64" not in program.stablehlo()
    assert_call_matches(program, function, args)


def test_the_default_dtype_is_honoured(tmp_path):
    torch.set_default_dtype(torch.float64)
    try:
        n = T([1, 2**24 + 1])
        matches_eager(lambda n: (n > 2.0**24, n / 3, n.sin(), torch.ones(2), aten.sub(0.1, n)), n)
        assert hlow.export(lambda n: n > 2.0**24, (n,))(n).tolist() == [False, True]
        # Nothing in this archive shows the default, so it is that of the process.
        archive = command.export(tmp_path / "n.pt2", lambda n: n > 2.0**24, n)
        assert hlow.load(archive)(n).tolist() == [False, True]
    finally:
        torch.set_default_dtype(torch.float32)


def test_casts_wrap_as_pytorch_does():
    x = T([300.7, -1.5, -129.0, 70000.0])
    matches_eager(lambda x: [x.to(dtype) for dtype in DTYPES], x)


def test_derived_forms():
    def function(x, y):
        out = torch.empty(0)
        torch.add(x, y, alpha=2, out=out)
        torch._foreach_mul_([x, y], [2, 3])
        return (
            out,
            torch._foreach_sub([x, y], [y, x]),
            torch.t_copy(x[None]),
            y.clone().unsqueeze_(0),
        )

    matches_eager(function, randn(3), randn(3, seed=1))


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (lambda x, i: x[i], (randn(3), T([0, -4])), "index -4 is out of range .* size 3"),
        (lambda w, i: torch.embedding(w, i), (randn(3, 2), T([-1])), "index -1 is out of range"),
        (lambda a, b: a // b, (T([1, 2]), T([1, 0])), "division by zero"),
        (lambda x: (torch._assert_async(x > 0, "not positive"), x + 1)[1], (T(0),), "not positive"),
    ],
)
def test_fails_where_pytorch_does(function, args, message):
    fails_like_eager(function, *args, match=message)


class Ledger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name in ("before", "after", "rows"):
            self.register_buffer(name, torch.zeros(3))

    def forward(self, x, i):
        self.before += 1
        picked = x[i]
        self.after += 1
        self.rows.index_copy_(0, T([1]), picked)
        return picked


def test_a_failure_leaves_what_eager_would():
    module, x = Ledger(), T([5.0, 6.0])
    program = lowered(module, x, T([0]))
    assert_call_matches(program, module, (x, T([0])))
    with pytest.raises(IndexError):
        module(x, T([2]))
    with pytest.raises(hlow.Error) as caught:
        program(x, T([2]))
    assert (caught.value.code, caught.value.source) == ("raised", "picked = x[i]")
    assert_same(program.state_dict(), dict(module.state_dict()))
    assert_call_matches(program, module, (x, T([1])))


def test_refuses_inputs_whose_memory_would_change_the_answer():
    def function(x, y):
        x.reshape(-1).add_(1)
        return x + y

    x = randn(2, 3)
    program = lowered(function, x, randn(2, 3))
    with pytest.raises(hlow.Error, match="overlaps"):
        program(x, x)
    with pytest.raises(hlow.Error, match="lies in memory"):
        program(randn(3, 2).t(), x)


def test_constant_comparisons_are_signed():
    matches_eager(lambda x: (torch.arange(3) >= torch.tensor(-1), x[torch.arange(3) - 1]), randn(3))
