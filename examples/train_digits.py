"""Trains a small convolutional network on handwritten digits, and saves it as digits.pt2.

It needs PyTorch and scikit-learn. The images are scikit-learn's copy of "Optical Recognition of
Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).

The archive's sample input is one held-out image of each digit, from 0 to 9.
"""

import pathlib
import re

import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = pathlib.Path(__file__).resolve().parent
HELD_OUT = 360


class Digits(nn.Module):
    """Takes images of 8 by 8 pixels from 0 to 1. Gives the probability of each digit."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1, bias=False),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, images):
        return self.layers(images).softmax(1)


def train(model, images, labels):
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(20):
        for batch in torch.randperm(len(images)).split(64):
            scores = model.layers(images[batch])
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels[batch]).backward()
            optimizer.step()
    model.eval()


def shorten_paths(program):
    """Stack traces name files by absolute path, which means nothing on another machine."""
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            trace = re.sub(r'[^"]*/(?:site|dist)-packages/', "", trace)
            node.meta["stack_trace"] = trace.replace(f"{HERE.parent}/", "")


def main():
    torch.manual_seed(0)
    data = load_digits()
    images = torch.tensor(data.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(data.target)

    model = Digits()
    train(model, images[:-HELD_OUT], labels[:-HELD_OUT])
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    print(f"held-out accuracy: {(model(images).argmax(1) == labels).float().mean():.1%}")

    samples = torch.stack([images[labels == digit][0] for digit in range(10)])
    batch = torch.export.Dim("batch", min=1, max=4096)
    program = torch.export.export(model, (samples,), dynamic_shapes=({0: batch},))
    shorten_paths(program)
    torch.export.save(program, HERE / "digits.pt2")


if __name__ == "__main__":
    main()
