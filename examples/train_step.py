"""Writes a training step and its batches, for train.c to run with no Python.

    python examples/train_step.py step.pt2 batches.npz

The network learns which of three spirals a point lies on.
"""

import sys

import numpy as np
import torch
from torch import nn

import hlow


def make_model():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(2, 32, bias=False),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Linear(32, 32),
        nn.ReLU(),
        nn.Linear(32, 3),
    )
    return model, torch.optim.AdamW(model.parameters(), lr=0.01)


def loss(model, points, labels):
    return nn.functional.cross_entropy(model(points), labels)


def make_batches(steps=200, size=64):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(3, (steps, size), generator=generator)
    radius = torch.rand(steps, size, generator=generator)
    angle = 4 * radius + labels * (2 * torch.pi / 3)
    return torch.view_as_real(torch.polar(radius, angle)), labels


def main(archive, batches):
    points, labels = make_batches()
    step = hlow.training_step(*make_model(), loss, (points[0].clone(), labels[0].clone()))
    torch.export.save(step, archive)
    np.savez(batches, points=points, labels=labels)


if __name__ == "__main__":
    main(*sys.argv[1:])
