"""Generates text with SmolLM2-135M. The key-value cache stays in the program's buffers.

python examples/generate.py "The capital of France is" --save smollm2.pt2
"""

import argparse
from pathlib import Path

import torch
import transformers

import hlow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class LayerCache(torch.nn.Module):
    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(shape, dtype=dtype))
        self.register_buffer("values", torch.zeros(shape, dtype=dtype))


class Decoder(torch.nn.Module):
    """Takes new tokens and their positions, remembers them, and gives the likeliest next token."""

    def __init__(self, model: transformers.PreTrainedModel, capacity: int) -> None:
        super().__init__()
        config = model.config
        shape = (1, config.num_key_value_heads, capacity, config.head_dim)
        self.model, self.capacity = model, capacity
        self.caches = torch.nn.ModuleList(
            LayerCache(shape, model.dtype) for _ in model.model.layers
        )

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        caches = self.caches

        class Cache:
            def update(
                self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: object, **__: object
            ) -> tuple[torch.Tensor, torch.Tensor]:
                return (
                    caches[layer].keys.index_copy_(2, positions, keys),
                    caches[layer].values.index_copy_(2, positions, values),
                )

        visible = torch.arange(self.capacity) <= positions[:, None]
        logits = self.model(
            tokens[None],
            attention_mask=visible[None, None],
            position_ids=positions[None],
            past_key_values=Cache(),
            logits_to_keep=1,
        ).logits
        return logits[0].argmax(-1)


def export(model: transformers.PreTrainedModel, capacity: int) -> torch.export.ExportedProgram:
    length = {0: torch.export.Dim("length", min=1, max=capacity - 1)}
    example = torch.zeros(3, dtype=torch.int64), torch.arange(3)
    with torch.no_grad():
        return torch.export.export(
            Decoder(model, capacity), example, dynamic_shapes=(length, length)
        )


def generate(program: hlow.Program, prompt: list[int], count: int) -> list[int]:
    tokens, seen = list(prompt), 0
    for _ in range(count):
        following = program(torch.tensor(tokens[seen:]), torch.arange(seen, len(tokens)))
        seen = len(tokens)
        tokens.append(int(following))
    return tokens[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    parser.add_argument("--capacity", type=int, default=256, help="how many the cache holds")
    parser.add_argument("--save", type=Path, help="write the archive that generate.c runs")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    exported = export(model.eval(), options.capacity)
    if options.save:
        torch.export.save(exported, options.save)
    prompt = tokenizer.encode(options.prompt)
    answer = generate(hlow.load(options.save or exported), prompt, options.tokens)
    print("prompt:", *prompt)
    print("answer:", *answer)
    print(options.prompt + tokenizer.decode(answer))


if __name__ == "__main__":
    main()
