"""torch_xla.stablehlo and its composites."""

import pytest
import torch
from torch import nn

import hlow
from harness import Function, assert_same, randn
from xla_fixture import torch_xla as torch_xla

X = randn(3, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 2)

    def forward(self, inputs):
        return {"y": self.linear(inputs["x"]).tanh()}


@pytest.fixture
def convert(torch_xla):
    def convert(module, *args, strict=False, **options):
        exported = torch.export.export(module, args, strict=strict)
        options = torch_xla.stablehlo.StableHLOExportOptions(**options)
        return torch_xla.stablehlo.exported_program_to_stablehlo(exported, options)

    return convert


def test_calls_give_device_tensors(convert):
    net = Net()
    module = convert(net, {"x": X})
    for result in (module({"x": X}), module.evaluate("forward", ({"x": X.to("xla")},))):
        assert result["y"].device == hlow.device()
        assert_same(result["y"].cpu(), net({"x": X})["y"])
    assert "stablehlo.tanh" in module.get_stablehlo_text("forward")
    assert module.get_stablehlo_bytecode().startswith(b"ML\xefR")
    assert module._bundle.state_dict.keys() == net.state_dict().keys()
    with pytest.raises(hlow.Error, match="no 'backward'"):
        module.get_stablehlo_text("backward")


def test_save_and_load(torch_xla, tmp_path):
    net = Net()
    torch_xla.save_torch_model_as_stablehlo(net, ({"x": X},), tmp_path / "first")
    loaded = torch_xla.stablehlo.StableHLOGraphModule.load(tmp_path / "first")
    assert loaded.get_stablehlo_text() == (tmp_path / "first/functions/forward.mlir").read_text()
    loaded.save(tmp_path / "second")
    for module in (loaded, type(loaded).load(tmp_path / "second")):
        assert_same(module({"x": X})["y"].cpu(), net({"x": X})["y"])


@pytest.mark.parametrize(
    ("option", "absent"),
    [
        ("save_weights", "data/linear.weight"),
        ("export_weights", "data/linear.weight"),
        ("include_human_readable_text", "functions/forward.mlir"),
    ],
)
def test_options_leave_files_out(option, absent, torch_xla, tmp_path):
    options = torch_xla.stablehlo.StableHLOExportOptions(**{option: False})
    torch_xla.save_as_stablehlo(torch.export.export(Net(), ({"x": X},)), tmp_path, options)
    files = {"data/linear.weight", "functions/forward.mlir", "functions/forward.bytecode"}
    assert {file for file in files if not (tmp_path / file).exists()} == {absent}


def test_node_metadata(convert):
    assert __file__ in convert(Net(), {"x": X}, export_node_metadata=True).get_stablehlo_text()
    assert __file__ not in convert(Net(), {"x": X}).get_stablehlo_text()


@torch.library.custom_op("compat_vendor::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def test_custom_ops_are_allowed_for_one_program(convert):
    module = convert(Function(twice), X, custom_ops_allowed_in_graph={"compat_vendor"})
    assert "stablehlo.custom_call @compat_vendor.twice.default" in module.get_stablehlo_text()
    with pytest.raises(hlow.Error, match=r"compat_vendor\.twice"):
        convert(Function(twice), X)


def test_composites(convert, torch_xla):
    builder_class = torch_xla.experimental.mark_pattern_utils.StableHLOCompositeBuilder
    xm = torch_xla.core.xla_model

    def marked(x, y):
        for scale in (2, 3):
            builder = builder_class("test.scaled_sum", {"scale": scale})
            x, y = builder.mark_inputs(x, y)
            x = builder.mark_outputs((x + y) * scale)
        return x

    modules = [convert(Function(marked), X, X + 1, strict=strict) for strict in (False, True)]
    pending = marked(X.to("xla"), (X + 1).to("xla"))
    for text in [each.get_stablehlo_text() for each in modules] + [xm.get_stablehlo([pending])]:
        assert text.count('stablehlo.composite "test.scaled_sum"') == 2 and "scale = 3" in text
    assert xm.get_stablehlo_bytecode([pending]).startswith(b"ML\xefR")
    assert_same([modules[0](X, X + 1).cpu(), pending.cpu()], [marked(X, X + 1)] * 2)


def test_marking_operator(convert, torch_xla):
    attr = torch_xla.experimental.xla_marker.serialize_composite_attr({"scale": 3})

    def marked(x):
        x = torch.ops.xla.mark_tensor(x, "test.sine", 0, "0", True)
        return torch.ops.xla.mark_tensor(x.sin(), "test.sine", 0, "0", False, attr)

    exported = convert(Function(marked), X).get_stablehlo_text()
    for text in (exported, hlow.stablehlo(marked(X.to("xla")))):
        assert 'stablehlo.composite "test.sine"' in text and "scale = 3" in text
