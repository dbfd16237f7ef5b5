"""Attention skips the keys that its mask hides, and still gives eager's answer."""

import math

import pytest
import torch
import torch.nn.functional as F

import hlow
from harness import Function, assert_same, lowered, randn

KEYS = 150
LOWEST = torch.finfo(torch.float32).min


def masks(queries):
    """True where a key is shown."""
    key, query = torch.arange(KEYS), torch.arange(queries)[:, None]
    shown = [key < 1, key < 16, key < 37, key >= 37, key == 149, (key >= 48) & (key < 97)]
    shown += [(key < 3) | (key > 140), key <= query + 60, (key - 2 * query).abs() < 20]
    shown += [key < 0, (key < 40) & (query > 0)]  # Some rows see nothing.
    whole = [each.expand(2, 1, queries, KEYS) for each in shown]
    return [*whole, torch.stack([whole[2][0], whole[5][0]])]


def with_bias(low):
    return lambda q, k, v, shown: F.scaled_dot_product_attention(
        q, k, v, torch.where(shown, key_bias(), low)
    )


def key_bias():
    return torch.arange(KEYS).cos()


def spelled(fill, biased=False):
    def attention(q, k, v, shown):
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        scores = scores + key_bias() if biased else scores
        return scores.masked_fill(~shown, fill).softmax(-1) @ v

    return attention


FORMS = {
    "boolean": F.scaled_dot_product_attention,
    "minus_infinity": with_bias(-math.inf),
    "lowest": with_bias(LOWEST),
    "fill_minus_infinity": spelled(-math.inf),
    "fill_lowest": spelled(LOWEST),
    "fill_1e9": spelled(-1e9),
    "fill_2": spelled(-2.0),
    "fill_after_bias": spelled(-math.inf, biased=True),
    "small_fill_after_bias": spelled(-2.0, biased=True),
}


@pytest.mark.parametrize("queries", [1, 2, 80])
@pytest.mark.parametrize("form", FORMS)
def test_each_mask(form, queries):
    q, k, v = (randn(2, 3, n, 32, seed=i) for i, n in enumerate((queries, KEYS, KEYS)))
    program = lowered(FORMS[form], q, k, v, masks(queries)[0].contiguous())
    for mask in masks(queries):
        assert_same(program(q, k, v, mask.contiguous()), FORMS[form](q, k, v, mask))


@pytest.mark.parametrize("fill", [-math.inf, -1e9])
def test_masked_fill_keeps_no_matrix_of_scores_for_each_head(fill, monkeypatch):
    monkeypatch.delenv("HLOW_CPU_KERNELS", raising=False)
    q = randn(1, 12, 1024, 32)
    args = q, q.clone(), q.clone(), torch.ones(1024, 1024, dtype=torch.bool).tril()
    program = hlow.export(Function(spelled(fill)), args, plugin="cpu")
    (executable,) = program.compile(*args)["executables"]
    assert executable["temporary_bytes"] < 2 * 1024 * 1024 * 4
