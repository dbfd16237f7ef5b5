"""Collectives: their results on replicas and across processes, their text, and their refusals."""

import functools
import re

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import command
import hlow
import hlow.distributed
from consumer import verifies
from harness import Function, randn
from ranks import collectives, fake_world, on_ranks
from ranks.collectives import listed, named


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("size", [2, 4])
def test_every_collective_matches_gloo(size, tmp_path):
    archive = tmp_path / "all.pt2"
    ranks = on_ranks(size, collectives.run_all, archive)
    for expected, across_processes in ranks:
        assert_equal(across_processes, expected)
        del expected["uneven"]

    groups = {"0": range(size)} | ({"1": [[0, 2], [1, 3]]} if size == 4 else {})
    program = hlow.load(archive, replicas=size, groups=groups)
    in_one_process = program.call_replicas([(collectives.inputs(r),) for r in range(size)])
    assert_equal(in_one_process, [expected for expected, _ in ranks])
    assert verifies(program.stablehlo())


def on_replicas(function, *rows, groups=None, **options):
    """Each of `rows` has one argument of the function for each replica."""
    size = len(rows[0])
    calls = list(zip(*rows, strict=True))
    program = hlow.export(
        function, calls[0], replicas=size, groups=groups or {"g": range(size)}, **options
    )
    return program.call_replicas(calls)


def total(x, op="sum"):
    return named.wait_tensor(named.all_reduce(x, op, "g"))


# ---- The command line


@pytest.mark.parametrize("release", command.RELEASES)
def test_archives_of_every_release(release, tmp_path):
    folder = command.ARCHIVES / release
    stored = np.load(folder / "all_reduce_legacy.npz")
    alone = command.results(tmp_path, folder / "all_reduce_legacy.pt2")
    np.testing.assert_array_equal(alone["out_0"], stored["out_0"])
    stored = np.load(folder / "all_reduce.npz")
    pair = command.results(tmp_path, folder / "all_reduce.pt2", "--replicas=2", "--group=0=0,1")
    np.testing.assert_array_equal(pair["out_0"], np.stack([2 * stored["in_0"]] * 2))


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    def forward(x):
        return listed.wait_tensor(listed.all_reduce(x, "sum", "", [0, 1, 2, 3], 4))

    with fake_world(4):
        return command.export(tmp_path_factory.mktemp("four") / "four.pt2", forward, randn(2, 3))


def test_listed_ranks_need_no_options_to_lower(four):
    text = command.succeeds("lower", four)
    assert re.findall(r"stablehlo\.all_reduce.*dense<(.*)> : tensor<1x4xi64>", text) == [
        "[[0, 1, 2, 3]]"
    ]
    assert verifies(text)
    assert hlow.load(four).stablehlo() == text


@pytest.mark.parametrize("spelling", ["files", "names", "rows"])
def test_each_replica_gets_its_own_input(four, spelling, tmp_path):
    xs = np.arange(24, dtype=np.float32).reshape(4, 2, 3) ** 2
    files = [tmp_path / f"{i}.npy" for i in range(5)]
    for path, x in zip(files, [*xs, xs], strict=True):
        np.save(path, x)
    operands = {"files": files[:4], "names": [f"x={each}" for each in files[:4]], "rows": files[4:]}
    saved = command.results(tmp_path, four, "--replicas", 4, *operands[spelling])
    np.testing.assert_array_equal(saved["out_0"], np.stack([xs.sum(0)] * 4))


def test_the_command_refuses_what_it_would_have_to_guess(four):
    by_name = command.LATEST / "all_reduce.pt2"
    for verb in ("run", "lower", "bench"):
        assert "process group '0' are unknown" in command.refusal(verb, by_name, "--replicas=2")
    assert "--replicas 4" in command.refusal("run", four)
    assert "names rank 2" in command.refusal("run", four, "--replicas=2")
    assert "has rank 2" in command.refusal("run", by_name, "--replicas=2", "--group=0=0,2")
    assert "rank 1 twice" in command.refusal("lower", by_name, "--group=0=0,1", "--group=0=1")
    for group in ("0", "0=", "0=a", "0=-1"):
        assert command.hlow("run", by_name, f"--group={group}").returncode == 2
    assert "unknown" in command.info(by_name)["unsupported"][0]["reason"]
    assert "unsupported\n  nothing" in command.succeeds("info", by_name, "--group=0=0,1")
    assert '"median_ms"' in command.succeeds("bench", four, "--replicas=4", "--calls=2", "--json")


# ---- Text


