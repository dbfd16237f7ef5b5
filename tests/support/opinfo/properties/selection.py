"""Among equal elements, PyTorch does not say whose index these operators give."""

import dataclasses


def topk(x, k, dim=-1, largest=True, sorted=True):
    return dim, sorted


def kthvalue(x, k, dim=-1, keepdim=False):
    return dim, True


def mode(x, dim=-1, keepdim=False):
    return dim, True


def picks_eagers_values(describe):
    def check(case, sample, actual):
        dim, ordered = describe(*sample.args, **sample.kwargs)
        x, (values, indices), expected = sample.args[0], actual, sample.expected[0]
        case.assert_close(
            values if ordered else values.sort(dim)[0],
            expected if ordered else expected.sort(dim)[0],
        )
        if values.dim() < x.dim():
            values, indices = values.unsqueeze(dim), indices.unsqueeze(dim)
        case.assert_close(x.gather(dim, indices), values)
        assert indices.dim() == 0 or indices.sort(dim)[0].diff(dim=dim).all(), "an index repeats"

    return check


def sort(x, dim=-1, descending=False, stable=False):
    return dim, True


def check_sort(case, sample, actual):
    picks_eagers_values(sort)(case, sample, actual)
    if sample.kwargs.get("stable"):
        case.assert_close(actual[1], sample.expected[1])


def check_argsort(case, sample, actual):
    dim, _ = sort(*sample.args, **sample.kwargs)
    ours, eagers = ([sample.args[0].gather(dim, x[0]), x[0]] for x in (actual, sample.expected))
    check_sort(case, dataclasses.replace(sample, expected=eagers), ours)


CHECKS = {describe.__name__: picks_eagers_values(describe) for describe in (topk, kthvalue, mode)}
CHECKS |= {"sort": check_sort, "argsort": check_argsort}
