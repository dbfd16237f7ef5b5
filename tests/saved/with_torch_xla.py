"""The half of the round trip that needs torch_xla 2.9, and so a Python of its own.

python with_torch_xla.py save DIRECTORY    saves Tiny there
python with_torch_xla.py run DIRECTORY     checks that what is there computes Tiny
"""

import sys

import torch


class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(1, 2, 3, padding=1)
        self.norm = torch.nn.BatchNorm2d(2).eval()
        self.table = torch.nn.Embedding(6, 4)
        self.head = torch.nn.Linear(4, 3)
        self.shift = torch.tensor([0.25, -0.5, 1.0])
        for tensor in [*self.parameters(), self.norm.running_mean]:
            tensor.data = torch.arange(1.0, tensor.numel() + 1).sin().reshape(tensor.shape)

    def forward(self, image, extra, times):
        rows = self.norm(self.conv(image)).relu().mean((1, 2)) + self.table(extra["tokens"])
        scores = self.head(torch.nn.functional.gelu(rows)) * times + self.shift
        return {"scores": scores.softmax(-1), "best": scores.argmax(-1)}


def arguments(phase=0.0):
    image = (torch.arange(32.0) + phase).cos().reshape(2, 1, 4, 4)
    return image, {"unused": torch.zeros(7), "tokens": torch.tensor([5, 2])}, 3


if __name__ == "__main__":
    from torch_xla import stablehlo

    command, directory = sys.argv[1:]
    if command == "save":
        stablehlo.save_as_stablehlo(torch.export.export(Tiny(), arguments()), directory)
    else:
        got = stablehlo.StableHLOGraphModule.load(directory)(*arguments(1.0))
        torch.testing.assert_close({k: v.cpu() for k, v in got.items()}, Tiny()(*arguments(1.0)))
