"""The variants of a program share its folded and packed weights."""

import pytest
import torch
from torch import nn

import hlow
from harness import assert_same, randn, resident_megabytes

ROWS = {0: torch.export.Dim("rows", min=2, max=200)}


class Merged(nn.Module):
    """Each layer's weight is computed from others, and then packed."""

    def __init__(self, width):
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(width, width) / width**0.5 for _ in range(8))
        self.table = nn.Parameter(torch.randn(200, 1))

    def forward(self, x):
        for i, weight in enumerate(self.weights):
            x = x @ (weight * (1 + i / 8)).tanh()
        return x * self.table[: x.shape[0]].cumsum(0)  # This differs from size to size.


@torch.no_grad()
def test_further_sizes_add_no_copy():
    model = Merged(1000)  # 32 MB
    program = hlow.export(model, (randn(8, 1000),), dynamic_shapes=[ROWS], shapes="specialised")
    for rows in range(8, 14):
        x = randn(rows, 1000)
        assert_same(program(x), model(x), rtol=1e-4, atol=1e-3)  # Eight layers, and results to 50.
        if rows == 9:
            before = resident_megabytes()
    assert resident_megabytes() - before < 32


@torch.no_grad()
def test_values_that_differ_only_in_a_constant_or_a_weight_stay_apart():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4))

        def forward(self, x):
            rows = x.shape[0]
            return x + self.a * rows, x + self.b * rows, x + self.a.roll(rows), x + (self.a + rows)

    model = Scaled()
    program = hlow.export(model, (randn(2, 4),), dynamic_shapes=[ROWS])
    for rows in 2, 3, 5, 2:
        x = randn(rows, 4)
        assert_same(program(x), model(x))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_export_holds_its_weights_once(layout):
    def convolutions(count):
        layers = (nn.Conv2d(512, 512, 3, padding=1) for _ in range(count))  # 9 MB each
        return nn.Sequential(*layers).to(memory_format=layout)

    x, model = randn(1, 512, 2, 2), convolutions(10)
    hlow.export(convolutions(1), (x,))(x)
    before, expected = resident_megabytes(), model(x)
    program = hlow.export(model, (x,))
    model[0].weight.zero_()
    assert_same(program(x), expected, check_stride=False)
    assert resident_megabytes() - before < 1.5 * 90
