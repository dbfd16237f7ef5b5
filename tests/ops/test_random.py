"""Random operators, against their distributions. The seeds are fixed, so no test is flaky."""

import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats

from harness import Function, fails_like_eager, lowered

aten = torch.ops.aten
N = 20_000
LEAST_P_VALUE = 1e-4


def draw(function, *args, core=False):
    program = lowered(function, *args, core=core)
    torch.manual_seed(0)
    return program(*args)


def assert_follows(sample, distribution):
    """Kolmogorov and Smirnov's test. Counts are first spread evenly over their share of the CDF."""
    x = sample.double().flatten().numpy()
    levels = distribution.cdf(x)
    if hasattr(distribution, "pmf"):
        assert (distribution.pmf(x) > 0).all()
        levels -= np.random.default_rng(0).random(len(x)) * distribution.pmf(x)
    assert stats.kstest(levels, "uniform").pvalue > LEAST_P_VALUE


def assert_all_follow(cases, x, core=False):
    """`cases` pairs functions of `x` with distributions."""
    samples = draw(lambda x: [f(x.clone()) for f, _ in cases], x, core=core)
    for (function, distribution), sample in zip(cases, samples, strict=True):
        expected = function(x.clone())
        assert (sample.dtype, sample.shape) == (expected.dtype, expected.shape)
        assert_follows(sample, distribution)


