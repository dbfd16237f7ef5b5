from math import inf

import pytest
import torch

from harness import COMPLEXES, FLOATS, assert_same, lowered, matches_eager
from points import both_signs, each, edges, pairs

FUNCTIONS = """reciprocal sqrt rsqrt exp exp2 expm1 sigmoid log log2 log10 log1p sin cos tan sinc
    asin acos atan sinh cosh tanh asinh acosh atanh"""


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_real_functions(dtype):
    matches_eager(each(FUNCTIONS + " deg2rad rad2deg logit"), edges(dtype))


def test_integers_and_bools_give_floats():
    functions = each("sqrt exp2 log10 sinc acos cosh asinh deg2rad logit")
    small = torch.tensor([-3, 0, 1, 50], dtype=torch.int8)
    matches_eager(lambda i, b: (functions(i), functions(b), torch.atan2(i, b)), small, small > 0)


def test_small_results_keep_their_digits():
    x = both_signs([1e-30, 1e-10, 1e-4, 0.1], torch.float32)
    matches_eager(each("expm1 log1p asin atan sinh tanh asinh atanh"), x, rtol=1e-6, atol=0)


def test_hyperbolic_functions_overflow_late():
    matches_eager(each("sinh cosh asinh"), both_signs([79, 81, 89, 90, 3e38], torch.float32))


def test_logarithms_are_exact_at_powers_of_their_base():
    twos, tens = torch.arange(-126.0, 128), torch.arange(1.0, 39)
    args = twos, (2 ** twos.double()).float(), (10 ** tens.double()).float()
    program = lowered(lambda n, x, y: (n.exp2(), x.log2(), y.log10()), *args)
    assert_same(program(*args), (args[1], twos, tens), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_complex_functions_on_both_sides_of_their_cuts(dtype):
    parts = both_signs([0, 1e-5, 0.3, 2.5, 9], dtype.to_real())[:-1]
    z = torch.complex(*pairs(parts))
    matches_eager(each(FUNCTIONS), z[z != 0])


def assert_parts_match(function, *tensors):
    """assert_close takes any two complex numbers with a NaN part for equal."""
    actual, expected = lowered(function, *tensors)(*tensors), function(*tensors)
    for name in expected:
        a, e = actual[name], expected[name]
        near = a.isfinite() & torch.isclose(a, e, rtol=1e-5, atol=1e-37)
        assert_same(*(torch.view_as_real(t[~near]) for t in (a, e)), msg=name)


def test_complex_functions_at_poles_and_at_infinity():
    z = torch.complex(*pairs(both_signs([0, 1e-30, 1, 2, 100, 1e20, 1e37, inf], torch.float32)))
    names = """reciprocal sqrt rsqrt exp exp2 sigmoid log log2 cos tan sinh cosh tanh asin acos atan
        asinh acosh atanh"""
    assert_parts_match(lambda z: each(names)(z) | {"silu": torch.nn.functional.silu(z)}, z)
    assert_parts_match(each("log1p"), z[z.isfinite()])


def test_complex_functions_of_two_operands():
    z = torch.complex(*pairs(both_signs([0, 2.5, inf], torch.float32)))
    assert_parts_match(each("div logaddexp pow"), *pairs(z))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_operands(dtype):
    def functions(x, y):
        return (
            each("atan2 hypot xlogy logaddexp logaddexp2")(x, y),
            torch.special.xlog1py(x, y),
            torch.xlogy(2, y),
        )

    matches_eager(functions, *pairs(both_signs([0, 0.5, 1, 150, 151, 6e4, inf], dtype)))


def test_logit_clamps():
    matches_eager(lambda x: [x.logit(eps) for eps in (1e-3, 0, -1)], edges(torch.float32))
