"""A forward pass, a backward pass and an update as one program."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.export import Dim

import hlow
import train_step
from c_example import run_example
from harness import assert_same, load_saved, randn


def eager_step(model, optimizer, loss, *args):
    optimizer.zero_grad()
    results = loss(model, *args)
    torch.utils._pytree.tree_leaves(results)[0].backward()
    optimizer.step()
    return results


def follows_eager(model, optimizer, loss, batches, **options):
    before = copy.deepcopy(model.state_dict())
    program = load_saved(hlow.training_step(model, optimizer, loss, batches[0], **options))
    assert_same(dict(model.state_dict()), dict(before), rtol=0, atol=0)
    for batch in batches:
        assert_same(program(*batch), eager_step(model, optimizer, loss, *batch))
    state = program.state_dict()
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        assert_same(state[name], tensor.detach())
    return program


def squared_error(model, x):
    return (model(x) - 1).square().mean()


BATCHES = [(randn(4, 3, seed=seed),) for seed in range(7)]
OPTIMIZERS = {
    "SGD": lambda p: optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.1, nesterov=True),
    "Adam": lambda p: optim.Adam(p, 0.1, weight_decay=0.1, amsgrad=True, fused=True),
    "AdamW": lambda p: optim.AdamW([{"params": [x], "lr": 0.1 / x.dim()} for x in p], foreach=True),
    "RMSprop": lambda p: optim.RMSprop(p, momentum=0.5, centered=True),
}
OTHERS = ["Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "Rprop"]


@pytest.mark.parametrize(
    "name", [*OPTIMIZERS, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]
)
def test_optimizers(name):
    torch.manual_seed(0)
    model = nn.Linear(3, 2)
    optimizer = OPTIMIZERS.get(name, getattr(optim, name))(model.parameters())
    follows_eager(model, optimizer, squared_error, BATCHES)


class Awkward(nn.Module):
    """It has tied, frozen and unused parameters, a composite and a buffer that it reassigns."""

    def __init__(self):
        super().__init__()
        self.embed, self.unused = nn.Embedding(5, 4), nn.Parameter(torch.ones(2))
        self.norm = hlow.composite("test.norm")(nn.LayerNorm(4))
        self.head = nn.Linear(4, 5)
        self.head.weight = self.embed.weight
        self.head.bias.requires_grad_(False)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, tokens):
        self.seen = self.seen + tokens.sum()
        return self.head(self.norm(self.embed(tokens)))


def test_a_schedule_clipping_further_results_and_a_varying_batch():
    torch.manual_seed(0)
    model = Awkward()
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9, dampening=0.5)
    optimizer.register_step_pre_hook(
        lambda *_: (nn.utils.clip_grad_norm_(model.parameters(), 0.1), None)[1]
    )

    def loss(model, tokens, rate):
        optimizer.param_groups[0]["lr"] = rate
        scores = model(tokens)
        return F.cross_entropy(scores, tokens.flip(0)), {"best": scores.argmax(1)}

    batches = [(torch.arange(n) % 5, torch.tensor(1 / n)) for n in (6, 3, 6)]
    with pytest.raises(hlow.Error, match="take that one before tracing"):
        hlow.training_step(model, optimizer, loss, batches[0])
    eager_step(model, optimizer, loss, *batches[0])
    program = follows_eager(model, optimizer, loss, batches, dynamic_shapes=[{0: Dim.AUTO}, None])
    assert "stablehlo.composite" in program.stablehlo(shapes="sample")


def test_a_bad_batch_changes_nothing():
    model = nn.Linear(3, 2)
    args = randn(2, 3), torch.tensor([0, 1])
    step = hlow.training_step(model, optim.SGD(model.parameters()), train_step.loss, args)
    program = hlow.load(step)
    with pytest.raises(hlow.Error, match="out of"):
        program(args[0], torch.tensor([0, 2]))
    assert_same(program.state_dict(), dict(model.state_dict()), rtol=0, atol=0)


def test_refusals():
    model = nn.Linear(3, 2)
    with pytest.raises(hlow.Error, match="not the model's"):
        hlow.training_step(model, optim.SGD([torch.ones(1)]), squared_error, BATCHES[0])
    with pytest.raises(hlow.Error, match="must be a loss"):
        hlow.training_step(model, optim.SGD(model.parameters()), lambda m, x: m(x), BATCHES[0])


def test_the_c_example_follows_eager(tmp_path):
    paths = [tmp_path / name for name in ("step.pt2", "batches.npz", "trained")]
    train_step.main(*paths[:2])
    losses = torch.tensor(list(map(float, run_example("train", tmp_path, *paths).split())))
    model, optimizer = train_step.make_model()
    batches = list(zip(*train_step.make_batches(), strict=True))
    expected = [eager_step(model, optimizer, train_step.loss, *batch) for batch in batches]
    expected = torch.stack(expected).detach()
    # Later on, one activation that rounds to the other side of 0 can set the two apart.
    assert_same(losses[:50], expected[:50])
    assert losses[-10:].mean() < losses[0] / 5

    state = hlow.load(paths[2]).state_dict()
    assert state["1.num_batches_tracked"] == state["optimizer.0.weight.step"] == len(batches)
    assert not model.load_state_dict(state, strict=False).missing_keys
