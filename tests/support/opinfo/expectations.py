"""Each verdict other than a pass that the sweep may give, by OpInfo, dtype and mode.

A wrong value or a crash is never expected. A pass always may be: whether rounding stays within a
tolerance depends on the processor.
"""

import itertools

import torch

DTYPES = "float32 int64 bfloat16 bool int32 float16 float64 complex64"
SHAPES = "static specialised bounded"
RESIZED = "specialised bounded"
GRADIENTS = "compile device"


def expect(verdict, modes, dtypes, names):
    """Each argument but the verdict is a list of words. `F.` stands for `nn.functional.`."""
    names = names.replace("F.", "nn.functional.")
    return set(itertools.product(names.split(), dtypes.split(), modes.split(), [verdict]))


FLASH_ATTENTION = "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"
TRANSPOSED = "F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d"

# How many times eager's own error from float64 still counts as "nearer", where that is not 1.
#
# These samples have large scores, whose rounding the softmax magnifies, so that eager itself is
# further from float64 than the tolerance. The worst errors, hlow's and eager's, are 2.3e-5 and
# 1.9e-5 where 1e-5 is allowed, and 0.037 and 0.012 where 0.005 is. The second pair is on results
# near 1,600, in one sample. Moving its inputs by at most one unit in the last place moves eager's
# result by 0.065, in the median of 200 tries. Four times eager's error is within that.
#
# The decoder layer normalises over four features. In its worst sample, hlow's gradient is off by
# 4.7e-5 and eager's by 6e-6, and the same moves of the inputs move eager's by 3.6e-5.
SLACK = {
    ("nn.TransformerDecoderLayer", torch.float32): 16,
    (FLASH_ATTENTION, torch.float32): 2,
    ("nn.functional.multi_head_attention_forward", torch.float32): 4,
}

EXPECTED = set().union(
    # ---- At any sizes
    # It reads memory outside its input; complex32; a sparse layout.
    expect("refused", SHAPES, DTYPES, "as_strided.partial_views chalf to_sparse"),
    # They give complex32.
    expect("refused", SHAPES, "float16", "complex polar view_as_complex"),
    # Export records a bound or a rank that is not eager's.
    expect("refused", SHAPES, DTYPES, "masked_select unique_consecutive"),
    # Eager's results are NaN or far off.
    expect("refused", SHAPES, "bfloat16 float16", "matrix_exp"),
    # The order of summation.
    expect("nearer", SHAPES, "float32 complex64", "matrix_exp F.conv_transpose3d"),
    expect("nearer", SHAPES, "complex64", "F.conv2d F.conv_transpose2d"),
    expect("nearer", SHAPES, "float32", f"{FLASH_ATTENTION} F.multi_head_attention_forward"),
    # Eager rounds the exponent of exp(n log x) to float32.
    expect("nearer", SHAPES, "complex64", "__rpow__ pow"),
    # hlow rounds once, and eager along the way.
    expect("nearer", SHAPES, "bfloat16 float16", TRANSPOSED),
    expect("nearer", SHAPES, "bfloat16 float16", "F.adaptive_avg_pool3d F.interpolate.area"),
    expect("nearer", SHAPES, "bfloat16 float16", "native_layer_norm"),
    expect("nearer", SHAPES, "float16", "F.mse_loss"),
    # The recurrence cancels, so that the last digits of each step show.
    expect("nearer", SHAPES, "float32", "special.hermite_polynomial_he"),
    # ---- At other sizes than the export's
    # Rounding.
    expect("nearer", RESIZED, "float32", "linalg.cond linalg.matrix_power linalg.tensorinv"),
    expect("nearer", RESIZED, "float32", "special.hermite_polynomial_h"),
    # The enlarged offsets and pivots are not valid.
    expect("refused", RESIZED, "float32", "F.embedding_bag linalg.ldl_solve"),
    # ---- Gradients
    # Rounding.
    expect("nearer", GRADIENTS, "float32", "asin atanh stft matrix_exp linalg.cond linalg.eigh"),
    expect("nearer", GRADIENTS, "float32", f"grid_sampler_3d F.conv_transpose3d {FLASH_ATTENTION}"),
    expect("nearer", "device", "float32", "F.ctc_loss linalg.lstsq"),
    # PyTorch cannot tell their results' sizes; they branch on data; it calls warnings.warn.
    expect(
        "untraceable", "compile", "float32", "F.ctc_loss linalg.lstsq linalg.lstsq.grad_oriented"
    ),
    expect("untraceable", "compile", "float32", "cov corrcoef F.gaussian_nll_loss"),
    expect("untraceable", "compile", "float32", "F.linear_cross_entropy.chunked_none"),
    # A custom operator written in Python.
    expect("fallback", GRADIENTS, "float32", "F.linear_cross_entropy.chunked"),
    # A sparse layout, and complex32.
    expect("untraceable", "compile", "float32", "to_sparse sparse.sampled_addmm sparse.mm.reduce"),
    expect("refused", "device", "float32", "to_sparse sparse.sampled_addmm sparse.mm.reduce chalf"),
    expect("fallback", "compile", "float32", "chalf"),
    # ---- Forward on the device, and its modules, for the same reasons
    expect("nearer", "operators", "float32", f"matrix_exp F.conv_transpose3d {FLASH_ATTENTION}"),
    expect("nearer", "modules", "float32", "nn.CTCLoss nn.TransformerDecoderLayer"),
    expect("nearer", "operators", "float32", "F.multi_head_attention_forward"),
    expect("nearer", "operators", "float32", "special.hermite_polynomial_he"),
    expect("fallback", "operators", "float32", "F.linear_cross_entropy.chunked"),
    expect("fallback", "modules", "float32", "nn.LinearCrossEntropyLoss"),
    expect("refused", "operators", "float32", "chalf"),
    expect("fallback", "operators device", "float32", "to_sparse"),
)


def is_expected(name, dtype, mode, verdict):
    return verdict in ("absent", "pass") or (name, dtype, mode, verdict) in EXPECTED
