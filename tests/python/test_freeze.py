"""A frozen weight follows every change, and the snapshots of export and the device follow none."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import hlow
from compiling import compiled, strictly  # noqa: F401
from harness import assert_same, compilations, randn
from hlow import _core
from hlow._compile import contents
from ranks import on_ranks
from ranks.frozen import changed_by_collectives

WIDTH = 160  # A matrix of this width is too large to be read on every call, and a vector is not.


def frozen(module):
    return compiled(module, options={"freeze": True})


def make_model():
    norms = nn.BatchNorm1d(4), nn.InstanceNorm1d(4, track_running_stats=True)
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), *norms).eval(), randn(2, 4, WIDTH) * 3 + 2


def train_mode_pass(model, x):
    model.train()(x)
    model.eval()


def fused_step(model, _):
    model[0].weight.grad = torch.ones(WIDTH, WIDTH)
    torch.optim.Adam([model[0].weight], lr=0.1, fused=True).step()


def assign_data_twice(model, _):
    """The second tensor may take the address of the original."""
    for _ in range(2):
        model[0].weight.data = model[0].weight.data.flip(0) * 2


CHANGES = [
    train_mode_pass,
    fused_step,
    assign_data_twice,
    lambda model, _: model[0].weight.data[77, 5].add_(1),
    lambda model, _: model[0].bias.data.neg_(),
    lambda model, _: model[0].weight.detach().numpy()[3].fill(0),
    lambda model, _: model.load_state_dict(make_model()[0].state_dict()),
]


@torch.no_grad()
def test_every_way_of_changing_a_weight_is_seen():
    model, x = make_model()
    run = frozen(model)
    for change in [lambda *_: None, *CHANGES]:
        change(model, x)
        assert_same(run(x), model(x))
        before = compilations()
        assert_same(run(x), model(x))
        assert compilations() == before
    assert hlow.metrics()["recompiles"][-1]["reason"] == "a frozen weight changed"


@torch.inference_mode()
def test_a_model_built_in_inference_mode():
    model, x = make_model()
    run = frozen(model)
    for _ in range(2):
        assert_same([run(x), run(x)], [model(x)] * 2)
        model.load_state_dict(make_model()[0].state_dict())
        train_mode_pass(model, x)


@torch.no_grad()
def test_loading_the_same_weights_prepares_nothing():
    model, x = make_model()
    run = frozen(model)
    run(x)
    before = compilations()
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    assert_same(run(x), model(x))
    assert compilations() == before


def plain(_):
    return randn(WIDTH, WIDTH)


def loaded(path, **options):
    torch.save(randn(WIDTH, WIDTH), path)
    return torch.load(path, **options)


def mapped(path):
    return loaded(path, mmap=True)


def mapped_shared(path):
    randn(WIDTH, WIDTH).numpy().tofile(path)
    return torch.from_file(str(path), shared=True, size=WIDTH**2).view(WIDTH, WIDTH)


def from_numpy(_):
    return torch.from_numpy(np.ones((WIDTH, WIDTH), np.float32))


def with_gaps(_):
    return randn(WIDTH, 2 * WIDTH)[:, ::2]


@pytest.mark.parametrize("make", [plain, loaded, mapped, mapped_shared, from_numpy, with_gaps])
@pytest.mark.parametrize("array_first", [False, True])
def test_one_changed_element_shows_in_any_memory(make, array_first, tmp_path):
    tensor = make(tmp_path / "weight")
    elements = tensor.numpy() if array_first else tensor.data
    seen = {contents.checksum(tensor), contents.checksum(tensor)}
    for count, index in enumerate([(0, 0), (-1, -1), (80, 80)], 1):
        assert len(seen) == count
        elements[index] += 1
        seen |= {contents.checksum(tensor), contents.checksum(tensor)}
    assert len(seen) == 4


@torch.no_grad()
@pytest.mark.parametrize("make", [plain, loaded, mapped])
def test_a_large_weight_that_stays_is_not_read_again(make, tmp_path, monkeypatch):
    layer, x = nn.Linear(WIDTH, WIDTH, bias=False), randn(WIDTH)
    layer.weight = nn.Parameter(make(tmp_path / "weight"))
    run = frozen(layer)
    assert_same([run(x), run(x)], [layer(x)] * 2, rtol=1e-4, atol=1e-4)  # Sums of 160 terms.
    run(x)
    monkeypatch.setattr(_core, "checksum", lambda *_: pytest.fail("it was read"))
    run(x)


def test_collectives_are_seen():
    assert on_ranks(2, changed_by_collectives) == [[False, True, True, False], [True] * 4]


@torch.no_grad()
def test_snapshots_follow_no_change_whenever_they_first_run():
    model, x = make_model()
    expected, state = model(x), copy.deepcopy(model.state_dict())
    programs = [hlow.export(model, (x,)), hlow.load(torch.export.export(model, (x,)))]
    weights = {name: each.to(hlow.device()) for name, each in model.state_dict().items()}
    pending = torch.func.functional_call(copy.deepcopy(model), weights, x.to("hlow"))
    for change in CHANGES:
        change(model, x)
    assert_same(pending.cpu(), expected)
    for program in programs:
        assert_same(program(x), expected)
        assert_same(program.state_dict(), dict(state))
