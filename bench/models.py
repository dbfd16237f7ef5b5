"""Published models, and their exports.

Each takes and returns plain tensors. The weights of MODELS download from the Hugging Face hub on
first use, and those of the rest are random.
"""

import argparse
import functools
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Case = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]

TOLERANCE = 1e-4  # Of the largest output.


class _Field(torch.nn.Module):
    """Calls a model by keyword, and returns one field of its output."""

    def __init__(self, inner: torch.nn.Module, names: list[str], field: str | int) -> None:
        super().__init__()
        self.inner, self.names, self.field = inner, names, field

    def forward(self, *args: torch.Tensor) -> Any:
        return self.inner(**dict(zip(self.names, args, strict=True)))[self.field]


def _floats(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _tokens(*shape: int) -> torch.Tensor:
    return torch.randint(1000, 20000, shape, generator=torch.Generator().manual_seed(0))


def _timm(name: str) -> Case:
    import timm

    return timm.create_model(name, pretrained=True).eval(), (_floats(1, 3, 224, 224),)


def _transformer(kind: str, name: str, field: str = "logits", **inputs: torch.Tensor) -> Case:
    import transformers

    transformers.logging.disable_progress_bar()
    inner = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    for module in inner.modules():  # An encoder and a decoder may each have their own copy.
        if hasattr(module, "config"):
            module.config.use_cache = False
    return _Field(inner, list(inputs), field).eval(), tuple(inputs.values())


def _minilm() -> Case:
    mask = torch.ones(4, 64, dtype=torch.int64)
    mask[1, 40:] = 0
    return _transformer(
        "AutoModel",
        "sentence-transformers/all-MiniLM-L6-v2",
        "last_hidden_state",
        input_ids=_tokens(4, 64),
        attention_mask=mask,
    )


def _language_model(name: str) -> Case:
    return _transformer("AutoModelForCausalLM", name, input_ids=_tokens(1, 64))


MODELS: dict[str, Callable[[], Case]] = {
    "resnet18": lambda: _timm("resnet18.a1_in1k"),
    "resnet50": lambda: _timm("resnet50.a1_in1k"),
    "vit_base": lambda: _transformer(
        "AutoModelForImageClassification",
        "google/vit-base-patch16-224",
        pixel_values=_floats(1, 3, 224, 224),
    ),
    "minilm": _minilm,
    "distilgpt2": lambda: _language_model("distilbert/distilgpt2"),
    "smollm2": lambda: _language_model("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "t5_small": lambda: _transformer(
        "AutoModelForSeq2SeqLM",
        "google-t5/t5-small",
        input_ids=_tokens(1, 64),
        decoder_input_ids=_tokens(1, 16),
    ),
    "whisper_tiny": lambda: _transformer(
        "AutoModelForSpeechSeq2Seq",
        "openai/whisper-tiny",
        input_features=_floats(1, 80, 3000),
        decoder_input_ids=_tokens(1, 8),
    ),
}


def _random(module: torch.nn.Module, example: torch.Tensor) -> Case:
    """Fits batch norms to the example, or values would shrink to denormals, which are slow."""
    torch.optim.swa_utils.update_bn([example], module)
    return module.eval(), (example,)


def _random_timm(name: str, batch: int = 1) -> Case:
    import timm

    torch.manual_seed(0)
    module = timm.create_model(name)
    module.get_classifier().reset_parameters()  # Some start at zero, which would check nothing.
    return _random(module, _floats(batch, 3, 224, 224))


def _wav2vec2() -> Case:
    import transformers

    torch.manual_seed(0)
    inner = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(num_hidden_layers=2))
    return _random(_Field(inner, ["input_values"], "last_hidden_state"), _floats(1, 32000))


def _vocoder() -> Case:
    import transformers

    torch.manual_seed(0)
    config = transformers.SpeechT5HifiGanConfig(initializer_range=0.02)
    return _random(transformers.SpeechT5HifiGan(config), _floats(1, 16, 80))


def _video() -> Case:
    torch.manual_seed(0)
    layers = []
    for channels, features in itertools.pairwise([3, 32, 64, 128, 256]):
        layers += torch.nn.Conv3d(channels, features, 3, padding=1), torch.nn.BatchNorm3d(features)
        layers += torch.nn.ReLU(), torch.nn.MaxPool3d(2)
    return _random(torch.nn.Sequential(*layers), _floats(1, 3, 16, 64, 64))


# Other kinds of layer, and larger batches.
OTHERS: dict[str, Callable[[], Case]] = {
    "mobilenetv3": lambda: _random_timm("mobilenetv3_large_100"),
    "efficientnet": lambda: _random_timm("efficientnet_b0"),
    "convnext": lambda: _random_timm("convnext_tiny"),
    "swin": lambda: _random_timm("swin_tiny_patch4_window7_224"),
    "densenet": lambda: _random_timm("densenet121"),
    "resnext": lambda: _random_timm("resnext50_32x4d"),
    "mixer": lambda: _random_timm("mixer_s16_224"),
    "wav2vec2": _wav2vec2,
    "vocoder": _vocoder,
    "video": _video,
    "resnet18_batch8": lambda: _random_timm("resnet18", 8),
    "mobilenetv3_batch8": lambda: _random_timm("mobilenetv3_large_100", 8),
    "deit_batch8": lambda: _random_timm("deit_tiny_patch16_224", 8),
}


