"""Writes a model with a custom operator, for custom_op.c to run with its own implementation.

python examples/custom_op.py smooth.pt2
"""

import sys

import torch
from torch import Tensor, nn


@torch.library.custom_op("example::smooth", mutates_args=("average",))
def smooth(average: Tensor, x: Tensor, decay: float = 0.9) -> Tensor:
    """Moves the average towards x, and gives how far x still is from it."""
    average.lerp_(x, 1 - decay)
    return x - average


smooth.register_fake(lambda average, x, decay=0.9: torch.empty_like(x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(3))

    def forward(self, x):
        return smooth(self.average, x.square(), 0.75) + 1


SAMPLE = torch.tensor([1.0, 2.0, 3.0])

if __name__ == "__main__":
    print(torch.ops.example.smooth.default._schema)
    torch.export.save(torch.export.export(Model(), (SAMPLE,)), sys.argv[1])
