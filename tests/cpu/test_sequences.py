"""Kernel calls that have been joined into one give what eager does."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import hlow
from harness import assert_same, randn

WIDTHS = 32, 48, 80


class Tangle(nn.Module):
    """Seeded steps on earlier values. Most are kernels, and some are XLA's or write to a cache."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.seed = seed
        self.layers = nn.ModuleDict({f"{a} {b}": nn.Linear(a, b) for a in WIDTHS for b in WIDTHS})
        for width in WIDTHS:
            self.register_buffer(f"cache{width}", torch.randn(2, 40, width))

    def step(self, choices, x, others, positions):
        width = x.shape[-1]
        cache = getattr(self, f"cache{width}")
        layer = self.layers[f"{width} {choices.choice(WIDTHS)}"]
        alike = [each for each in others if each.shape[-1] == layer.out_features]
        steps = {
            lambda: layer(x): 6,
            lambda: layer(x.flatten(0, 1)).view(*x.shape[:2], -1): 2,
            lambda: layer(x) + (choices.choice(alike) if alike else 1): 4,
            lambda: F.layer_norm(x, [width]): 3,
            lambda: x.softmax(-1): 1,
            lambda: F.scaled_dot_product_attention(x, cache, cache): 3,
            lambda: layer(cache.index_copy_(1, positions, x))[:, : x.shape[1]]: 1,
            x.sin: 1,
        }
        return choices.choices(list(steps), list(steps.values()))[0]()

    def forward(self, x, positions):
        choices, values = random.Random(self.seed), [x]
        for _ in range(30):
            values.append(self.step(choices, choices.choice(values[-3:]), values, positions))
        return values[-1], *choices.sample(values, 2)


@pytest.mark.parametrize("seed", range(16))
@torch.no_grad()
def test_random_tangles(seed):
    model, rows = Tangle(seed), Dim("rows", min=2, max=39)
    sizes = ({1: rows}, {0: rows}) if seed % 2 else None
    program = hlow.export(
        copy.deepcopy(model), (randn(2, 9, 32), torch.arange(9)), dynamic_shapes=sizes
    )
    for count in (9, 5, 17) if sizes else (9, 9):
        inputs = randn(2, count, 32), torch.randperm(40)[:count]
        assert_same(program(*inputs), model(*inputs))
    torch.testing.assert_close(dict(program.state_dict()), dict(model.state_dict()))


@pytest.mark.parametrize("reads_old_cache", [False, True])
@torch.no_grad()
def test_an_update_amid_kernels(reads_old_cache):
    layers = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4)))

    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = layers

        def forward(self, x, cache, positions):
            new = cache.index_copy(1, positions, self.layers(x))
            y = F.scaled_dot_product_attention(x, new, new)
            old = cache if reads_old_cache else new
            return self.layers(F.scaled_dot_product_attention(y, old, old)), new

    inputs = randn(2, 9, 32), randn(2, 40, 32), torch.arange(9) + 3
    before = inputs[1].clone()
    assert_same(hlow.export(Step(), inputs)(*inputs), Step()(*inputs))
    assert torch.equal(inputs[1], before)


@torch.no_grad()
def test_chunks_are_not_all_in_memory_at_once():
    class Chunked(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(32, 8192)

        def forward(self, x):
            return torch.cat([self.layer(chunk).prod(-1) for chunk in x.chunk(16)])

    x, chunk_bytes = torch.zeros(16 * 512, 32), 512 * 8192 * 4
    call = hlow.export(Chunked(), (x,)).compile(x)["executables"][0]
    assert call["temporary_bytes"] < 4 * chunk_bytes
