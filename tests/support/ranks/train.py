"""Data-parallel training, for torchrun. Each rank holds it against eager on the joined batch."""

import datetime
import gc

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional

import hlow

STEPS = 8


class Network(nn.Module):
    """Dynamo does not trace a bare Sequential inside DistributedDataParallel."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm, self.last = nn.Linear(8, 32), nn.LayerNorm(32), nn.Linear(32, 3)

    def forward(self, x):
        return self.last(self.norm(nn.functional.gelu(self.first(x))))


def train(model, rows=slice(None), device="cpu", step=lambda optimizer: optimizer.step()):
    """Gives the parameters after training on those rows of each batch."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    data = torch.Generator().manual_seed(1)
    for _ in range(STEPS):
        x, y = torch.randn(12, 8, generator=data), torch.randint(3, (12,), generator=data)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows].to(device)), y[rows].to(device)).backward()
        step(optimizer)
    return [each.detach().cpu() for each in model.parameters()]


def own_rows():
    return slice(dist.get_rank(), None, dist.get_world_size())


def main():
    expected = train(Network())
    # With buckets this small, Dynamo splits the graph between them.
    dist._DEFAULT_FIRST_BUCKET_BYTES = 256
    wrapped = nn.parallel.DistributedDataParallel(Network(), bucket_cap_mb=0.0005)
    model = torch.compile(wrapped, backend="hlow")
    actual = train(model, own_rows())
    torch.testing.assert_close(actual, expected)
    assert hlow.metrics()["executions"] >= 2 * STEPS

    # Here the collectives are inside the compiled step.
    plain, average = Network(), torch.compile(averaged, backend="hlow", fullgraph=True)
    inside = train(plain, own_rows(), step=lambda optimizer: (average(plain), optimizer.step()))
    torch.testing.assert_close(inside, expected)
    assert not hlow.metrics()["fallbacks"]
    worst = max((a - b).abs().max() for a, b in zip(actual + inside, 2 * expected, strict=True))
    print(f"rank {dist.get_rank()} follows eager to {worst:.1e}\n", end="")


@torch.no_grad()
def averaged(model):
    for parameter in model.parameters():
        parameter.grad.copy_(functional.all_reduce(parameter.grad, "avg", dist.group.WORLD))


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=300))
    main()
    gc.collect()  # DistributedDataParallel would keep Gloo's threads alive into Python's exit.
    dist.destroy_process_group()
