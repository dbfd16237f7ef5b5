"""CUDA tensors go in and out with no copy, in stream order, and choose where a program runs."""

import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import hlow
from gpu_tensors import CURRENT_STREAM, OnGpu, pretend
from harness import DTYPES, assert_same, randn
from hlow._compile.options import Options
from hlow._compile.segment import Segment
from stand_in import OWN_STREAM


@pytest.fixture
def streams(gpu, monkeypatch):
    return pretend(monkeypatch)


def transfers(gpu):
    return gpu.uploads + gpu.downloads


def test_no_copy_and_no_wait(gpu, streams):
    x = randn(3, 4)
    program = hlow.export(lambda x: (x.sin(), None, 7, x.T * 2), (x,))
    program(OnGpu(x))
    hlow.sync(wait=True)
    gpu.delay, before = 5 * 10**8, (transfers(gpu), gpu.waits)
    y, none, seven, z = program(OnGpu(x))
    assert (transfers(gpu), gpu.waits) == before
    assert (
        streams.waits[-1] == (OWN_STREAM, CURRENT_STREAM) and gpu.waiting_stream == CURRENT_STREAM
    )
    assert_same([y.cpu(), none, seven, z.cpu()], [x.sin(), None, 7, x.T * 2], check_stride=False)
    assert gpu.borrowed == 1  # Until the device has finished with it.
    hlow.sync(wait=True)
    assert gpu.borrowed == 0


def test_every_dtype_and_layout(streams):
    args = [
        randn(5, 3).abs().to(dtype).T[1:] for dtype in (*DTYPES, torch.float8_e4m3fn, torch.uint16)
    ]
    args += [randn(9)[1:], randn(4, dtype=torch.complex64).conj()]
    program = hlow.export(lambda xs: [x.clone() for x in xs], (args,))
    for ours, x in zip(program([OnGpu(x) for x in args]), args, strict=True):
        assert ours.device == torch.device("cuda", 0)
        assert_same(ours.cpu(), x.resolve_conj(), rtol=0, atol=0)


def test_a_program_that_depends_on_strides_sees_the_tensors_own(streams):
    def function(x):
        return x.as_strided((6,), (1,)) + 0

    rows, columns = randn(2, 3), randn(3, 2).T
    for sample, other in (rows, columns), (columns, rows):
        program = hlow.export(function, (sample,))
        assert_same(program(OnGpu(sample)).cpu(), function(sample))
        with pytest.raises(hlow.Error, match="depends on how input 'x' lies in memory"):
            program(OnGpu(other))


def test_padded_results_are_contiguous(streams):
    x = randn(3, 5)
    program = hlow.export(lambda x: x[:, x[0] > 0], (x,))
    assert_same(program(OnGpu(x)).cpu(), x[:, x[0] > 0])
    assert program(OnGpu(x)).is_contiguous()


def test_a_result_is_not_reused_while_pytorch_may_read_it(gpu, streams):
    x = randn(100)
    program, live = hlow.export(torch.sin, (x,)), gpu.live_bytes
    streams.is_idle = False
    program(OnGpu(x))
    assert gpu.live_bytes == live + 400
    streams.is_idle = True
    program(OnGpu(x))
    assert gpu.live_bytes == live


def test_written_inputs_and_numbers(streams):
    def function(x, y, index):
        x.add_(y)
        return x[index].item()

    x, y, index = torch.zeros(3), torch.ones(3), torch.tensor(1)
    program = hlow.export(function, (x.clone(), y, index))
    assert program(OnGpu(x), OnGpu(y), index) == 1 and x.tolist() == [1, 1, 1]
    with pytest.raises(hlow.Error, match="overlaps"):
        program(OnGpu(x), OnGpu(x), index)


def test_a_failed_check_is_not_lent(gpu, streams):
    x, index = randn(3), torch.tensor([1])
    program, gpu.delay = hlow.export(lambda x, i: x[i], (x, index)), 10**8
    with pytest.raises(hlow.Error, match="index 8 is out of range"):
        program(OnGpu(x), OnGpu(index + 7))
    assert_same(program(OnGpu(x), OnGpu(index)).cpu(), x[index])


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


def test_tensors_choose_the_plugin_and_the_gpu(gpu, streams, stand_in_path, monkeypatch, tmp_path):
    monkeypatch.delenv("HLOW_PLUGIN")
    x = torch.zeros(2)
    program = hlow.export(Counter(), (x,))
    assert program(x).tolist() == [1, 1]
    with pytest.raises(hlow.Error, match="the cuda plugin is not installed"):
        program(OnGpu(x, 2))

    installed = tmp_path / "xla_plugins/xla_cuda13_pjrt/xla_gpu_pjrt.so"
    installed.parent.mkdir(parents=True)
    installed.symlink_to(stand_in_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    y = program(OnGpu(x, 2))
    assert (y.device.index, gpu.first_device, y.cpu().tolist()) == (2, 2, [2, 2])
    assert program.state_dict()["calls"] == 2
    with pytest.raises(hlow.Error, match="it is on cuda:1, but the program runs on GPU 2"):
        program(OnGpu(x, 1))


def test_a_segment_of_torch_compile(gpu, streams):
    x, scale = randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last), torch.tensor(2.0)
    module = make_fx(lambda x, scale: (x * scale,), tracing_mode="fake")(x, scale)
    segment, before = Segment(module, Options.read(None, {}, [])), gpu.uploaded_bytes
    (y,) = segment(OnGpu(x), scale)
    assert gpu.uploaded_bytes - before == 4
    assert_same(y, x * 2)
