from math import inf

import pytest
import torch

from harness import matches_eager, randn

aten = torch.ops.aten


def lists(count, dtype=torch.float32):
    """Parameters, gradients, and then positive state."""
    made = [[randn(*s, dtype=dtype, seed=i) for s in [(3, 2), ()]] for i in range(count)]
    return [*made[:2], *([x.abs() for x in each] for each in made[2:])]


def steps():
    return [torch.tensor(1.0), torch.tensor(7.0)]


SCALINGS = [
    {},
    {"grad_scale": torch.tensor(4.0), "found_inf": torch.tensor(0.0)},
    {"grad_scale": torch.tensor(4.0), "found_inf": torch.tensor(1.0)},
]


def step_matches(op, *args, **kwargs):
    matches_eager(lambda *args, **kwargs: (op(*args, **kwargs), args[0])[1], *args, **kwargs)


@pytest.mark.parametrize("op", [torch._fused_adam_, torch._fused_adamw_])
@pytest.mark.parametrize("case", range(3))
def test_adam(op, case):
    *tensors, largest = lists(5, torch.bfloat16 if case == 0 else torch.float32)
    settings = {"beta1": 0.9, "beta2": 0.99, "weight_decay": 0.2, "eps": 1e-3} | SCALINGS[case]
    settings |= {"lr": torch.tensor(0.1) if case else 0.1, "maximize": case == 1}
    step_matches(op, *tensors, largest if case else [], steps(), amsgrad=case > 0, **settings)


@pytest.mark.parametrize("case", range(4))
def test_sgd(case):
    parameters, grads, buffers = lists(3)
    settings = {"weight_decay": 0.1 * case, "lr": 0.1, "momentum": 0.9 if case else 0}
    settings |= {"nesterov": case == 1, "maximize": case == 1, "is_first_step": case == 3}
    buffers = buffers if case else []
    step_matches(
        torch._fused_sgd_,
        parameters,
        grads,
        buffers,
        dampening=0.3,
        **settings,
        **SCALINGS[case % 3],
    )


@pytest.mark.parametrize("lr", [0.1, torch.tensor(0.1)])
def test_adagrad(lr):
    settings = {"lr": lr, "lr_decay": 0.5, "weight_decay": 0.2, "eps": 1e-3, "maximize": True}
    step_matches(torch._fused_adagrad_, *lists(3), steps(), **settings, **SCALINGS[1])


def test_gradient_scaling():
    def scaling(finite, overflowed, found, scales, streaks):
        inverse = torch.full((), 0.25)
        for i, grads in enumerate([finite, overflowed]):
            torch._amp_foreach_non_finite_check_and_unscale_([grads], found[i], inverse)
        for scale, streak, i in zip(scales, streaks, (0, 0, 0, 1), strict=True):
            torch._amp_update_scale_(scale, streak, found[i], 2.0, 0.5, 3)
        return found

    found = [torch.zeros(()), torch.zeros(())]
    scales = [torch.tensor(x) for x in (8.0, 8.0, 3e38, 8.0)]
    streaks = [torch.tensor(n, dtype=torch.int32) for n in (0, 2, 2, 1)]
    matches_eager(scaling, randn(3), torch.tensor([1, -inf]), found, scales, streaks)


def test_other_forms_of_foreach():
    def forms(a, b, c):
        scalars = torch.tensor([2.0, -0.5])
        return (
            torch._foreach_maximum(a, 0.1),
            torch._foreach_minimum(a, 0.1),
            torch._foreach_maximum(a, [0.1, 2.0]),
            torch._foreach_minimum(a, [0.1, 2.0]),
            torch._foreach_addcmul(a, b, c, scalars),
            torch._foreach_addcdiv(a, b, c, scalars),
        )

    matches_eager(forms, *lists(3))