def test_text_has_the_groups():
    def forward(x):
        return (
            total(x),
            named.all_gather_into_tensor(x, 2, "g"),
            named.reduce_scatter_tensor(x, "max", 2, "g"),
            named.all_to_all_single(x, [1, 1], [1, 1], "g"),
            hlow.distributed.permute(x, [1, 0], "g"),
        )

    text = hlow.export(forward, (randn(2),), replicas=4, groups={"g": [[0, 2], [3, 1]]}).stablehlo()
    assert re.findall(r'"stablehlo\.(\w+)".*dense<(.*)> : tensor<\dx2xi64>', text) == [
        *((op, "[[0, 2], [3, 1]]") for op in ("all_reduce", "all_gather", "reduce_scatter")),
        ("all_to_all", "[[0, 2], [3, 1]]"),
        ("collective_permute", "[[0, 2], [2, 0], [3, 1], [1, 3]]"),
    ]
    assert verifies(text)


def test_python_finds_groups_through_torch_distributed():
    def forward(x):
        dist.all_reduce(x, group=pair)
        return functional.permute_tensor(x, [1, 2, 3, 0], dist.group.WORLD)

    with fake_world(4, rank=1):
        pair = dist.new_group([1, 3])
        text = hlow.export(forward, (randn(2),)).stablehlo()
        program = hlow.export(forward, (randn(2),), replicas=4)
    assert "[[1, 3], [0, -1], [2, -1]]" in text and "custom_call" not in text
    xs = [torch.full([2], 10.0**i) for i in range(4)]
    results = program.call_replicas([(x,) for x in xs])
    assert [x[0] for x in xs] == [1, 1010, 100, 1010]
    assert [x[0] for x in results] == [1010, 1, 1010, 100]


# ---- Replicas


def test_groups_that_do_not_tile_the_world():
    def forward(x):
        return (
            total(x.float(), "avg"),
            total(x, "bor"),
            named.broadcast(x, 1, "g"),
            named.all_gather_into_tensor(x[:1], 3, "g"),
            named.reduce_scatter_tensor(x, "sum", 3, "g"),
            named.all_to_all_single(x, [1] * 3, [1] * 3, "g"),
        )

    xs = list(3 * torch.arange(12).view(4, 3))
    order = [3, 0, 2]
    results = on_replicas(forward, xs, groups={"g": order})
    members = torch.stack([xs[rank] for rank in order])
    for i, rank in enumerate(order):
        either = members[0] | members[1] | members[2]
        expected = members.sum(0) / 3, either, xs[0], members[:, 0], members.sum(0)[i : i + 1]
        assert_equal(results[rank], (*expected, members[:, i]))
    x = xs[1]
    assert_equal(results[1], (x.float(), x, x, 0 * x, 0 * x[:1], x))


def test_extremes_keep_nan_and_groups_may_differ_in_size():
    xs = [torch.tensor([1.0, torch.nan]), torch.tensor([torch.nan, 2.0]), torch.tensor([5.0, 6.0])]
    results = on_replicas(lambda x: total(x, "max"), xs, groups={"g": [[0, 1], [2]]})
    assert_equal(results, [torch.full([2], torch.nan)] * 2 + [xs[2]])


@pytest.mark.parametrize("shapes", ["specialised", "bounded"])
def test_sizes_that_vary(shapes):
    def forward(x):
        whole = named.all_gather_into_tensor(x, 2, "g")
        return total(x), whole, named.reduce_scatter_tensor(whole, "sum", 2, "g")

    varying = ({0: torch.export.Dim("rows", max=9)},)
    program = hlow.export(
        forward, (randn(3, 2),), None, varying, shapes=shapes, replicas=2, groups={"g": [0, 1]}
    )
    a, b = randn(2, 5, 2)
    expected = [(a + b, torch.cat([a, b]), 2 * x) for x in (a, b)]
    assert_equal(program.call_replicas([(a,), (b,)]), expected)
    assert verifies(program.stablehlo())


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64).eval()
        self.register_buffer("own", torch.zeros(()))
        self.register_buffer("shared", torch.zeros(()))

    def forward(self, x, index):
        self.own += 1 + x[0, 0]
        self.shared += total(x[0, index].sum())
        return self.norm(self.linear(x)), torch.rand(4)


def test_replicas_have_their_own_state_and_random_numbers_and_share_a_failure():
    model, (a, b) = Counter(), torch.randint(9, (2, 4, 64)).float()
    good, bad = torch.tensor([1]), torch.tensor([64])
    program = hlow.export(model, (a, good), replicas=2, groups={"g": [0, 1]})
    (first, noise), (second, other_noise) = program.call_replicas([(a, good), (b, good)])
    torch.testing.assert_close([first, second], [model.norm(model.linear(x)) for x in (a, b)])
    assert not torch.equal(noise, other_noise)
    with pytest.raises(hlow.Error, match=r"replica 1: index 64 is out of range") as caught:
        program.call_replicas([(a, good), (b, bad)])
    assert caught.value.source.startswith("self.shared +=")
    program.call_replicas([(a, good), (b, good)])
    for replica, x in enumerate((a, b)):
        state = program.state_dict(replica)
        assert (state["own"], state["shared"]) == (3 * (1 + x[0, 0]), 2 * (a + b)[0, 1])


