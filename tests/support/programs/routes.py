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


class OutsideGuardsError(Exception):
    """The export does not hold at these sizes."""


def exported(module, inputs, shapes=None):
    try:
        return torch.export.export(module, tuple(inputs), dynamic_shapes=shapes)
    except Exception as error:
        raise UntraceableError from error


def from_archive(module, inputs):
    with tempfile.NamedTemporaryFile(suffix=".pt2") as archive:
        torch.export.save(exported(module, inputs), archive.name)
        return hlow.load(archive.name)


def from_export(module, inputs):
    return hlow.load(exported(module, inputs))


def bounded(module, inputs):
    shapes = torch.export.ShapesCollection()
    for x in inputs:
        if x.dim():
            shapes[x] = {0: torch.export.Dim.AUTO(max=len(x) + 3)}
    return hlow.load(exported(module, inputs, shapes), shapes="bounded")


def varying(**options):
    def route(module, inputs):
        shapes = torch.export.ShapesCollection()
        for x in inputs:
            shapes[x] = dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO)
        traced = exported(module, inputs, shapes)
        program, guarded = hlow.load(traced, **options), traced.module()

        def call(*inputs):
            try:
                guarded(*(x.clone() for x in inputs))
            except (AssertionError, RuntimeError) as error:
                raise OutsideGuardsError from error
            return program(*inputs)

        return call

    return route


def in_jaxlib(weights):
    def route(module, inputs):
        def call(*inputs):
            with tempfile.TemporaryDirectory() as folder:
                from_export(module, inputs).save(folder, weights=weights)
                return consumer.run_saved(Path(folder), inputs)[0]

        return call

    return route


def compiled(dynamic=None, **options):
    def route(module, _):
        torch._dynamo.reset()
        settings = {"fullgraph": True, "dynamic": dynamic, "options": options}
        return torch.compile(module, backend="hlow", **settings)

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
    resizes: bool = False  # It is called again at other sizes.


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
    "varying": Route(varying(), varies=True, resizes=True),
    "buckets": Route(varying(buckets="powers_of_two"), varies=True, resizes=True),
    "compile_varying": Route(compiled(dynamic=True), varies=True, resizes=True),
    "device_varying": Route(on_device, varies=True, resizes=True),
}
