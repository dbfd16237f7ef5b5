"""Factories, ranges and conversions."""

from math import inf, nan

import torch

from harness import DTYPES, FLOATS, lowered, matches_eager, randn


def test_fills_of_every_dtype():
    def fills(x):
        return [
            (x.new_full((2,), 2.5, dtype=d), torch.ones_like(x, dtype=d), torch.eye(2, 3, dtype=d))
            for d in DTYPES
        ]

    matches_eager(fills, randn(2))


def test_layouts_of_new_tensors():
    def memory(x):
        made = (
            torch.empty_permuted((2, 3, 2, 2), (2, 0, 3, 1)),
            torch.empty_strided((2, 3, 2, 2), (1, 8, 4, 2)),
            torch.zeros_like(x, memory_format=torch.channels_last),
        )
        return [t.copy_(x).as_strided((24,), (1,)) for t in made]

    matches_eager(memory, randn(2, 3, 2, 2))


def test_arange():
    def ranges(x):
        return (
            [torch.arange(-3, 8, 2, dtype=d) for d in DTYPES[2:-2]],
            [torch.arange(1, -2, -0.3, dtype=d) for d in FLOATS],
            torch.arange(0.5, 4, 1.5, dtype=torch.int32),
            torch.arange(3, 3),
            x,
        )

    matches_eager(ranges, randn())


def test_a_long_float32_range_is_exact_without_float64():
    def shifted(x):
        return x + torch.arange(-1000, 1000, 0.1)

    program = lowered(shifted, torch.zeros(()))
    exact = torch.arange(-1000, 1000, 0.1, dtype=torch.float64).float()
    torch.testing.assert_close(program(torch.zeros(())), exact, rtol=2**-23, atol=1e-7)
    assert "f64" not in program.stablehlo()


def test_linspace_and_logspace():
    def spaces(start):
        return (
            [torch.linspace(1.5, 50, 7, dtype=d) for d in DTYPES[1:]],
            [torch.logspace(-1, 2.5, 4, base=3, dtype=d) for d in DTYPES[2:]],
            [(torch.linspace(start, 3, n), torch.logspace(start, 30, n)) for n in (0, 1, 2, 9)],
            torch.linspace(1j, 2, 4),
        )

    matches_eager(spaces, randn())


def test_conversions_to_every_dtype():
    def conversions(special, x):
        xs = [special] + [x.to(dtype) for dtype in (torch.bool, torch.uint8, torch.bfloat16)]
        return [torch.stack([x.to(dtype) for x in xs]) for dtype in DTYPES]

    special = torch.tensor([nan, inf, -inf, -0.0, -1.5, 300.7])
    matches_eager(conversions, special, randn(6, dtype=torch.float64).abs() * 40)
    matches_eager(lambda z: (z.bool(), z.cdouble()), torch.tensor([1j, 0, 2]))
