"""Custom operators, as their decompositions and as custom calls that C serves."""

import re

import pytest
import torch
from torch import Tensor
from torch.export import Dim

import custom_op
import hlow
from c_example import run_example
from command import export, refusal, succeeds
from consumer import run_text, verifies
from harness import Function, assert_call_matches, assert_same, lowered, randn
from hlow import _custom

DEVICE = hlow.device()
OFFSETS = torch.tensor([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def fresh_registry(monkeypatch):
    monkeypatch.setattr(_custom, "_registered", {})


def plain_mix(
    x: Tensor, others: list[Tensor], bias: Tensor | None, by: float = 2.5, *, mode: str = "a, b"
) -> tuple[Tensor, Tensor]:
    y = x * by + sum(others) + (OFFSETS if bias is None else bias)
    return y, y.argmax(-1) + len(mode)


def plain_bump(total: Tensor, parts: list[Tensor], x: Tensor) -> Tensor:
    total += x.sum()
    for part in parts:
        part.mul_(2)
    return x + 1


def plain_fill(x: Tensor, count: int) -> None:
    x.fill_(count)


mix = torch.library.custom_op("mylib::mix", plain_mix, mutates_args=())
bump = torch.library.custom_op("mylib::bump", plain_bump, mutates_args=("total", "parts"))
fill = torch.library.custom_op("mylib::fill", plain_fill, mutates_args=("x",))
mix.register_fake(lambda x, *_, **__: (x * 1, x.argmax(-1)))
bump.register_fake(lambda total, parts, x: torch.empty_like(x))


def mixes(x):
    return mix(x, [x, -x.sin()], None)[1], mix(x, [], x[0], 3, mode="")[0]


def writes(grid, x):
    y = bump(grid[1:], [x, grid.diagonal()[:1]], x + 1)
    fill(y[::2], x.shape[0])
    return y, grid + 1


# ---- Decompositions


@pytest.mark.parametrize("core", [False, True])
def test_decompositions_in_an_archive(core):
    with pytest.raises(hlow.Error, match=r"cannot lower the operator mylib\.bump\.default"):
        lowered(writes, randn(3, 3), randn(4), core=core)
    hlow.register_decomposition(mix)(plain_mix)
    hlow.register_decomposition(torch.ops.mylib.bump)(plain_bump)
    hlow.register_decomposition("mylib::fill(Tensor(a!) x, int count) -> ()")(plain_fill)

    def function(grid, x):
        return mixes(grid * 1), writes(grid, x)

    args = randn(3, 3), randn(4)
    program = lowered(function, *args, core=core)
    with torch.inference_mode(), torch.autocast("cpu"):
        program(*(x.clone() for x in args))
    assert_call_matches(program, function, args)
    assert "custom_call" not in program.stablehlo()


def test_decompositions_at_sizes_that_vary():
    hlow.register_decomposition(mix)(plain_mix)
    hlow.register_decomposition(fill)(plain_fill)

    def function(x):
        y = mixes(x)[1]
        fill(y[0], x.shape[0])
        return y

    shapes = {"args": ({0: Dim("n", max=9)},)}
    program = hlow.export(Function(function), (randn(4, 3),), dynamic_shapes=shapes)
    x = randn(6, 3)
    assert_call_matches(program, function, (x,))
    assert_same(torch.from_numpy(run_text(program.stablehlo(), x)[0]), function(x))


def test_decompositions_under_compile_and_on_the_device(no_fallbacks):
    hlow.register_decomposition(bump)(plain_bump)
    hlow.register_decomposition(fill)(plain_fill)
    compiled = torch.compile(writes, backend="hlow", fullgraph=True)
    assert_call_matches(compiled, writes, (randn(3, 3), randn(4)))
    args = randn(3, 3), randn(4)
    moved = [x.to(DEVICE) for x in args]
    assert_same([x.cpu() for x in (*writes(*moved), *moved)], (*writes(*args), *args))


def test_a_decomposition_that_branches_on_a_size():
    @hlow.register_decomposition(fill)
    def _(x, count):
        x.fill_(count if len(x) > 5 else -count)

    program = lowered(lambda x: fill(x, 1), randn(3), dynamic_shapes=[{0: Dim("n")}])
    short, long = randn(4), randn(8)
    program(short), program(long)
    assert (short.tolist(), long.tolist()) == ([-1] * 4, [1] * 8)
    with pytest.raises(hlow.Error, match=r"decomposition of mylib.fill.default failed"):
        program.stablehlo()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, *_, **__: 1 / 0, "failed: ZeroDivisionError"),
        (lambda x, *_, **__: (x[0], x), r"would give float32\[3\] where PyTorch recorded"),
        (mix, "calls itself"),
    ],
)
def test_bad_decompositions_are_refused_at_the_call(body, message):
    hlow.register_decomposition(mix)(body)
    with pytest.raises(hlow.Error, match=message) as raised:
        lowered(lambda x: mix(x, [], None), randn(2, 3))
    assert raised.value.op == "mylib.mix.default"


