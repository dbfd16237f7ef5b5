"""hlow.to_jax, in JAX's default of 32 bits unless a test says otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import hlow
from consumer import to_numpy, to_torch
from harness import assert_same, randn


@pytest.fixture(autouse=True)
def default_width():
    with jax.enable_x64(False):
        yield


def as_torch(tree):
    return jax.tree.map(lambda x: to_torch(np.asarray(x)), tree)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(9, 4), nn.Linear(4, 3)
        self.register_buffer("salt", torch.tensor(2**40 + 1))

    def forward(self, tokens, *, mask):
        scores = self.head(self.table((tokens + self.salt) % 9)) * mask
        return {"scores": scores, "best": scores.argmax(-1), "nothing": None}


def test_under_jit_vmap_and_neither():
    model, tokens, mask = Classifier(), torch.tensor([[1, 8, 3], [0, 2, 2]]), randn(2, 3, 1)
    length = {0: torch.export.Dim("length", max=4)}
    shapes = {"tokens": length, "mask": length}
    f = hlow.to_jax(hlow.export(model, (tokens[0],), {"mask": mask[0]}, dynamic_shapes=shapes))
    for function, part in (jax.jit(f), 0), (f, np.s_[1, :2]), (jax.jit(jax.vmap(f)), np.s_[:]):
        got = as_torch(function(tokens[part].numpy(), mask=mask[part].numpy()))
        expected = model(tokens[part], mask=mask[part])
        assert got["nothing"] is None
        assert_same([got["scores"], got["best"]], [expected["scores"], expected["best"].int()])
    with pytest.raises(hlow.Error, match="at most 4"):
        jax.jit(f)(jnp.zeros(5, int), mask=jnp.ones((5, 1)))
    with pytest.raises(hlow.Error, match="'mask' has the wrong dtype"):
        f(jnp.zeros(2, int), mask=jnp.ones((2, 1), int))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_among_other_operations(dtype):
    model, x = nn.Linear(4, 4).to(dtype), randn(2, 4, dtype=dtype)
    with jax.enable_x64(dtype == torch.float64):
        f = hlow.to_jax(hlow.export(model, (x,)))
        got = jax.jit(lambda x: f(-f(x)))(to_numpy(x))
    assert_same(as_torch(got), model(-model(x)))


def test_state_goes_in_and_comes_out():
    model, x = nn.BatchNorm1d(3), randn(4, 3)
    f = hlow.to_jax(hlow.export(model, (x,)))
    with pytest.raises(hlow.Error, match=r"writes to running_mean.*f\.apply"):
        f(x)
    model.weight.data += 1
    state = f.state | {"weight": model.weight.data.numpy()}
    for _ in range(2):
        y, state = jax.jit(f.apply)(state, x.numpy())
        assert_same(as_torch(y), model(x))
    assert state["num_batches_tracked"] == 2
    assert_same(as_torch(state["running_var"]), model.running_var)
    with pytest.raises(hlow.Error, match=r"bias must be float32\[3\]"):
        f.apply(state | {"bias": jnp.ones(4)}, x)


def test_random_numbers_come_from_a_key():
    f, x = jax.jit(hlow.to_jax(hlow.export(nn.Dropout(), (torch.ones(64),)))), jnp.ones(64)
    first, again, other = (f(x, rng_key=jax.random.key(seed)) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and set(first.tolist()) == {0, 2}
    with pytest.raises(hlow.Error, match="pass rng_key"):
        f(x)


def test_numbers_are_static():
    f, x = hlow.to_jax(hlow.export(lambda x, n: x * n, (torch.ones(2), 3))), jnp.ones(2)
    assert jax.jit(f, static_argnums=1)(x, 3).tolist() == [3, 3]
    with pytest.raises(hlow.Error, match="make it static"):
        jax.jit(f)(x, 3)
    with pytest.raises(hlow.Error, match="fixed at 3"):
        f(x, 4)


def test_a_size_that_depends_on_data_is_refused():
    with pytest.raises(hlow.Error, match="depends on data"):
        hlow.to_jax(hlow.export(lambda x: x[x > 0], (randn(3),)))(jnp.ones(3))
