"""A ResNet-18 that PT2E has quantized: how far it is from PyTorch's reference, and how fast."""

import collections
import functools
import statistics
import sys

import torch
import torchvision
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

import hlow
from models import print_row
from timing import THREADS, in_turns, summary


def quantized(model, x):
    quantizer = xnnpack.XNNPACKQuantizer()
    quantizer.set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
    observed = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    observed(x)
    return convert_pt2e(observed)


def without_onednn(reference, x):
    with torch.backends.mkldnn.flags(enabled=False):
        return reference(x)


def print_distances(reference, program, images) -> None:
    """PyTorch's other convolution shows how much the order of its own sums matters."""
    (last,) = reference.graph.output_node().all_input_nodes
    others = {
        "hlow": program,
        "PyTorch without oneDNN": functools.partial(without_onednn, reference),
    }
    expected = [reference(x) for x in images]
    print_row("against the reference", "outputs, by steps apart", "images within 1", header=True)
    for name, run in others.items():
        gaps = [(run(x) - y).abs() / last.args[1] for x, y in zip(images, expected, strict=True)]
        steps = torch.cat(gaps).round().int()
        counts = sorted(collections.Counter(steps.flatten().tolist()).items())
        within = f"{(steps.amax(1) <= 1).sum()} of {len(images)}"
        print_row(name, ", ".join(f"{step}: {count}" for step, count in counts), within)


@torch.no_grad()
def main(count: str = "20") -> None:
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    model, images = torchvision.models.resnet18().eval(), torch.randn(int(count), 1, 3, 224, 224)
    x = images[0].clone()
    reference = quantized(model, x)
    programs = {"hlow": hlow.export(reference, (x,)), "hlow, float32": hlow.export(model, (x,))}
    print_distances(reference, programs["hlow"], images)

    runs = {
        name: functools.partial(f, x) for name, f in (programs | {"PyTorch": reference}).items()
    }
    times = in_turns(runs, rounds=5)
    print()
    print_row("runs", "ms", "against hlow", header=True)
    for name, each in times.items():
        ratio = statistics.median(each) / statistics.median(times["hlow"])
        print_row(name, summary(each), f"{ratio:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