def _torchvision(name: str) -> Case:
    import torchvision

    torch.manual_seed(0)
    return _random(torchvision.models.get_model(name), _floats(1, 3, 224, 224))


def _segformer() -> Case:
    import transformers

    torch.manual_seed(0)
    inner = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig())
    return _random(_Field(inner, ["pixel_values"], "logits"), _floats(1, 3, 256, 256))


def _deberta() -> Case:
    import transformers

    torch.manual_seed(0)
    config = transformers.DebertaV2Config(
        vocab_size=20000,
        hidden_size=384,
        num_hidden_layers=4,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=256,
    )
    inner = transformers.DebertaV2Model(config)
    return _Field(inner, ["input_ids"], "last_hidden_state").eval(), (_tokens(1, 128),)


def _recurrent(kind: type[torch.nn.RNNBase], width: int, *shape: int, both_ways: bool) -> Case:
    torch.manual_seed(0)
    layers = kind(shape[-1], width, 2, batch_first=True, bidirectional=both_ways)
    return _Field(layers, ["input"], 0).eval(), (_floats(*shape),)


# The layers that those lack, and models so small that the cost of a call shows.
FURTHER: dict[str, Callable[[], Case]] = {
    "resnet50_group_norm": lambda: _random_timm("resnet50_gn"),
    "segformer": _segformer,
    "deberta": _deberta,
    "lstm": lambda: _recurrent(torch.nn.LSTM, 256, 4, 50, 128, both_ways=False),
    "gru": lambda: _recurrent(torch.nn.GRU, 128, 1, 100, 64, both_ways=True),
    "shufflenet": lambda: _torchvision("shufflenet_v2_x1_0"),
    "squeezenet": lambda: _torchvision("squeezenet1_1"),
    "mnasnet": lambda: _torchvision("mnasnet0_5"),
}
ALL = MODELS | OTHERS | FURTHER

# Those that bench/streams.py serves at sizes that vary.
STREAMED: dict[str, Callable[[], Case]] = {
    "minilm": _minilm,
    "resnet50": MODELS["resnet50"],
    "detr": lambda: _transformer(
        "AutoModelForObjectDetection",
        "facebook/detr-resnet-50",
        pixel_values=_floats(1, 3, 320, 384),
    ),
    "wav2vec2_base": lambda: _transformer(
        "AutoModelForCTC", "facebook/wav2vec2-base-960h", input_values=_floats(1, 32000)
    ),
}

# The dimensions of each input that may vary, up to their sizes in MODELS, and their minimums.
VARYING = {"minilm": {0: 1, 1: 1}, "resnet18": {2: 33, 3: 33}}


class Model:
    """One of ALL. Its exports go to `directory`, unless they are already there."""

    def __init__(self, name: str, directory: Path) -> None:
        self.name, self.directory = name, directory
        self.module, self.args = ALL[name]()

    def eager(self) -> torch.Tensor:
        with torch.inference_mode():
            return self.module(*self.args)

    def check(self, peer: str, output: Any) -> None:
        expected = self.eager()
        error = (torch.as_tensor(output) - expected).abs().max() / expected.abs().max()
        if not error < TOLERANCE:
            sys.exit(f"{self.name}: {peer} is off by {error:.2g} of the largest output")

    @functools.cached_property
    def exported(self) -> torch.export.ExportedProgram:
        return torch.export.export(self.module, self.args)

    @functools.cached_property
    def varying(self) -> torch.export.ExportedProgram:
        dims = {
            dim: torch.export.Dim(f"size{dim}", min=least, max=self.args[0].shape[dim])
            for dim, least in VARYING[self.name].items()
        }
        shapes = torch.export.ShapesCollection()
        for arg in self.args:
            shapes[arg] = dims
        return torch.export.export(self.module, self.args, dynamic_shapes=shapes)

    def archive(self, core: bool = False) -> Path:
        """As torch.export.export gives it, or with `core`, decomposed to Core ATen."""

        def write(path: Path) -> None:
            torch.export.save(self.exported.run_decompositions() if core else self.exported, path)

        return self._file(f"{self.name}_core.pt2" if core else f"{self.name}.pt2", write)

    def onnx(self) -> Path:
        def write(path: Path) -> None:
            # For T5, the ONNX exporter's own decompositions make a view that is not valid.
            core = self.name == "t5_small"
            source = self.exported.run_decompositions() if core else self.exported
            torch.onnx.export(source, f=path, external_data=False, verbose=False)

        return self._file(f"{self.name}.onnx", write)

    def is_kept(self, suffix: str) -> bool:
        return (self.directory / f"{self.name}.{suffix}").exists()

    def _file(self, name: str, write: Callable[[Path], None]) -> Path:
        path = self.directory / name
        if not path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            partial = path.with_stem("partial")
            write(partial)
            partial.rename(path)
        return path


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """The options that the benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--models", nargs="+", choices=ALL, default=list(MODELS))
    parser.add_argument(
        "--others",
        dest="models",
        action="store_const",
        const=list(OTHERS),
        help="take the other architectures and batch sizes",
    )
    parser.add_argument(
        "--further",
        dest="models",
        action="store_const",
        const=list(FURTHER),
        help="take recurrent, segmenting and very small models",
    )
    return parser


def add_exports_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--exports", type=Path, help="a directory to keep exports in between runs")


def print_row(*cells: str, header: bool = False) -> None:
    """One row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)
    if header:
        print("|---" + "|--:" * (len(cells) - 1) + "|", flush=True)
