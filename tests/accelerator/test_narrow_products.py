"""Products keep their 8-bit and 16-bit operands, and float32 follows PyTorch's settings."""

import re

import pytest
import torch
import torch.nn.functional as F

import command
import hlow
from consumer import run_text, to_numpy, to_torch
from gpu import products
from harness import assert_as_accurate, assert_same, lowered, matches_eager, randn

aten = torch.ops.aten
TARGETS = ["generic", "cuda"]


def attention_gradient(q, k, v):
    out, sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(
        q, q, k, v, out, sums, 0, False
    )


def convolution_gradient(grad, x, weight):
    settings = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    return aten.convolution_backward(grad, x, weight, None, *settings, [True, True, False])[:2]


HALF = {
    "linear": (F.linear, (5, 16), (8, 16), (8,)),
    "batched": (torch.matmul, (2, 3, 5, 16), (3, 16, 4)),
    "sliced": (lambda a, b: torch.cat([a, a])[1:].mT @ b, (4, 6), (7, 3)),
    "einsum": (lambda a, b: torch.einsum("bik,kj->jbi", a, b), (2, 5, 16), (16, 4)),
    "convolution": (F.conv2d, (2, 4, 7, 7), (6, 4, 3, 3), (6,)),
    "transposed": (F.conv_transpose1d, (2, 4, 7), (4, 6, 3)),
    "convolution's gradient": (convolution_gradient, (2, 6, 7, 7), (2, 4, 7, 7), (6, 4, 3, 3)),
    "attention": (F.scaled_dot_product_attention, *[(2, 3, 6, 12)] * 3),
    "attention without heads": (F.scaled_dot_product_attention, *[(2, 6, 12)] * 3),
    "attention's gradient": (attention_gradient, *[(2, 3, 6, 12)] * 3),
}


@pytest.mark.parametrize("name", HALF)
@pytest.mark.parametrize(("dtype", "element"), [(torch.bfloat16, "bf16"), (torch.float16, "f16")])
def test_sixteen_bits(gpu, name, dtype, element):
    function, *shapes = HALF[name]
    args = [randn(*shape, seed=i).to(dtype) for i, shape in enumerate(shapes)]
    program = lowered(function, *args)
    for target in TARGETS:
        found = products(program.stablehlo(target=target))
        assert found and {each.operands for each in found} == {(element, element)}
        assert all(each.result == "f32" for each in found if each.kind == "dot_general")
    eager, exact = function(*args), function(*(each.double() for each in args))
    assert_as_accurate(program(*args), eager, exact)
    from_text = run_text(program.stablehlo(), *map(to_numpy, args))
    assert_as_accurate(list(map(to_torch, from_text)), eager, exact)


def scaled(a, b):
    return torch._scaled_mm(a, b, torch.tensor(0.5), torch.tensor(3.0), out_dtype=torch.float32)


@pytest.mark.parametrize(
    ("function", "left", "right", "operands", "result"),
    [
        (torch._int_mm, torch.int8, torch.int8, "i8", "i32"),
        (scaled, torch.float8_e4m3fn, torch.float8_e4m3fn, "f8E4M3FN", "f32"),
        (scaled, torch.float8_e4m3fn, torch.float8_e5m2, "bf16", "f32"),
        (lambda a, b: a.float() @ b.float(), torch.bfloat16, torch.int8, "bf16", "f32"),
        (lambda a, b: a.float() @ b.float(), torch.bfloat16, torch.float16, "f32", "f32"),
        (lambda a, b: a.float() @ b.float(), torch.int16, torch.int8, "f32", "f32"),
        (
            lambda a, b: F.pad(a.float(), (0, 0, 1, 0), value=0.1) @ b.float(),
            torch.bfloat16,
            torch.bfloat16,
            "f32",
            "f32",
        ),
    ],
)
def test_eight_bits_and_mixtures(gpu, function, left, right, operands, result):
    a, b = (20 * randn(32, 16)).to(left), (20 * randn(16, 16, seed=1)).to(right).T
    program = lowered(function, a, b)
    for target in TARGETS:
        ((_, found, gives, _),) = products(program.stablehlo(target=target))
        assert (found, gives) == ((operands, operands), result)
    assert_same(program(a, b), function(a, b), rtol=1e-5, atol=1e-2)


