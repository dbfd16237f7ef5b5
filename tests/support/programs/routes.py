"""The ways in which a module reaches hlow. Each turns it into a function of CPU tensors."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import consumer
import hlow


class UntraceableError(Exception):
    """PyTorch itself cannot export the program."""


def exported(module, inputs, varies=False):
    shapes = torch.export.ShapesCollection()
    for x in inputs:
        if varies and x.dim():
            shapes[x] = {0: torch.export.Dim.AUTO(max=len(x) + 3)}
    try:
        return torch.export.export(module, tuple(inputs), dynamic_shapes=shapes if varies else None)
    except Exception as error:
        raise UntraceableError from error


def from_archive(module, inputs):
    with tempfile.NamedTemporaryFile(suffix=".pt2") as archive:
        torch.export.save(exported(module, inputs), archive.name)
        return hlow.load(archive.name)


def from_export(module, inputs):
    return hlow.load(exported(module, inputs))


def bounded(module, inputs):
    return hlow.load(exported(module, inputs, varies=True), shapes="bounded")


def in_jaxlib(weights):
    def route(module, inputs):
        def call(*inputs):
            with tempfile.TemporaryDirectory() as folder:
                from_export(module, inputs).save(folder, weights=weights)
                return consumer.run_saved(Path(folder), inputs)[0]

        return call

    return route


def compiled(**options):
    def route(module, _):
        torch._dynamo.reset()
        return torch.compile(module, backend="hlow", fullgraph=True, options=options)

    return route


def on_device(module, _):
    module.to(hlow.device())
    return lambda *inputs: module(*(x.to("hlow") for x in inputs))


@dataclasses.dataclass
class Route:
    prepare: Callable
    has_denormals: bool = True  # Other compilers may flush them.
    differentiates: bool = False
    varies: bool = False


ROUTES = {
    "archive": Route(from_archive),
    "export": Route(from_export),
    "bounded": Route(bounded, varies=True),
    "text": Route(in_jaxlib("arguments"), has_denormals=False),
    "inline": Route(in_jaxlib("inline"), has_denormals=False),
    "compile": Route(compiled()),
    "freeze": Route(compiled(freeze=True)),
    "device": Route(on_device),
    "compile_gradients": Route(compiled(), differentiates=True),
    "device_gradients": Route(on_device, differentiates=True),
}
