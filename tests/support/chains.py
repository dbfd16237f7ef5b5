"""Random programs of views and writes.

A step is drawn for the tensors at hand, and then replayed on any like them.
"""

import copy
import random

import torch

from harness import randn

aten = torch.ops.aten


DTYPES = [torch.bool, torch.int16, torch.int64, torch.float32, torch.float64, torch.complex64]


def addresses(t):
    end = t.storage_offset() + sum(n * s for n, s in zip(t.shape, t.stride(), strict=True)) + 1
    return torch.arange(end).as_strided(t.shape, t.stride(), t.storage_offset())


def overlaps_itself(t):
    return addresses(t).unique().numel() < t.numel()


def random_shape(rng, numel):
    sizes = []
    for _ in range(rng.randint(0, 2)):
        sizes.append(rng.choice([n for n in range(1, numel + 1) if numel % n == 0] or [1]))
        numel //= sizes[-1]
    return [*sizes, numel]


def random_view(rng, t, core):
    """Gives a view of a tensor like `t`, or a copy where PyTorch's strides call for one."""
    rank = max(t.dim(), 1)
    a, b = rng.randrange(-rank, rank), rng.randrange(-rank, rank)
    size = t.shape[a] if t.dim() else 1
    start, step = rng.randint(-size, size - 1) if size else 0, rng.randint(1, 3)
    order, shape = rng.sample(range(t.dim()), t.dim()), random_shape(rng, t.numel())
    views = [
        lambda t: aten.slice(t, a, start, None, step),
        lambda t: aten.slice(t, a, None, start or None),
        lambda t: t.select(a, start),
        lambda t: t.permute(order),
        lambda t: t.movedim(a, b),
        lambda t: t.mT,
        lambda t: t.unsqueeze(a),
        lambda t: t.squeeze(),
        lambda t: t.view(shape),
        lambda t: t.reshape(shape),
        lambda t: t.flatten(),
        lambda t: t.ravel(),
        lambda t: t.contiguous(),
        lambda t: t.to(torch.float32),
        lambda t: t.detach(),
        lambda t: t.diagonal(step - 2, a, b),
        lambda t: t.chunk(step, a)[-1],
        lambda t: t.tensor_split(step, a)[0],
        lambda t: t.unbind(a)[start],
    ]
    # Making a graph functional does not keep the meaning of writes through these.
    if not core:
        views += [
            lambda t: t.expand(2, *t.shape),
            lambda t: t.unfold(a, 2, step),
            lambda t: t.as_strided(t.shape[::-1], t.stride()[::-1]),
            lambda t: t.detach().transpose_(a, b),
            lambda t: t.conj(),
            lambda t: t.mH,
            lambda t: t.real,
            lambda t: t.imag,
            lambda t: torch.view_as_real(t),
            lambda t: t.view({torch.int64: torch.int32, torch.int16: torch.uint8}[t.dtype]),
        ]
    return rng.choice(views)


def random_write(rng, t):
    """Writes to a tensor like `t`, from another that may broadcast and be of another dtype."""
    dim, number = rng.randrange(max(t.dim(), 1)), rng.randint(2, 5)
    writes = [
        lambda t, u: t.add_(number),
        lambda t, u: t.neg_(),
        lambda t, u: t.fill_(number),
        lambda t, u: t.zero_(),
        lambda t, u: t.copy_(u),
        lambda t, u: t.add_(u),
        lambda t, u: t.sub_(u, alpha=2),
        lambda t, u: t.add_(t),
        lambda t, u: torch.add(u.expand(t.shape), number, out=t),
        lambda t, u: t.masked_fill_(u != 0, number),
        lambda t, u: t.index_put_((t.real > 0,), t.new_full((), -number)),
        lambda t, u: t.index_fill_(dim, torch.arange(-1, 0), number),
        lambda t, u: t.index_add_(dim, torch.zeros(t.shape[dim], dtype=torch.long), t.clone()),
        lambda t, u: t.tril_(),
        lambda t, u: t.cumsum_(dim),
    ]
    return rng.choice(writes)


def random_step(rng, pool, core):
    """A function that extends or changes a list of tensors like `pool`."""
    recent = max(rng.randrange(len(pool)) for _ in range(2))
    other, kind = rng.randrange(len(pool)), rng.random()
    if kind < 0.55:
        view = random_view(rng, pool[recent], core)
        return lambda pool: pool.append(view(pool[recent]))
    if kind < 0.65 or overlaps_itself(pool[recent]):
        return lambda pool: pool.append(pool[recent] + pool[other])
    write = random_write(rng, pool[recent])
    # What PyTorch gives for an operand that overlaps the destination depends on its loops.
    return lambda pool: write(pool[recent], pool[other].clone())


class Chain(torch.nn.Module):
    """Returns every tensor that its steps made from two inputs, a buffer and a temporary."""

    def __init__(self, seed, core):
        super().__init__()
        rng = random.Random(seed)

        def whole_numbers(*shape):
            parts = (randn(*shape, dtype=torch.int64, seed=rng.randrange(99)) for _ in range(2))
            dtype = rng.choice(DTYPES)
            return (next(parts) + (1j * next(parts) if dtype.is_complex else 0)).to(dtype)

        self.register_buffer("state", whole_numbers(4, 4))
        self.inputs = [whole_numbers(3, 4), whole_numbers(4, 3, 2).permute(2, 1, 0)]
        self.steps = []
        pool = self.start(*copy.deepcopy([*self.inputs, self.state]))
        while len(self.steps) < 30:
            step = random_step(rng, pool, core)
            try:
                step(pool)
            except (RuntimeError, IndexError, KeyError, TypeError):
                continue
            self.steps.append(step)

    @staticmethod
    def start(x, y, state):
        return [x, y, state, y.clone()]

    def forward(self, x, y):
        pool = self.start(x, y, self.state)
        for step in self.steps:
            step(pool)
        return [t.clone() for t in pool]