def test_a_check_within_a_decomposition_fails_at_the_call():
    hlow.register_decomposition(fill)(lambda x, count: x.floor_divide_(x.clone()).numel() and None)
    program = lowered(lambda x: fill(x, 1), torch.tensor([1, 2]))
    with pytest.raises(hlow.Error, match=r"(?i)zero") as raised:
        program(torch.tensor([1, 0]))
    assert raised.value.op == "mylib.fill.default"


# ---- Custom calls


def calls(text):
    return re.findall(r"stablehlo.custom_call (.*?) : \(", re.sub(r"%[\w#]+", "%", text))


def test_text_has_the_call_and_the_program_runs_the_decomposition():
    hlow.register_custom_call(mix, "mix$kernel")
    hlow.register_decomposition(mix)(plain_mix)
    x = randn(2, 3)
    program = lowered(mixes, x)
    assert_call_matches(program, mixes, (x,))
    assert verifies(program.stablehlo())
    start = r'@"mix\24kernel"(%s) {api_version = 4 : i32, backend_config = '
    assert calls(program.stablehlo()) == [
        start % "%, %, %" + '{by = 2.5e+00 : f64, mode = "a, b"}}',
        start % "%, %" + '{by = 3.0e+00 : f64, mode = ""}}',
    ]


@pytest.mark.parametrize("core", [False, True])
def test_calls_that_write(core):
    for op in (bump, fill):
        hlow.register_custom_call(op)
    program = lowered(writes, randn(3, 3), randn(4), core=core)
    assert verifies(program.stablehlo())
    first, second = calls(program.stablehlo())
    assert first.startswith("@mylib.bump.default(%, %, %, %)")
    aliases = re.findall(r"\[(\d?)\], operand_index = (\d)", first + second)
    assert aliases == [("1", "0"), ("2", "1"), ("3", "2"), ("", "0")]
    with pytest.raises(hlow.Error, match=r"mylib.bump.default"):
        program(randn(3, 3), randn(4))


def test_calls_are_never_given_padding():
    hlow.register_custom_call(mix)
    program = lowered(mixes, randn(4, 3), dynamic_shapes=[{0: Dim("n", max=9)}])
    assert verifies(program.stablehlo())
    with pytest.raises(hlow.Error, match="custom call cannot vary under bounded"):
        program.stablehlo(shapes="bounded")


def test_the_command(tmp_path):
    path = export(tmp_path / "model.pt2", lambda x: fill(x, 3), randn(2))
    schema = str(torch.ops.mylib.fill.default._schema)
    text = succeeds("lower", path, "--custom-call", f"mine={schema}")
    assert calls(text)[0].startswith("@mine(%) {api_version = 4 : i32, backend_config = {count = 3")
    assert "or write to a tensor" in refusal(
        "lower", path, "--custom-call", "mylib::fill(Tensor x, int count) -> ()"
    )
    for bad in ["fill", "a::b(Tensor", "a::b(x)", "a::b(int x=)", 'a::b(str x=")']:
        assert "is not a schema" in refusal("lower", path, "--custom-call", bad)


@pytest.mark.parametrize("functional", [False, True])
def test_a_handler_in_c(functional, tmp_path):
    model, x = custom_op.Model(), custom_op.SAMPLE
    exported = torch.export.export(model, (x,))
    path = tmp_path / "smooth.pt2"
    torch.export.save(exported.run_decompositions({}) if functional else exported, path)
    printed = torch.tensor(list(map(float, run_example("custom_op", tmp_path, path).split())))
    assert_same(printed, torch.cat([model(x) for _ in range(3)]))


def test_a_new_program_has_the_closed_over_tensors_as_they_are_then():
    table, x = torch.ones(3), randn(3)

    @torch.library.custom_op("mylib::shift", mutates_args=())
    def shift(x: Tensor) -> Tensor:
        return x + table

    shift.register_fake(torch.empty_like)
    hlow.register_decomposition(torch.ops.mylib.shift.default)(lambda x: x + table)
    for _ in range(2):
        assert_same(hlow.export(lambda x: shift(x), (x,))(x), shift(x))
        table.data.mul_(3)
