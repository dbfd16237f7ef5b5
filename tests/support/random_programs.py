"""Runs seeded random programs through hlow and through eager, and compares the results.

A seed fixes the program and the route that it takes. It exits with 1 unless all are right.
"""

import argparse
import collections
import contextlib
import copy
import os
import random
import sys
import warnings

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch

import hlow
from programs.draft import Module
from programs.exact import Exact
from programs.networks import Network
from programs.routes import ROUTES, OutsideGuardsError, UntraceableError

# Eager's own gradients are sums in no fixed order, so only networks are differentiated.
KINDS = [
    (family, name)
    for family in (Exact, Network)
    for name, route in ROUTES.items()
    if family is Network or not route.differentiates
]


def evaluate(call, module, inputs, differentiates):
    """The results, or with them the gradients of a weighted sum, as CPU tensors."""
    inputs = [x.clone().requires_grad_(differentiates) for x in inputs]
    with torch.set_grad_enabled(differentiates):
        results = list(call(*inputs))
        if differentiates:
            factors = (torch.arange(y.numel()).cos().view(y.shape).to(y) for y in results)
            loss = sum((y * k).sum() for y, k in zip(results, factors, strict=True))
            leaves = [*inputs, *module.parameters()]
            results += torch.autograd.grad(loss, leaves, materialize_grads=True)
    hlow.sync()
    return [y.detach().cpu() for y in results]


def in_float64(module, inputs, differentiates):
    """For each result: its value, and its value when inputs and weights are off by a rounding."""

    def nudged(x, rounding):
        return x.double() * (1 + rounding * torch.randn(x.shape, dtype=torch.float64))

    def run(rounding):
        wide = copy.deepcopy(module)
        for w in wide.parameters():
            w.data = nudged(w.data, rounding) if w.is_floating_point() else w.data
        return evaluate(wide, wide, [nudged(x, rounding) for x in inputs], differentiates)

    return list(zip(run(0), run(torch.finfo(inputs[0].dtype).eps), strict=True))


def at_other_sizes(module, inputs, seed):
    """Up to three sets of inputs that eager accepts, cut or repeated along some dimensions."""
    choose, found = random.Random(seed), []
    for attempt in range(12):
        sizes = sorted({(d, n) for x in inputs for d, n in enumerate(x.shape) if n > 1})
        chosen = [each for each in sizes if choose.random() < 0.8 - attempt / 20]
        resized = inputs
        for d, n in chosen:
            places = torch.arange(choose.randint(max(2, n // 2), 2 * n + 1)) % n
            resized = [
                x.index_select(d, places) if x.dim() > d and x.shape[d] == n else x for x in resized
            ]
        with contextlib.suppress(RuntimeError, IndexError, ValueError):
            if chosen and len(found) < 3:
                evaluate(module, module, resized, False)
                found.append(resized)
    return found


def difference(family, got, eager, precise):
    for i, (ours, theirs, wide) in enumerate(zip(got, eager, precise, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"result {i} is {ours.dtype}{list(ours.shape)}"
        if why := family.difference(ours, theirs, wide):
            return f"result {i}: {why}"
    return None


def trial(seed):
    """Gives "right", "wrong", "refused" or "untraceable", what went wrong, and the source."""
    family, name = KINDS[seed % len(KINDS)]
    route = ROUTES[name]
    draft = family(seed, route)
    source = f"# {family.__name__}, {name}\n{draft.finish()}"
    module, calls = Module(source, draft.weights), []
    others = at_other_sizes(module, draft.inputs, seed) if route.resizes else []
    for inputs in draft.inputs, *others:
        eager = evaluate(module, module, inputs, route.differentiates)
        precise = in_float64(module, inputs, route.differentiates) if family is Network else eager
        calls.append((inputs, eager, precise))
    try:
        call = route.prepare(module, draft.inputs)
        for inputs, eager, precise in calls:
            with contextlib.suppress(OutsideGuardsError):
                got = evaluate(call, module, inputs, route.differentiates)
                if why := difference(family, got, eager, precise):
                    return "wrong", f"{why}, at {[list(x.shape) for x in inputs]}", source
    except UntraceableError:
        return "untraceable", "", source
    except hlow.Error as error:
        return "refused" if error.code == "unsupported" else "wrong", str(error), source
    return "right", "", source


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--show", action="store_true", help="print those that are not right")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    verdicts = collections.Counter()
    for seed in range(options.first, options.first + options.count):
        if KINDS[seed % len(KINDS)][1] not in options.routes:
            continue
        verdict, why, source = trial(seed)
        verdicts[verdict] += 1
        if verdict != "right":
            heading = source if options.show else source.splitlines()[0]
            print(f"{verdict}: seed {seed}: {why} {heading}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return verdicts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
