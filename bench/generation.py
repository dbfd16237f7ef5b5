"""Times transformers' generate() against eager, with default options and an empty cache.

Two prompts warm up. The rest have new lengths, and any compiling for them is in their time.
"""

import argparse
import copy
import gc
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import hlow
from models import print_row
from timing import THREADS, wait_until_idle

LENGTHS = (12, 20, 7, 33, 51, 26, 90, 17)
WARM_UP = 2
TOKENS = 32

Inputs = Callable[[int], dict[str, torch.Tensor]]


def _text(length: int) -> dict[str, torch.Tensor]:
    ids = torch.randint(1000, 20000, (1, length), generator=torch.Generator().manual_seed(length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _speech(length: int) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(length)
    return {"input_features": torch.randn(1, 80, 3000, generator=generator)}


MODELS: dict[str, tuple[str, str, Inputs]] = {
    "smollm2": ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", _text),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2", _text),
    "t5_small": ("AutoModelForSeq2SeqLM", "google-t5/t5-small", _text),
    "whisper_tiny": ("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny", _speech),
}


def _compiled(model: Any, **options: Any) -> tuple[Any, Any]:
    torch.compiler.reset()
    model = copy.deepcopy(model)
    model.forward = torch.compile(model.forward, backend="hlow", options=options)
    return model, "cpu"


WAYS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "compile": _compiled,
    "freeze": lambda model: _compiled(model, freeze=True),
    "device": lambda model: (copy.deepcopy(model).to(hlow.device()), hlow.device()),
}


def _generate(
    model: Any, device: Any, inputs: dict[str, torch.Tensor], options: dict[str, Any]
) -> tuple[Any, float]:
    gc.collect()  # Otherwise a full collection, of half a second, falls on either side by chance.
    wait_until_idle()
    start = time.perf_counter()
    given = {name: each.to(device) for name, each in inputs.items()}
    tokens = model.generate(**given, **options, max_new_tokens=TOKENS, min_new_tokens=TOKENS).cpu()
    return tokens, time.perf_counter() - start


def _measure(name: str, way: str, options: dict[str, Any]) -> None:
    kind, source, inputs = MODELS[name]
    eager = getattr(transformers, kind).from_pretrained(source, dtype=torch.float32).eval()
    model, device = WAYS[way](eager)
    before, ours, theirs = hlow.metrics()["compiles"], [], []
    for length in LENGTHS:
        expected, seconds = _generate(eager, "cpu", inputs(length), options)
        theirs.append(seconds)
        tokens, seconds = _generate(model, device, inputs(length), options)
        ours.append(seconds)
        if not torch.equal(tokens, expected):
            sys.exit(f"{name}, {way}: the tokens differ from eager's for a prompt of {length}")
    warming, timed, eagers = sum(ours[:WARM_UP]), sum(ours[WARM_UP:]), sum(theirs[WARM_UP:])
    cells = (f"{each:.2f}" for each in (warming, timed, eagers, timed / eagers))
    print_row(f"{name}, {way}", *cells, str(hlow.metrics()["compiles"] - before))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=["compile", "device"])
    parser.add_argument("--static", action="store_true", help="use transformers' static cache")
    parser.add_argument("--beams", type=int, default=1)
    args = parser.parse_args()
    os.environ["HLOW_CACHE_DIR"] = ""
    torch.set_num_threads(THREADS)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"do_sample": False, "num_beams": args.beams}
    if args.static:
        options |= {"cache_implementation": "static", "disable_compile": True}
    columns = "first two, s", "the rest, s", "eager, s", "ratio", "compilations in all"
    print_row("model", *columns, header=True)
    for name in args.models:
        for way in args.ways:
            _measure(name, way, options)


if __name__ == "__main__":
    main()
