"""Published models with their real weights, and their exports.

Each takes and returns plain tensors. Weights download from the Hugging Face hub on first use.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Case = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


class _Field(torch.nn.Module):
    """Calls a transformers model by keyword, and returns one field of its output."""

    def __init__(self, inner: torch.nn.Module, names: list[str], field: str) -> None:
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


# The dimensions of each input that may vary, up to their sizes in MODELS, and their minimums.
VARYING = {"minilm": {0: 1, 1: 1}, "resnet18": {2: 33, 3: 33}}


class Model:
    """One of MODELS. Its exports are written to `directory`, unless they are already there."""

    def __init__(self, name: str, directory: Path) -> None:
        self.name, self.directory = name, directory
        self.module, self.args = MODELS[name]()

    def eager(self) -> torch.Tensor:
        with torch.inference_mode():
            return self.module(*self.args)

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
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--exports", type=Path, help="a directory to keep exports in between runs")
    return parser


def print_row(*cells: str, header: bool = False) -> None:
    """One row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)
    if header:
        print("|---" + "|--:" * (len(cells) - 1) + "|", flush=True)