def test_replicas_must_agree_on_a_branch_or_a_loop_with_a_collective():
    def forward(x, flag, trips):
        x = torch.cond(flag, lambda x: total(x).clone(), lambda x: -x, (x,))
        step = lambda i, x: (i + 1, total(x).clone())  # noqa: E731
        return torch.while_loop(lambda i, x: i < trips, step, (torch.tensor(0), x))[1]

    x, yes, two = torch.ones(2), torch.tensor(True), torch.tensor(2)
    program = hlow.export(forward, (x, yes, two), replicas=2, groups={"g": [0, 1]})
    assert_equal(program.call_replicas([(x, yes, two), (2 * x, yes, two)]), [12 * x] * 2)
    for other in ((x, ~yes, two), (x, yes, two + 1)):
        with pytest.raises(hlow.Error, match="replicas disagree"):
            program.call_replicas([(x, yes, two), other])


def test_the_cache_tells_replicas_and_groups_apart():
    exported = torch.export.export(Function(total), (torch.ones(7),))
    cases = {(2, (0, 1)): [3, 3], (3, (0, 1)): [3, 3, 4], (3, (0, 2)): [5, 2, 5]}
    for hits in (0, 1):
        for (size, ranks), expected in cases.items():
            before = hlow.metrics()["cache_hits"]
            program = hlow.load(exported, replicas=size, groups={"g": ranks})
            results = program.call_replicas([(torch.full([7], 2.0**i),) for i in range(size)])
            assert [x[0] for x in results] == expected
            assert hlow.metrics()["cache_hits"] - before >= hits


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: named.all_reduce(x, "sum", "other"), "group 'other' are unknown"),
        (lambda x: total(x, "median"), "must be one of"),
        (lambda x: total(x, "band"), "does not apply to float32"),
        (lambda x: total(x.long(), "avg"), "does not apply to int64"),
        (lambda x: named.all_gather_into_tensor(x, 3, "g"), "traced for a group of 3"),
        (lambda x: named.reduce_scatter_tensor(x, "sum", 2, "g"), "must be a multiple"),
        (lambda x: named.broadcast(x, 2, "g"), "has no rank 2"),
        (lambda x: named.all_to_all_single(x, [1, 2], [1, 2], "g"), "uneven splits"),
        (lambda x: hlow.distributed.permute(x, [0, 1, 2], "g"), "a target for each"),
    ],
)
def test_bad_collectives_are_refused(function, message):
    with pytest.raises(hlow.Error, match=message):
        on_replicas(function, [randn(3)] * 2)


def test_bad_calls_are_refused():
    def forward(x):
        return total(x.add_(1))

    x, varying = torch.zeros(3), ({0: torch.export.Dim.DYNAMIC},)
    program = hlow.export(forward, (x,), None, varying, replicas=2, groups={"g": [0, 1]})
    for call, message in [
        (lambda: program(x), "use its call_replicas"),
        (lambda: program.call_replicas([(x,)]), "for each of 2 replicas"),
        (lambda: program.call_replicas([x, x]), "a tuple of arguments"),
        (lambda: program.call_replicas([(x,), (x,)]), "of another replica"),
        (lambda: program.call_replicas([(x,), (torch.zeros(4),)]), "replicas 0 and 1 differ"),
        (lambda: program.state_dict(2), "no replica 2"),
        (lambda: hlow.export(forward, (x + 0,), groups={"g": [0]}), "`groups` needs it"),
        (lambda: hlow.export(forward, (x + 0,), replicas=2, groups={"g": "01"}), "maps a name"),
        (lambda: hlow.export(forward, (x + 0,), replicas=300), "at most 256"),
    ]:
        with pytest.raises(hlow.Error, match=message):
            call()
    assert not x.any()


def test_a_slow_replica_is_waited_for(tmp_path, monkeypatch):
    """XLA would log and then abort. These flags have it do so at once, and not in a minute."""

    def forward(x, rounds):
        start = torch.zeros_like(rounds), x
        _, y = torch.while_loop(lambda i, _: i < rounds, lambda i, y: (i + 1, y.sin() + 1), start)
        return total(y)

    archive = command.export(tmp_path / "slow.pt2", forward, torch.ones(3), torch.tensor(1))
    np.savez(tmp_path / "in.npz", x=np.ones((2, 3), "f4"), rounds=np.array([0, 10**6]))
    flags = [
        f"--xla_cpu_collective_call_{n}_timeout_seconds=0" for n in ("warn_stuck", "terminate")
    ]
    monkeypatch.setenv("XLA_FLAGS", " ".join(flags))
    options = "--replicas", 2, "--group", "g=0,1"
    results = command.results(tmp_path, archive, tmp_path / "in.npz", *options)
    fixed_point = functools.reduce(lambda y, _: np.sin(y) + 1, range(100), 1.0)
    np.testing.assert_allclose(results["out_0"], 1 + fixed_point, rtol=1e-6)