@pytest.mark.parametrize(("dtype", "core"), [(torch.float32, False), (torch.float64, True)])
def test_continuous(dtype, core):
    cases = [
        (lambda x: torch.rand(N), stats.uniform()),
        (lambda x: torch.randn(N, dtype=dtype), stats.norm()),
        (torch.rand_like, stats.uniform()),
        (lambda x: torch.randn_like(x) - torch.randn_like(x), stats.norm(0, 2**0.5)),
        (lambda x: x.uniform_(-2, 5), stats.uniform(-2, 7)),
        (lambda x: x.normal_(3, 2), stats.norm(3, 2)),
        (lambda x: torch.normal(3, 2, (N,)), stats.norm(3, 2)),
        (lambda x: torch.normal(x, 2), stats.norm(1, 2)),
        (lambda x: torch.normal(-1.0, 3 * x), stats.norm(-1, 3)),
        (lambda x: torch.normal(x[:2, None], x / 2), stats.norm(1, 0.5)),
        (lambda x: x.log_normal_(0.5, 1.5), stats.lognorm(1.5, scale=np.exp(0.5))),
        (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
        (lambda x: x.cauchy_(1, 3), stats.cauchy(1, 3)),
    ]
    assert_all_follow(cases, torch.ones(N, dtype=dtype), core)


def test_complex_parts_share_the_variance():
    z, w = draw(lambda: [f(N, dtype=torch.complex64) for f in (torch.randn, torch.rand)])
    assert_follows(z.real - z.imag, stats.norm())
    assert_follows(torch.view_as_real(w), stats.uniform())


@pytest.mark.parametrize("core", [False, True])
def test_discrete(core):
    cases = [
        (lambda x: torch.randint(-3, 4, (N,)), stats.randint(-3, 4)),
        (lambda x: torch.randint(2**40, (N,)), stats.randint(0, 2**40)),
        (lambda x: torch.randint_like(x, 5), stats.randint(0, 5)),
        (lambda x: x.char().random_(), stats.randint(0, 128)),
        (lambda x: x.byte().random_(256), stats.randint(0, 256)),
        (lambda x: x.bool().random_(), stats.randint(0, 2)),
        (lambda x: x.bfloat16().random_(), stats.randint(0, 257)),
        (lambda x: torch.randint(-(2**63), 2**63 - 1, (N,)) >> 60, stats.randint(-8, 8)),
        (lambda x: (x / 4).bernoulli(), stats.bernoulli(0.25)),
        (lambda x: x.int().bernoulli_(0.9), stats.bernoulli(0.9)),
        (lambda x: x.bool().bernoulli_(x[:1] / 3), stats.bernoulli(1 / 3)),
        (lambda x: x.geometric_(0.2), stats.geom(0.2)),
    ]
    assert_all_follow(cases, torch.ones(N), core)


def test_rounding_stays_inside_the_range():
    def narrow(x):
        return torch.rand_like(x), x.clone().uniform_(1, 2) - 1, torch.randint_like(x, 1000) / 1000

    for sample in draw(narrow, torch.ones(N, dtype=torch.bfloat16)):
        assert 0 <= sample.min() < 0.01 and 0.98 < sample.max() < 1


def test_rejection_samplers():
    alphas, rates = [0.1, 1, 2.5, 1e4], [0.01, 3, 9.9, 10, 200, 1e6]
    trials = [(1, 0.5), (30, 0.1), (30, 0.9), (20, 0.5), (1000, 0.7), (1e7, 1e-6), (1e6, 0.3)]

    def samplers(alpha, rate, count, p, shares):
        return (
            torch._standard_gamma(alpha),
            torch.poisson(rate),
            torch.binomial(count, p),
            torch._sample_dirichlet(shares),
        )

    rows = [alphas, rates, *zip(*trials, strict=True)]
    args = [torch.tensor(row, dtype=torch.float32)[:, None].repeat(1, N) for row in rows]
    *samples, shares = draw(samplers, *args, torch.tensor([0.5, 2, 3]).repeat(N, 1))
    expected = [*map(stats.gamma, alphas), *map(stats.poisson, rates)]
    expected += [stats.binom(int(n), p) for n, p in trials]
    for sample, distribution in zip(torch.cat(samples), expected, strict=True):
        assert_follows(sample, distribution)
    assert_follows(shares[:, 0], stats.beta(0.5, 5))
    torch.testing.assert_close(shares.sum(1), torch.ones(N))


def test_certain_outcomes():
    def certain(count, p):
        return torch.binomial(count, p), torch.poisson(0 * count), torch.bernoulli(p[:2])

    args = torch.tensor([50.0, 50, 0, 50]).double(), torch.tensor([0, 1, 0.5, torch.nan]).double()
    torch.testing.assert_close(draw(certain, *args), certain(*args), equal_nan=True)


def test_permutations_and_categories():
    def pick(weights):
        return (
            torch.randperm(N),
            torch.randperm(0),
            torch.multinomial(weights, N, replacement=True),
            torch.multinomial(weights.expand(N, 5), 3),
        )

    order, empty, repeated, distinct = draw(pick, torch.tensor([0, 1.0, 0, 3, 4]))
    assert order.sort().values.equal(torch.arange(N)) and empty.shape == (0,)
    assert_follows(order[: N // 10], stats.randint(0, N))
    for first in (repeated, distinct[:, 0]):
        assert_follows(first, stats.rv_discrete(values=([1, 3, 4], [1 / 8, 3 / 8, 4 / 8])))
    assert (distinct.sort().values == torch.tensor([1, 3, 4])).all()
    assert_follows(distinct[distinct[:, 0] == 4, 1] == 3, stats.bernoulli(0.75))


def test_dropout():
    def forms(x):
        return (
            F.dropout(x, 0.75),
            aten.native_dropout(x, 0.75, True),
            F.dropout1d(x, 0.75),
            F.alpha_dropout(torch.randn_like(x), 0.3, True),
            F.dropout(x, 1.0),
        )

    plain, (native, mask), by_channel, alpha, nothing = draw(forms, torch.ones(100, 100, 4))
    for sample in (plain, native, by_channel[..., 0]):
        assert_follows(sample / 4, stats.bernoulli(0.25))
    assert mask.equal(native != 0) and (by_channel == by_channel[..., :1]).all()
    assert abs(alpha.mean()) < 0.02 and abs(alpha.std() - 1) < 0.02  # 4 standard errors
    assert not nothing.any()


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (torch.bernoulli, "between 0 and 1"),
        (torch.poisson, "must not be negative"),
        (lambda x: torch.normal(0.0, x), "must not be negative"),
        (lambda x: torch.multinomial(x, 1), "negative, infinite or NaN"),
        (lambda x: torch.multinomial(x.abs() * 0, 2, True), "add up to zero"),
        (lambda x: x.char().random_(200), "does not fit in int8"),
    ],
)
def test_bad_parameters(function, match):
    fails_like_eager(function, torch.tensor([0.5, -0.5]), match=match)


def noise(x):
    return torch.stack([torch.rand_like(x), torch.rand_like(x), torch._standard_gamma(x)])


def test_manual_seed_decides():
    x = torch.ones(8)
    program = lowered(noise, x)

    def two_calls(seed):
        torch.manual_seed(seed)
        return torch.cat([program(x), program(x)])

    assert two_calls(1).equal(two_calls(1))
    assert torch.cat([two_calls(1), two_calls(2)]).unique().numel() == 2 * 2 * 3 * 8


def test_seed_on_the_command_line(tmp_path):
    archive, out = tmp_path / "noise.pt2", tmp_path / "out.npz"
    torch.export.save(torch.export.export(Function(noise), (torch.ones(8),)), archive)

    def run(seed):
        subprocess.run(["hlow", "run", archive, "--seed", str(seed), "-o", out], check=True)
        with np.load(out) as results:
            return results["out_0"]

    first = run(1)
    assert (run(1) == first).all() and (run(2) != first).all()


def test_complex_dropout_drops_both_parts():
    def forms(z):
        return F.dropout(z, 0.5), F.alpha_dropout(z, 0.5, True)

    z = torch.full((64,), 1 + 2j)
    for ours, eagers in zip(draw(forms, z), forms(z), strict=True):
        torch.testing.assert_close(*(torch.view_as_real(y).unique(dim=0) for y in (ours, eagers)))
