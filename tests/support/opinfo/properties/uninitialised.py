"""PyTorch leaves these tensors uninitialised, and hlow promises zeros."""


def is_zero(case, sample, actual):
    assert not actual[0].any()


NAMES = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
CHECKS = dict.fromkeys(NAMES.split(), is_zero)
