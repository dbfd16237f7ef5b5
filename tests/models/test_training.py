"""Training through torch.compile and on the device follows eager's losses, and stops compiling."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import hlow
from compiling import compiled, strictly  # noqa: F401
from harness import compilations, randn
from models import MODELS


class Classifier(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, inputs, labels):
        return F.cross_entropy(self.network(inputs).flatten(0, -2), labels.flatten())


class TinyLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 8)
        self.norm = nn.LayerNorm(8)

    def forward(self, tokens):
        x = self.norm(self.table(tokens))[:, None]
        attended = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return F.gelu(attended) @ self.table.weight.T


def integers(limit, *shape, seed):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(seed))


def images(count, size, classes):
    return [(randn(count, 3, size, size, seed=i), integers(classes, count, seed=i)) for i in (0, 1)]


def texts(count, length, words):
    tokens = [integers(words, count, length + 1, seed=i) for i in (0, 1)]
    return [(each[:, :-1].clone(), each[:, 1:].clone()) for each in tokens]


def tiny_convolutional():
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5)), images(4, 6, 5)


# The network, and its batches. distilgpt2 stays in eval mode: dropout would draw other numbers.
TASKS = {
    "tiny_convolutional": tiny_convolutional,
    "tiny_language": lambda: (TinyLanguageModel(), texts(2, 5, 20)),
    "resnet18": lambda: (MODELS["resnet18"]()[0].train(), images(4, 64, 1000)),
    "distilgpt2": lambda: (MODELS["distilgpt2"]()[0], texts(1, 16, 20000)),
}
# Rounding can put one input of a ReLU on the other side of zero, which moves ResNet's first
# gradient by 3%. At higher rates, with batches this small, training then takes another course.
OPTIMIZERS = {
    "sgd": lambda parameters, lr=1e-5: torch.optim.SGD(parameters, lr, momentum=0.9),
    "adamw": lambda parameters, lr=1e-5: torch.optim.AdamW(parameters, lr),
}


def train(model, optimizer, batches, steps, step=None):
    """The loss at each step, and the number of programs by then. The learning rate falls."""
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
    device = next(model.parameters()).device
    losses, programs = [], []
    for i in range(steps):
        optimizer.zero_grad()
        loss = model(*(x.to(device) for x in batches[i % len(batches)]))
        loss.backward()
        (step or optimizer.step)()
        schedule.step()
        if device.type == "hlow":
            hlow.sync()
        losses.append(loss.item())
        programs.append(compilations())
    return losses, programs


def assert_follows(losses, expected):
    assert expected[-2] < 0.99 * expected[0]  # The same batch, so the weights have moved.
    # Each step feeds float32's rounding, 1e-7 of sums of thousands of terms, into the next.
    assert losses == pytest.approx(expected, abs=1e-3 * expected[0])


@pytest.mark.parametrize("way", ["compile", "device"])
@pytest.mark.parametrize(
    ("task", "optimizer"),
    [
        ("tiny_convolutional", "adamw"),
        ("tiny_language", "sgd"),
        *(
            pytest.param(task, optimizer, marks=pytest.mark.slow)
            for task in ("resnet18", "distilgpt2")
            for optimizer in OPTIMIZERS
        ),
    ],
)
def test_follows_eager(task, optimizer, way):
    network, batches = TASKS[task]()
    steps, rate = (6, [1e-2]) if task.startswith("tiny") else (20, [])
    reference = Classifier(network)
    model = copy.deepcopy(reference)
    model = compiled(model, fullgraph=True) if way == "compile" else model.to(hlow.device())
    (losses, programs), (expected, _) = (
        train(each, OPTIMIZERS[optimizer](each.parameters(), *rate), batches, steps)
        for each in (model, reference)
    )
    assert_follows(losses, expected)
    assert programs[-1] == programs[2]


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        (torch.optim.AdamW, {"lr": torch.tensor(1e-2)}),
        (torch.optim.AdamW, {"lr": 1e-2, "foreach": True}),
        (torch.optim.SGD, {"lr": 1e-1, "momentum": 0.9}),
    ],
)
def test_a_compiled_optimizer_step(optimizer, settings):
    reference = Classifier(nn.Linear(3, 2, bias=False))
    model, batches = copy.deepcopy(reference), [(randn(4, 3), integers(2, 4, seed=0))]
    ours, eagers = (
        optimizer(m.parameters(), **copy.deepcopy(settings)) for m in (model, reference)
    )
    before = hlow.metrics()["executions"]
    losses, programs = train(model, ours, batches, 6, compiled(lambda: ours.step()))
    assert hlow.metrics()["executions"] >= before + 6
    assert_follows(losses, train(reference, eagers, batches, 6)[0])
    assert programs[-1] == programs[2]


def test_distributed_data_parallel_splits_the_graph(tmp_path):
    reference = Classifier(nn.Sequential(*(nn.Linear(600, 600) for _ in range(2))))
    batches = [(randn(n, 600), integers(2, n, seed=0)) for n in (2, 3)]
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(reference), bucket_cap_mb=1)
        before = hlow.metrics()["executions"]
        (losses, _), (expected, _) = (
            train(each, torch.optim.SGD(each.parameters(), 0.1), batches, 4)
            for each in (compiled(parallel), reference)
        )
    finally:
        torch.distributed.destroy_process_group()
    assert_follows(losses, expected)
    assert hlow.metrics()["executions"] > before + 4 * 2
