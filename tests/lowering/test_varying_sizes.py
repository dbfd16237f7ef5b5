"""Which executables serve sizes that vary, and that padding never gets in the way."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import hlow
from harness import (
    Function,
    assert_call_matches,
    assert_same,
    compilations,
    load_saved,
    on_accelerator,
    randn,
    resident_megabytes,
)

needs_kernels = pytest.mark.skipif(on_accelerator(), reason="it has no kernels that skip padding")


def export(function, example, *dims, dim=Dim.AUTO):
    """`dims` vary, by default all of them."""
    module = function if isinstance(function, nn.Module) else Function(function)
    shapes = torch.export.ShapesCollection()
    shapes[example] = dict.fromkeys(dims or range(example.dim()), dim)
    return torch.export.export(module, (example,), dynamic_shapes=shapes)


def compilations_for(program, function, shapes, **tolerances):
    before = compilations()
    for i, shape in enumerate(shapes):
        assert_call_matches(program, function, (randn(*shape, seed=i),), **tolerances)
    return compilations() - before


def drawn(count, *ranges):
    draw = random.Random(0)
    return [
        [each if isinstance(each, int) else draw.randint(*each) for each in ranges]
        for _ in range(count)
    ]


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def encoder():
    return nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()


# ---- The default


@needs_kernels
@pytest.mark.parametrize("dim", [Dim.DYNAMIC, Dim.DYNAMIC(max=64)], ids=["open", "with_max"])
def test_a_few_executables_serve_all_lengths(dim):
    model = encoder()
    program = load_saved(export(model, randn(3, 9, 32), 0, 1, dim=dim))
    assert compilations_for(program, model, drawn(60, (1, 8), (1, 64), 32)) <= 4


@needs_kernels
def test_a_few_executables_serve_all_images():
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, 2, 1),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.GroupNorm(4, 32),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(32, 32, 3, groups=32),
        nn.AdaptiveAvgPool2d(1),
    )
    program = load_saved(export(model, randn(2, 3, 40, 50), 0, 2, 3))
    assert compilations_for(program, model, drawn(30, (1, 3), 3, (20, 90), (20, 90))) <= 5


def test_one_shape_is_compiled_once_and_exactly():
    program = load_saved(export(torch.sin, randn(5, 6)))
    assert compilations_for(program, torch.sin, [(7, 3)] * 4) == 1


def test_specialised_compiles_for_each_shape():
    program = load_saved(export(torch.sin, randn(5, 6)), shapes="specialised")
    assert compilations_for(program, torch.sin, drawn(6, (2, 90), (2, 90))) == 6


@needs_kernels
@pytest.mark.ci
def test_a_shape_that_keeps_coming_gets_its_own_executable():
    program = load_saved(export(torch.sin, randn(5)))
    compilations_for(program, torch.sin, [(5,), (6,)])
    x, before = randn(7), compilations()
    for _ in range(20_000):
        y = program(x)
    assert_same(y, x.sin())
    assert compilations() == before + 1


def test_integers_that_vary_share_an_executable():
    def function(x, n):
        return x[:n].sum(0) * n, x[n], torch.arange(n, n + 3)

    x = randn(50, 3)
    shapes = {"args": (None, Dim.DYNAMIC)}
    program = load_saved(torch.export.export(Function(function), (x, 4), dynamic_shapes=shapes))
    before = compilations()
    for n in range(2, 50):
        assert_call_matches(program, function, (x, n))
    assert compilations() - before <= 6


def test_deterministic_bits_do_not_depend_on_earlier_calls(deterministic):
    exported = export(encoder(), randn(3, 9, 32), 0, 1)
    inputs = [randn(*shape) for shape in drawn(5, (2, 4), (17, 60), 32)]
    forwards, backwards = load_saved(exported), load_saved(exported)
    first = [forwards(x) for x in inputs]
    assert_same([backwards(x) for x in inputs[::-1]][::-1], first, rtol=0, atol=0)
    assert_same([forwards(x) for x in inputs], first, rtol=0, atol=0)


def test_random_numbers_do_not_depend_on_padding():
    def function(x):
        return F.dropout(x, 0.5, True), torch.randn_like(x), torch.rand(3)

    exported, results = export(function, randn(5, 6)), []
    for options in {"shapes": "specialised"}, {"buckets": [16]}, {"buckets": [40]}:
        program = load_saved(exported, **options)
        torch.manual_seed(3)
        results.append(program(torch.ones(7, 9)))
    assert_same(results[1:], results[:1] * 2)


def test_errors_are_those_of_the_true_size():
    def function(x):
        return x.index_select(0, torch.tensor([5]))

    program = load_saved(export(function, randn(8)))
    compilations_for(program, function, [(8,), (9,), (6,)])
    with pytest.raises(hlow.Error, match=r"out of (range|bounds)"):
        program(randn(5))


@needs_kernels
@pytest.mark.ci
def test_memory_stays_flat_over_many_shapes():
    model = nn.Sequential(nn.Linear(16, 16), nn.Softmax(1))
    program, x = load_saved(export(model, randn(3, 9, 16), 0, 1)), randn(100, 100, 16)
    shapes = [(rows, columns) for rows in range(1, 101) for columns in range(1, 101)]
    random.Random(0).shuffle(shapes)
    for i, (rows, columns) in enumerate(shapes):
        y = program(x[:rows, :columns])
        if i == 2000:
            memory, compiled = resident_megabytes(), compilations()
    assert_same(y, model(x[:rows, :columns]))
    assert compilations() - compiled <= 3
    assert resident_megabytes() - memory < 10


# ---- Buckets


def test_buckets_by_input_and_dimension():
    def function(x):
        return x.softmax(0).cumsum(1)

    buckets = {"args_0": {0: [4, 8], -1: [20]}}
    program = load_saved(export(function, randn(5, 6)), buckets=buckets)
    assert compilations_for(program, function, drawn(20, (2, 8), (2, 20))) == 2


@pytest.mark.parametrize(
    ("buckets", "message"),
    [
        ({"y": {0: [4]}}, "dimension 0 of input 'y'"),
        ({"args_0": {1: [4]}}, "dimension 1 of input 'args_0'"),
        ({"args_0": {5: [4]}}, "dimension 5 of input 'args_0'"),
        ({"args_0": [4]}, "must be by dimension"),
    ],
)
def test_buckets_for_no_size_that_varies(buckets, message):
    with pytest.raises(hlow.Error, match=message):
        hlow.load(export(torch.sin, randn(5, 6), 0), buckets=buckets)


# ---- Nothing is refused for being padded

TABLE = randn(1, 64)
DOWN = randn(2, 2, 3, 3)
PADDED = {
    "first_row": lambda x: x - x[:, :, :1],
    "table": lambda x: x[0, 0] @ x[0, 0].T + TABLE[: x.shape[2], : x.shape[2]],
    "nearest": lambda x: F.interpolate(F.conv2d(x, DOWN, stride=2, padding=1), x.shape[2:]),
    "exact": lambda x: F.interpolate(x, (7, 30), mode="nearest-exact"),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "corners": lambda x: F.interpolate(x, (9, 5), mode="bilinear", align_corners=True),
    "bicubic": lambda x: F.interpolate(x, (11, 17), mode="bicubic"),
}
SPECIALISED = {
    "antialiased": lambda x: F.interpolate(x, (4, 5), mode="bilinear", antialias=True),
    "fourier": lambda x: torch.fft.rfft(x).abs(),
    "singular_values": lambda x: torch.linalg.svdvals(x),
    "kernel": lambda x: F.conv2d(x, x[:, :, 1:, 2:]),
}
IMAGES = [(1, 2, 13, 18), (1, 2, 10, 30), (1, 2, 23, 11)]


@pytest.mark.parametrize("name", PADDED)
def test_one_executable_serves(name):
    exported = export(PADDED[name], randn(1, 2, 12, 14), 2, 3, dim=Dim.AUTO(min=2, max=32))
    program = load_saved(exported, shapes="bounded")
    assert compilations_for(program, PADDED[name], IMAGES, rtol=1e-4, atol=1e-5) == 1


@pytest.mark.parametrize("name", SPECIALISED)
@pytest.mark.parametrize("shapes", ["auto", "bounded"])
def test_what_cannot_be_padded_is_specialised(name, shapes):
    exported = export(SPECIALISED[name], randn(1, 2, 12, 14), 2, 3, dim=Dim.AUTO(min=2, max=32))
    program = load_saved(exported, shapes=shapes)
    compilations_for(program, SPECIALISED[name], IMAGES, rtol=1e-4, atol=1e-4)


def test_only_the_size_that_cannot_be_padded_is_specialised():
    function = SPECIALISED["fourier"]
    program = load_saved(export(function, randn(5, 6)), buckets=[32])
    assert compilations_for(program, function, drawn(8, (2, 30), 10)) == 1


def test_a_count_of_one_broadcasts():
    def function(x, y):
        return x[x > 0][:, None] * y[y > 0][None], x.index_put((x > 0,), y[y > 0])

    x = torch.tensor([1.0, -1.0, 2.0, 3.0])
    program = load_saved(torch.export.export(Function(function), (x, x.flip(0))))
    for y in [1.0, 2.0, 3.0, 0.0], [0.0, 5.0, 0.0, 0.0]:
        assert_call_matches(program, function, (x, torch.tensor(y)))


def test_a_count_of_one_broadcasts_on_the_device():
    x = torch.tensor([0.0, 2.0, 0.0, -1.0])
    on_device = x.to(hlow.device())
    assert_same((on_device[on_device > 0] + on_device).cpu(), x[x > 0] + x)


def running_sums(x):
    def body(i, total):
        n = i.item()
        torch._check(n >= 0)
        torch._check(n < 6)
        return i + 1, total * x[n] + x[:n].sum(0)

    return torch.while_loop(lambda i, _: i < 6, body, (torch.tensor(0), torch.ones(2)))[1]


def mean_shift(x):
    def body(i, centre):
        return i + 1, x[(x - centre).abs() < 0.8].mean()

    return torch.while_loop(lambda i, _: i < 4, body, (torch.tensor(0), x[0, 0].clone()))[1]


@pytest.mark.parametrize("function", [running_sums, mean_shift])
def test_sizes_from_data_inside_a_loop(function):
    program = load_saved(torch.export.export(Function(function), (randn(6, 2),)))
    assert compilations_for(program, function, [(6, 2)] * 3) == 1


# ---- Padding stays near the true size

SHRINKING = {
    "reshape": lambda x, k: x.reshape(k, -1) + 1,
    "mask": lambda x, k: torch.arange(k, len(x))[:, None] >= torch.arange(len(x)),
    "remainder": lambda x, k: F.pad(x, (0, -len(x) % k)).view(-1, k).sum(1),
    "quotient": lambda x, k: x.new_ones(24 // k + 30).cumsum(0).sum(),
}


@pytest.mark.parametrize("name", SHRINKING)
def test_a_size_that_shrinks_as_another_grows(name):
    torch.compiler.reset()
    run = torch.compile(SHRINKING[name], backend="hlow", dynamic=True)
    for k in (4, 6, 3, 8, 2, -2) if name == "quotient" else (4, 6, 3, 8, 2):
        assert_same(run(randn(24), k), SHRINKING[name](randn(24), k))


@pytest.mark.ci
def test_a_large_call_is_not_padded_past_the_memory():
    model = nn.Sequential(nn.Linear(4, 4096), nn.ReLU(), nn.Linear(4096, 4))
    program, x = load_saved(export(model, randn(10, 4), 0)), randn(66_000, 4)
    program(x[:10])
    assert_call_matches(lambda x: program(x)[-50:], lambda x: model(x[-50:]), (x,))


def test_bounds_that_multiply_to_more_than_the_memory():
    exported = export(torch.sin, randn(3, 4, 5), dim=Dim.AUTO(max=10_000))
    compilations_for(load_saved(exported, shapes="bounded"), torch.sin, [(3, 4, 5)])