def test_a_convolution_that_was_asked_for_in_float32_is_not_rounded(gpu):
    x, weight = randn(1, 4, 5, 5).bfloat16(), randn(3, 4, 3, 3, seed=1).bfloat16()

    def function(x, weight):
        return F.conv2d(x.float(), weight.float())

    assert_same(lowered(function, x, weight)(x, weight), function(x, weight))


# ---- float32


def three_products(x):
    return x @ x, F.conv1d(x[None], x[..., None]), torch.linalg.pinv(x)


def precisions(text):
    """Those of the product and of the convolution. The pseudo-inverse's must not change."""
    found = products(text)
    (convolution,) = [each.precision for each in found if each.kind == "convolution"]
    first, *rest = [each.precision for each in found if each.kind == "dot_general"]
    assert set(rest) == {"HIGHEST"}
    return first, convolution


def test_float32_follows_pytorchs_switches(torch_settings):
    program = hlow.export(three_products, (randn(4, 4),))
    assert precisions(program.stablehlo()) == ("HIGHEST", "HIGHEST")
    assert precisions(program.stablehlo(target="cuda")) == ("HIGHEST", "DEFAULT")
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("high")
    assert precisions(program.stablehlo(target="cuda")) == ("DEFAULT", "HIGHEST")
    torch.set_float32_matmul_precision("medium")
    assert precisions(program.stablehlo()) == ("DEFAULT", "HIGHEST")
    assert precisions(program.stablehlo(precision="highest")) == ("HIGHEST", "HIGHEST")
    with pytest.raises(hlow.Error, match="precision must be one of"):
        program.stablehlo(precision="low")


def test_an_archive_has_an_option(tmp_path):
    archive = command.export(tmp_path / "model.pt2", three_products, randn(4, 4))
    assert precisions(command.succeeds("lower", archive, "--target", "cuda")) == ("HIGHEST",) * 2
    assert precisions(command.succeeds("lower", archive, "--precision", "high")) == ("HIGH",) * 2
    assert precisions(hlow.load(archive, precision="high").stablehlo()) == ("HIGH",) * 2
    assert "must be generic or cuda, not tpu" in command.refusal(
        "lower", archive, "--target", "tpu"
    )


@pytest.mark.parametrize(("plugin", "compiles"), [(None, 2), ("cpu", 1)])
def test_a_change_of_settings_compiles_again_only_where_it_matters(
    gpu, torch_settings, plugin, compiles
):
    x = randn(4, 4)
    program, before = (
        hlow.export(torch.mm, (x, x.clone()), plugin=plugin),
        hlow.metrics()["compiles"],
    )
    for precision in "highest", "high", "highest", "high":
        torch.set_float32_matmul_precision(precision)
        program(x, x)
    assert hlow.metrics()["compiles"] - before == compiles


def test_the_device_goes_by_the_settings_at_the_time_of_recording(gpu, torch_settings, tmp_path):
    x = randn(4, 4).to(hlow.device())
    first, before = x @ x, hlow.metrics()["executions"]
    torch.set_float32_matmul_precision("high")
    second = x @ x
    assert hlow.metrics()["executions"] - before == 1
    assert_same(first.cpu(), second.cpu())


def test_numbers_come_as_float32(gpu):
    def function(x, numbers):
        rate, beta = numbers[0].item(), numbers[1].item()
        return x.add(x, alpha=rate), x * (1 - numbers[1]).float(), x * beta

    x, numbers = randn(3), torch.tensor([0.1, 0.99999], dtype=torch.float64)
    program = hlow.export(function, (x, numbers))
    before = gpu.uploaded_bytes
    assert_same(program(x, numbers), function(x, numbers), rtol=3e-7, atol=0)
    assert gpu.uploaded_bytes - before == 3 * 4 + 2 * 2 * 4
    numbers[0] = torch.inf
    assert_same(program(x, numbers), function(x, numbers))
    for too_large in 1e39, -torch.finfo(torch.float32).max * (1 + 1e-12):
        numbers[0] = too_large
        with pytest.raises(hlow.Error, match=re.escape("without overflow")):
            program(x, numbers)


def test_a_number_beyond_float32_is_below_infinity(gpu):
    x = torch.tensor([1e300, -1e300, torch.inf], dtype=torch.float64)
    matches_eager(lambda x: (x <= torch.inf, x >= torch.inf, x >= -torch.inf), x)
