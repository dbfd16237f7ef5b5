"""transformers' generate() gives eager's tokens, and soon stops compiling."""

import copy

import pytest
import torch
import transformers

import hlow
from harness import compilations

TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "vocab_size": 300}


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(initializer_range=0.3, **sizes, **heads, **TOKENS)
    return transformers.LlamaForCausalLM(config)


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
    config = transformers.T5Config(
        initializer_factor=3.0, decoder_start_token_id=0, **sizes, **TOKENS
    )
    return transformers.T5ForConditionalGeneration(config)


def compiled(model):
    torch.compiler.reset()
    model.forward = torch.compile(model.forward, backend="hlow")
    return model, "cpu"


def on_device(model):
    return model.to(hlow.device()), hlow.device()


def generate(model, device, length, **options):
    ids = torch.randint(3, 300, (2, length), generator=torch.Generator().manual_seed(length))
    mask = torch.ones_like(ids)
    mask[1, :2] = 0
    torch.manual_seed(0)
    limits = {"max_new_tokens": 10, "min_new_tokens": 10}
    return model.generate(ids.to(device), attention_mask=mask.to(device), **limits, **options).cpu()


OPTIONS = {
    "greedy": {},
    "static": {"cache_implementation": "static", "disable_compile": True},
    "beams": {"num_beams": 2},
    # The device has its own stream of random numbers, so only one token may be drawn.
    "sampling": {"do_sample": True, "top_k": 1, "top_p": 0.9, "temperature": 0.7},
}
QUICK = [(llama, "greedy"), (llama, "static"), (t5, "greedy")]
CASES = [
    pytest.param(build, name, marks=pytest.mark.ci if (build, name) in QUICK else pytest.mark.slow)
    for build in (llama, t5)
    for name in OPTIONS
]


@pytest.mark.parametrize("way", [compiled, on_device])
@pytest.mark.parametrize(("build", "name"), CASES)
def test_tokens_are_eagers(build, name, way, no_fallbacks):
    eager = build().eval()
    model, device = way(copy.deepcopy(eager))
    for length in 9, 14, 11, 12, 10:
        before = compilations()
        tokens = generate(model, device, length, **OPTIONS[name])
        assert torch.equal(tokens, generate(eager, "cpu", length, **OPTIONS[name]))
    assert compilations() == before
