import pytest
import torch
from torch._higher_order_ops import associative_scan, map, scan
from torch.export import Dim

import hlow
from harness import assert_call_matches, assert_same, lowered, randn

T = torch.tensor


def test_nested_with_captures():
    def function(x, step, limit):
        def body(n, x):
            return n + 1, torch.cond(n % 2 == 0, lambda x: x + step, lambda x: x * 1.5, (x,))

        return torch.while_loop(lambda n, x: x.sum() < limit, body, (T(0), x))

    args = torch.ones(3), T([1.0, 2.0, 0.5])
    program = lowered(function, *args, T(30.0))
    text = program.stablehlo()
    assert "stablehlo.while" in text and "stablehlo.if" in text
    for limit in [4.0, 30.0, 500.0]:
        assert_call_matches(program, function, (*args, T(limit)))


def test_only_the_branch_taken_can_fail():
    def function(x, i):
        return torch.cond(x[0] > 0, lambda x, i: x[i], lambda x, i: x[:1] * 2, (x, i))

    program = lowered(function, T([1.0, 2.0]), T([1]))
    assert_same(program(T([-1.0, 2.0]), T([7])), T([-2.0]))
    with pytest.raises(hlow.Error, match="index 7 is out of range"):
        program(T([1.0, 2.0]), T([7]))


def test_a_failed_check_ends_a_loop():
    def function(table):
        return torch.while_loop(lambda i: i >= 0, lambda i: (table[i[None]][0].clone(),), (T(0),))

    program = lowered(function, T([1, -1]))
    assert_same(program(T([1, -1])), [T(-1)])
    with pytest.raises(hlow.Error, match="index 9 is out of range"):
        program(T([1, 9]))


def test_branches_may_differ_in_size():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x[:1] + 1, lambda x: x[x < 0], (x,))

    program = lowered(function, randn(4))
    for x in [T([1.0, 2.0, -1.0, 0.0]), T([1.0, -2.0, -1.0, 0.0])]:
        assert_same(program(x), x[:1] + 1 if x.sum() > 0 else x[x < 0])


def test_each_step_draws_new_random_numbers():
    def function(xs):
        return map(lambda x: x + torch.rand_like(x), xs), torch.rand(4)

    rows, after = lowered(function, torch.zeros(3, 4))(torch.zeros(3, 4))
    assert torch.cat([rows.flatten(), after]).unique().numel() == 16


@pytest.mark.parametrize("shapes", ["specialised", "bounded"])
def test_over_a_varying_number_of_rows(shapes):
    def function(xs, w):
        return (
            map(lambda x: (x @ w, x.sum()), xs),
            scan(lambda h, x: (torch.tanh(h @ w + x), h * 2), w[0].clone(), xs, reverse=True),
            associative_scan(lambda a, b: a * b, xs, 0, combine_mode="pointwise"),
        )

    def expected(xs, w):
        h, seen = w[0], []
        for x in xs.flip(0):
            h, seen = torch.tanh(h @ w + x), [h * 2, *seen]
        return (xs @ w, xs.sum(1)), (h, torch.stack(seen)), xs.cumprod(0)

    w, dynamic = randn(3, 3, seed=1), [{0: Dim("n", max=8)}, None]
    program = lowered(function, randn(5, 3), w, dynamic_shapes=dynamic, shapes=shapes)
    for n in [2, 7]:
        assert_same(program(randn(n, 3), w), expected(randn(n, 3), w))
