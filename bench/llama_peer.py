"""Writes a Llama of transformers' as a GGUF file, and runs that in llama.cpp."""

import ctypes
import re
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as lc
import numpy as np

from timing import THREADS

TYPES = {16: None, 8: lc.LLAMA_FTYPE_MOSTLY_Q8_0, 4: lc.LLAMA_FTYPE_MOSTLY_Q4_0}
_QUIET = lc.llama_log_callback(lambda *_: None)
lc.llama_log_set(_QUIET, None)


def _write(model: Any, path: Path) -> None:
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if re.search(r"[qk]_proj", name):  # llama.cpp rotates neighbours, not halves.
            halves = weight.view(-1, 2, config.head_dim // 2, config.hidden_size)
            weight = halves.transpose(1, 2).reshape(weight.shape)
        array = (weight.half() if weight.dim() == 2 else weight).detach().numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(model: Any, bits: int, stem: Path) -> Path:
    whole, path = stem.with_suffix(".16.gguf"), stem.with_suffix(f".{bits}.gguf")
    if not whole.exists():
        _write(model, whole)
    if not path.exists():
        options = lc.llama_model_quantize_default_params()
        options.ftype = TYPES[bits]
        if lc.llama_model_quantize(bytes(whole), bytes(path), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp cannot quantize {whole}")
    return path


class Decoder:
    """Takes tokens from a position on, and gives the likeliest next one."""

    def __init__(self, path: Path, capacity: int) -> None:
        lc.llama_backend_init()
        model = lc.llama_model_load_from_file(bytes(path), lc.llama_model_default_params())
        options = lc.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = capacity, THREADS, THREADS
        self._context = lc.llama_init_from_model(model, options)
        self._vocabulary = lc.llama_vocab_n_tokens(lc.llama_model_get_vocab(model))

    def __call__(self, tokens: list[int], position: int) -> int:
        lc.llama_memory_seq_rm(lc.llama_get_memory(self._context), 0, position, -1)
        given = (lc.llama_token * len(tokens))(*tokens)
        if lc.llama_decode(self._context, lc.llama_batch_get_one(given, len(tokens))):
            raise RuntimeError("llama.cpp cannot decode")
        logits = lc.llama_get_logits_ith(self._context, -1)
        return int(np.ctypeslib.as_array(logits, (self._vocabulary,)).argmax())
