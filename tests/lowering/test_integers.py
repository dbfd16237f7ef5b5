"""Python's integers in a program: arithmetic on sizes, and constants of 2^63 or more."""

import numpy as np
import pytest
import torch

import command
import hlow
from harness import Function, assert_same, fails_like_eager, lowered

BIG, MOST = 2**63 + 5, 2**64 - 1
VARYING = {"args": ({0: torch.export.Dim.AUTO},)}


def through_a_directory(function, x, folder, shapes):
    hlow.export(Function(function), (x,), dynamic_shapes=shapes).save(folder / "saved")
    return hlow.load(folder / "saved")


def on_the_device(function, *_):
    return lambda x: [y.cpu() for y in function(x.to(hlow.device()))]


ROUTES = {
    "archive": lambda f, x, _, shapes: lowered(f, x, dynamic_shapes=shapes and shapes["args"]),
    "export": lambda f, x, _, shapes: hlow.export(Function(f), (x,), dynamic_shapes=shapes),
    "saved": through_a_directory,
    "compile": lambda f, x, _, shapes: torch.compile(f, backend="hlow", dynamic=bool(shapes)),
    "device": on_the_device,
}


def bits_of_a_size(x):
    n = x.shape[0]
    sizes = [n << 1, n >> 1, 1 << n, 4096 >> n, (n << 2) >> 1, (n & 7) + 2, n | 3, 2**n, n**2]
    numbers = [-n >> 1, n << 40, n >> 70, (n << n) >> n, n * 2**40 % 1001]
    counted = x.long()
    return [x.new_ones(size) for size in sizes] + [x[: n >> 1]] + [counted + k for k in numbers]


@pytest.mark.parametrize("route", ROUTES)
def test_bitwise_operators_on_a_size(tmp_path, no_fallbacks, route):
    program = ROUTES[route](bits_of_a_size, torch.ones(8), tmp_path, VARYING)
    for x in torch.arange(8.0), torch.arange(11.0):
        assert_same(program(x), bits_of_a_size(x))


def test_a_shifted_size_is_still_a_formula():
    def function(x):
        return x.new_ones(x.shape[0] << 1), x[: x.shape[0] >> 1]

    shapes = ({0: torch.export.Dim.AUTO(min=4, max=32)},)
    program = lowered(function, torch.ones(8), dynamic_shapes=shapes, shapes="bounded")
    assert_same(program(torch.arange(13.0)), function(torch.arange(13.0)))
    assert "tensor<64xf32>" in program.stablehlo(shapes="bounded")


def test_a_guard_on_the_bits_of_a_size():
    def function(x):
        n = x.shape[0]
        return x + 1 if n & 1 == 0 and n | 2 > 5 and n ^ 6 != 0 else x

    program = lowered(function, torch.ones(8), dynamic_shapes=VARYING["args"])
    assert_same(program(torch.ones(4)), function(torch.ones(4)))
    for size in 2, 6, 9:
        with pytest.raises(hlow.Error, match="break a condition"):
            program(torch.ones(size))


@pytest.mark.parametrize(
    "number",
    [
        lambda n: (1 << n) % 1001,
        lambda n: (n << 58) % 1001,
        lambda n: 3**n % 1001,
        lambda n: n * (2**58 + 1) % 1001,
        lambda n: (n + (2**63 - 50)) % 1001,
    ],
)
def test_an_integer_that_outgrows_int64_is_refused(number):
    def function(x):
        return x + number(x.shape[0])

    program = lowered(function, torch.ones(8), dynamic_shapes=VARYING["args"])
    assert_same(program(torch.ones(9)), function(torch.ones(9)))
    with pytest.raises(hlow.Error, match="does not fit in int64"):
        program(torch.ones(70))


def test_shifts_of_an_item():
    def function(x):
        return x + (x[0].item() << x[1].item()) + (x[0].item() >> x[1].item())

    program = lowered(function, torch.tensor([5, 2]))
    for x in torch.tensor([[-77, 3], [0, 99], [1, 61]]):
        assert_same(program(x), function(x))
    with pytest.raises(hlow.Error, match="negative shift count"):
        program(torch.tensor([1, -1]))


def test_an_item_that_outgrows_int64_is_refused():
    program = lowered(lambda x: torch.ones(1) * x.item(), torch.tensor(3, dtype=torch.uint64))
    assert program(torch.tensor(7, dtype=torch.uint64)) == 7
    with pytest.raises(hlow.Error, match="does not fit in int64"):
        program(torch.tensor(BIG, dtype=torch.uint64))


def with_large_constants(x):
    long, unsigned = x.long(), x.to(torch.uint64)
    return [
        *(torch.full((2,), k, dtype=torch.uint64, device=x.device) for k in (2**63, BIG, MOST)),
        *(x * BIG, x.double() + MOST, MOST - x, x / BIG, x < BIG, x.clamp(0, BIG)),
        *(torch.full_like(x, MOST), x.masked_fill(x > 1, BIG), torch.add(x, x, alpha=BIG)),
        *(long + BIG, long * BIG, long & MOST, long ^ BIG, long / BIG, long == MOST),
        long.clamp(max=BIG),
        *(unsigned * BIG, unsigned == BIG, torch.full_like(unsigned, MOST)),
    ]


@pytest.mark.parametrize("route", ROUTES)
def test_constants_of_2_to_the_63_or_more(tmp_path, no_fallbacks, route):
    x = torch.tensor([0.0, 1, 3])
    program = ROUTES[route](with_large_constants, x, tmp_path, None)
    assert_same(program(x), with_large_constants(x))


def test_such_a_constant_overflows_a_signed_dtype():
    fails_like_eager(lambda x: x.masked_fill(x > 0, 2**63), torch.arange(2), match="overflow")


def test_such_an_input_and_output(tmp_path):
    def function(x, seed):
        return x ^ seed, seed

    x = torch.arange(3)
    archive = command.export(tmp_path / "m.pt2", function, x, BIG)
    hlow.load(archive).save(tmp_path / "saved")
    for program in *map(hlow.load, [archive, tmp_path / "saved"]), hlow.export(function, (x, BIG)):
        got = program(x, BIG)
        assert torch.equal(got[0], x ^ BIG) and got[1] == BIG
        for other in BIG + 1, BIG - 2**64:
            with pytest.raises(hlow.Error, match=f"fixed at {BIG} on export, but got {other}"):
                program(x, other)
    torch.save((x, BIG), tmp_path / "in.pt")
    assert command.results(tmp_path, archive, tmp_path / "in.pt")["out_1"] == BIG
    assert f"out_1: {BIG}" in command.succeeds("run", archive, f"seed={BIG}")


def test_such_an_argument_of_a_compiled_function():
    """After the second value Dynamo lets it vary, and a program takes only an int64 so."""
    x, compiled = torch.arange(3), torch.compile(lambda x, k: (x ^ k) + 1, backend="hlow")
    for k in BIG, 3, 7, MOST, 9:
        assert_same(compiled(x, k), (x ^ k) + 1)


def test_such_a_number_on_the_command_line(tmp_path):
    x = torch.tensor(1, dtype=torch.uint64)
    archive = command.export(tmp_path / "m.pt2", lambda x: x.clone(), x)
    assert command.results(tmp_path, archive, f"x={BIG}")["out_0"] == np.uint64(BIG)


def test_an_integer_of_more_than_64_bits_is_named(tmp_path):
    archive = command.export(tmp_path / "m.pt2", lambda x, n: x + 1, torch.ones(1), 2**70)
    assert f"integer {2**70}, which does not fit" in command.refusal("run", archive)
