"""The architectures of hlow's eight benchmark models, with random weights."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import hlow
from hlow.suite._case import Cases, Figures, Setup, error_of, require

Model = tuple[nn.Module, tuple[Tensor, ...]]


class _FirstOutput(nn.Module):
    def __init__(self, inner: nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.inner, self.names = inner, names

    def forward(self, *args: Tensor) -> Any:
        return self.inner(**dict(zip(self.names, args, strict=True)), return_dict=False)[0]


def _transformer(kind: str, settings: dict[str, Any], **inputs: Tensor) -> Model:
    model = getattr(importlib.import_module("transformers"), kind)
    return _FirstOutput(model(model.config_class(use_cache=False, **settings)), (*inputs,)), (
        *inputs.values(),
    )


def _resnet(name: str, batch: int, small: bool) -> Model:
    size = 64 if small else 224
    module, x = (
        importlib.import_module("timm").create_model(name, zero_init_last=False),
        torch.randn(batch, 3, size, size),
    )
    # Batch norms that fit the input keep the values from dying out.
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, size, size)], module)
    return module, (x,)


def _tokens(batch: int, small: bool) -> Tensor:
    return torch.randint(1000, 20000, (batch, 16 if small else 256))


def _layers(count: int, small: bool) -> int:
    return 1 if small else count


def _vit(batch: int, small: bool) -> Model:
    size = 32 if small else 224
    settings = {"num_hidden_layers": _layers(12, small), "image_size": size, "num_labels": 1000}
    return _transformer(
        "ViTForImageClassification", settings, pixel_values=torch.randn(batch, 3, size, size)
    )


def _minilm(batch: int, small: bool) -> Model:
    settings = {
        "hidden_size": 384,
        "intermediate_size": 1536,
        "num_hidden_layers": _layers(6, small),
    }
    ids = _tokens(batch, small)
    mask = torch.ones_like(ids)
    mask[-1, ids.shape[1] // 2 :] = 0
    return _transformer("BertModel", settings, input_ids=ids, attention_mask=mask)


def _distilgpt2(batch: int, small: bool) -> Model:
    settings = {"n_layer": _layers(6, small), "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
    return _transformer("GPT2LMHeadModel", settings, input_ids=_tokens(batch, small))


def _smollm2(batch: int, small: bool) -> Model:
    settings = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    settings |= {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
    settings["num_hidden_layers"] = _layers(30, small)
    return _transformer("LlamaForCausalLM", settings, input_ids=_tokens(batch, small))


def _t5(batch: int, small: bool) -> Model:
    ids = _tokens(batch, small)
    return _transformer(
        "T5ForConditionalGeneration",
        {"num_layers": _layers(6, small)},
        input_ids=ids,
        decoder_input_ids=ids[:, :32].clone(),
    )


def _whisper(batch: int, small: bool) -> Model:
    frames = 50 if small else 1500
    settings = dict.fromkeys(("encoder_layers", "decoder_layers"), _layers(4, small))
    return _transformer(
        "WhisperForConditionalGeneration",
        settings | {"max_source_positions": frames},
        input_features=torch.randn(batch, 80, 2 * frames),
        decoder_input_ids=_tokens(batch, small)[:, :32].clone(),
    )


MODELS: dict[str, Callable[[int, bool], Model]] = {
    "resnet18": functools.partial(_resnet, "resnet18"),
    "resnet50": functools.partial(_resnet, "resnet50"),
    "vit_base": _vit,
    "minilm": _minilm,
    "distilgpt2": _distilgpt2,
    "smollm2": _smollm2,
    "t5_small": _t5,
    "whisper_tiny": _whisper,
}


def build(name: str, batch: int, small: bool) -> Model:
    torch.manual_seed(0)
    module, args = MODELS[name](batch, small)
    return module.eval(), args


def moved(model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    module, args = model
    args = tuple(x.to(device, dtype if x.is_floating_point() else None) for x in args)
    return copy.deepcopy(module).to(device, dtype), args


@torch.no_grad()
def _is_as_accurate_as_eager(name: str, dtype: torch.dtype, setup: Setup) -> Figures:
    model = build(name, 2, setup.small)
    exact, exact_args = moved(model, setup.device, torch.float64)
    module, args = moved(model, setup.device, dtype)
    truth = exact(*exact_args)
    ours, eagers = (error_of(run(*args), truth) for run in (hlow.export(module, args), module))
    require(ours <= 3 * eagers + 1e-5, f"hlow is off by {ours:.2g}, and eager by {eagers:.2g}")
    return {"error": ours, "eager's error": eagers}


def cases() -> Cases:
    return {
        f"{name} {dtype}": functools.partial(_is_as_accurate_as_eager, name, getattr(torch, dtype))
        for name in MODELS
        for dtype in ("float32", "bfloat16")
    }
