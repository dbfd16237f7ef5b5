"""What PyTorch expects of a native backend: ordinary tensors, storages, streams and generators."""

import copy
import gc
import io
import pickle
import sys
import threading

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.nn import functional as F

import command
import hlow
from harness import assert_same, randn
from hlow._device import building

DEVICE = hlow.device()

pytestmark = pytest.mark.usefixtures("no_fallbacks")


def same_on_both(script, **tolerances):
    results = []
    for device in DEVICE, torch.device("cpu"):
        torch.manual_seed(0)
        leaves = torch.utils._pytree.tree_leaves(script(device))
        results.append([x.detach().cpu() if torch.is_tensor(x) else x for x in leaves])
    assert_same(*results, **tolerances)


# ---- Ordinary tensors


class Tagged(nn.Parameter):
    pass


def test_a_parameter_keeps_its_hooks_attributes_and_class():
    model = nn.Linear(3, 2)
    weight = model.weight = Tagged(model.weight.detach())
    weight.label = "kept"
    weight.register_hook(torch.zeros_like)
    alive = model(torch.ones(3))
    model.to(DEVICE)(torch.ones(3, device=DEVICE)).sum().backward()
    assert model.weight is weight and (type(weight), weight.label) == (Tagged, "kept")
    assert type(weight * 2) is torch.Tensor and alive.grad_fn
    assert (weight.grad.abs().sum().item(), model.bias.grad.tolist()) == (0, [1, 1])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_lazy_modules_and_weight_norm():
    def script(device):
        normed = nn.utils.weight_norm(nn.Linear(3, 2)).to(device)
        lazy = nn.LazyLinear(4).to(device)
        y = lazy(normed(randn(5, 3).to(device)))
        normed(randn(5, 3).to(device)).square().sum().backward()
        return list(y.shape), lazy.weight.device == y.device, normed.weight_g.grad

    same_on_both(script)


def test_a_tensor_of_scalars_on_the_device():
    x = torch.arange(3.0, device=DEVICE)
    assert torch.tensor([x[2], x[1]]).tolist() == [2, 1]


def test_the_device_may_come_after_a_backward_pass():
    script = """if True:
        import torch, hlow
        torch.ones(1, requires_grad=True).sum().backward()
        x = torch.ones(2, device=hlow.device(), requires_grad=True)
        torch.compile(lambda x: x.square().sum().backward(), backend="hlow")(x)
        assert x.grad.tolist() == [2, 2] and torch._C._is_multithreading_enabled()"""
    done = command.run(sys.executable, "-c", script, timeout=300)
    assert done.returncode == 0 and "Exception" not in done.stderr, done.stderr


def test_exit_handlers_see_pending_work():
    script = """if True:
        import atexit
        atexit.register(lambda: print(x.tolist(), y.cos().tolist()))
        import torch, hlow
        x = torch.ones(2).to(hlow.device())
        y = x.add_(1) * 0"""
    done = command.run(sys.executable, "-c", script, timeout=300)
    assert (done.returncode, done.stdout) == (0, "[2.0, 2.0] [1.0, 1.0]\n"), done.stderr


def test_cpu_code_is_left_alone(request):
    model = nn.DataParallel(nn.Linear(2, 2))
    assert model(torch.ones(2, 2)).is_cpu
    assert model.to(DEVICE)(torch.ones(2, 2, device=DEVICE)).device == DEVICE
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    request.addfinalizer(dist.destroy_process_group)
    for x in torch.ones(2), torch.ones(2, device=DEVICE):
        dist.all_reduce(x)
        assert x.tolist() == [1, 1]


def test_a_kernel_for_the_device_is_not_replaced():
    library = torch.library.Library("hlow_backend_test", "DEF")
    library.define("which(Tensor x) -> Tensor")
    library.impl("which", lambda x: x + 1, "PrivateUse1")
    library.impl("which", lambda x: x + 2, "CompositeExplicitAutograd")
    assert torch.ops.hlow_backend_test.which(torch.zeros((), device=DEVICE)).item() == 1


# ---- Sizes that depend on data


def test_asking_for_elements_and_bytes():
    def script(device):
        x = torch.arange(5.0).to(device)
        lists = x[x > 1].tolist(), x.nonzero().tolist(), x[x > 1].data[1:].tolist()
        return lists, x[x > 2].nbytes, x[x > 2].data_ptr() > 0, copy.deepcopy(x[x > 1].data)

    same_on_both(script)


@pytest.mark.parametrize("by_data", [False, True])
def test_a_pruned_layer_trains_and_is_saved(by_data):
    def script(device):
        layer = nn.Linear(3, 4, bias=False).to(device)
        kept = layer.weight.data[layer.weight.data[:, 0] > 0]
        if by_data:
            layer.weight.data = kept
        else:
            layer.weight = nn.Parameter(kept)
        layer(torch.ones(3, device=device)).square().sum().backward()
        torch.save([layer.state_dict(), layer.weight.grad], file := io.BytesIO())
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        return loaded, pickle.loads(pickle.dumps(layer.cpu())).weight, "hlow" in repr(layer.weight)

    same_on_both(script)


# ---- Storages


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_resized_out_stays_in_its_storage():
    def script(device):
        whole, x = torch.zeros(8, device=device), torch.arange(4.0, device=device)
        torch.add(x, 1, out=whole[:0])
        torch.masked_select(x, x > 1, out=whole[5:5])
        return whole

    same_on_both(script)


def test_storages():
    def script(device):
        x = randn(4, 3).to(device)
        row, storage = x[1], x.untyped_storage()
        shares = row.untyped_storage().data_ptr() == storage.data_ptr() != x.clone().data_ptr()
        bits = torch.empty(0, dtype=torch.int16, device=device).set_(storage, 3, (2, 2), (5, 1))
        twin = torch.empty(0, device=device).set_(storage.clone())
        before = bits.clone()
        bits.zero_()
        storage.resize_(100)
        row += 1
        return shares, row.data_ptr() - x.data_ptr(), storage.nbytes(), before, twin, x, row

    same_on_both(script)


@pytest.mark.parametrize("modern", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.complex64, torch.uint8])
def test_saving_in_either_format(modern, dtype):
    def script(device):
        x = randn(2, 3, 4, 5, dtype=dtype).to(device, memory_format=torch.channels_last)
        gaps = torch.empty_strided((2, 3), (8, 2), dtype=dtype, device=device).copy_(
            x[0, 0, :2, :3]
        )
        torch.save(
            [x[1], x, x.conj(), gaps], file := io.BytesIO(), _use_new_zipfile_serialization=modern
        )
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=modern)
        loaded[0].zero_()
        return loaded, [each.stride() for each in loaded], loaded[1].device == x.device

    same_on_both(script)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_tensors_that_strides_do_not_describe(duplicate):
    host = randn(3, 4)
    x = host.to(DEVICE)
    ours = [x[x > 0], x[x > 0].detach()[:1], x.T.view(-1).detach()]
    expected = [host[host > 0], host[host > 0][:1], host.T.reshape(-1)]
    assert_same([duplicate(each).cpu() for each in ours], expected)


def test_saving_and_loading_compile_nothing():
    state = nn.Linear(7, 5).to(DEVICE).state_dict()
    before = hlow.metrics()["lowerings"]
    torch.save(state, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert repr(loaded) == repr(state) and hlow.metrics()["lowerings"] == before


# ---- What torch.accelerator offers


def test_memory_statistics():
    gc.collect()
    torch.accelerator.reset_peak_memory_stats()
    before = torch.accelerator.memory_allocated()
    x = torch.zeros(1000, device=DEVICE)
    view = x[1:]
    assert torch.accelerator.memory_allocated() == before + 4000
    del x, view
    torch.accelerator.empty_cache()
    assert torch.hlow.memory_allocated() == before == torch.hlow.max_memory_allocated() - 4000


def test_pinned_memory():
    pinned = torch.arange(4).pin_memory()
    assert pinned.is_pinned() and pinned[1:].is_pinned() and not pinned.clone().is_pinned()
    assert pinned.to(DEVICE, non_blocking=True).tolist() == [0, 1, 2, 3]


def test_streams_and_events():
    x, side = torch.ones(3, device=DEVICE), torch.Stream(DEVICE)
    start, end = (torch.Event(DEVICE, enable_timing=True) for _ in range(2))
    start.record()
    with side:
        assert torch.accelerator.current_stream() == side
        y = x * 2
        x.record_stream(side)
    torch.accelerator.current_stream().wait_stream(side)
    before = hlow.metrics()["executions"]
    end.record()
    end.synchronize()
    assert hlow.metrics()["executions"] == before + 1 and start.elapsed_time(end) > 0
    assert y.tolist() == [2, 2, 2] and torch.accelerator.current_stream() != side


def test_generators():
    def draw(generator=None):
        return torch.randn(5, device=DEVICE, generator=generator).tolist()

    generator, default = torch.Generator(DEVICE).manual_seed(3), torch.hlow.get_rng_state()
    first, state, second = draw(generator), generator.get_state(), draw(generator)
    assert first != second == draw(generator.set_state(state))
    assert torch.equal(default, torch.hlow.get_rng_state())
    torch.manual_seed(3)
    assert draw() == first


def test_the_profiler_sees_operators_and_syncs():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.ones(2, device=DEVICE).sin().cpu()
    assert {"aten::sin", "hlow::sync"} <= {event.name for event in profile.events()}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("device", ["cpu", "hlow"])
def test_distributed_checkpoints(tmp_path, device):
    saved, loaded = (nn.Linear(3, 2).to(device).state_dict() for _ in range(2))
    dcp.save(saved, checkpoint_id=tmp_path)
    dcp.load(loaded, checkpoint_id=tmp_path)
    assert_same(loaded["weight"].cpu(), saved["weight"].cpu())


# ---- Threads


def on_a_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_a_bad_index_fails_only_its_own_thread():
    table = torch.arange(4.0).to(DEVICE)
    bad = table[torch.tensor([9])]
    assert on_a_thread(lambda: table[torch.tensor([2])].tolist()) == [2]
    assert on_a_thread(lambda: table.add_(1).tolist()) == [1, 2, 3, 4]  # It runs this one's trace.
    for action in hlow.sync, bad.cpu:
        with pytest.raises(hlow.Error, match="index 9"):
            action()
            hlow.sync(wait=True)


def test_threads_see_one_anothers_work_in_order():
    x = torch.ones(2).to(DEVICE)
    before = x * 10
    made = on_a_thread(lambda: x.add_(1) * 2)
    x += 1
    assert on_a_thread(lambda: (before + made + x).tolist()) == [17, 17]


def test_threads_that_do_the_same_share_a_program():
    weight, turns = randn(3, 3).to(DEVICE), threading.Barrier(3)

    def request(results):
        y = randn(3).to(DEVICE)
        for _ in range(4):
            turns.wait()
            y = (y @ weight.T).erf()
        results.append(y.cpu())

    before, results = hlow.metrics()["lowerings"], []
    threads = [threading.Thread(target=request, args=(results,)) for _ in range(3)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert hlow.metrics()["lowerings"] == before + 1
    assert_same(results[1:], results[:-1])


# ---- What PyTorch's accelerators accept


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_gradients(layer, kind):
    def script(device):
        table = layer(6, 3, sparse=True, padding_idx=2).to(device)
        optimizer = kind(table.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            for rows in [[1, 4, 1], [0, 2, 4]], [[5, 5, 1]]:
                table(torch.tensor(rows, device=device)).square().sum().backward()
            optimizer.step()
        return table.weight, table.weight.grad.is_sparse, table.weight.grad.cpu().to_dense()

    same_on_both(script)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("padding", [[0, 0, 1, 1], [0, 1, 0, 1]])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_encoder_with_a_padding_mask(mode, padding):
    def script(device):
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        encoder, mask = nn.TransformerEncoder(layer, 2).eval().to(device), [[0] * 4, padding]
        with mode():
            return encoder(
                randn(2, 4, 8).to(device), None, torch.tensor(mask, device=device).bool()
            )

    same_on_both(script)


def test_a_rate_of_dropout_that_changes_becomes_an_argument():
    x, before = torch.ones(4000).to(DEVICE), hlow.metrics()["lowerings"]
    for rate in 0.1, 0.3, 0.5, 0.9:  # The bound is 4.4 standard deviations.
        assert abs((F.dropout(x, rate) == 0).float().mean().item() - rate) < 0.035
    assert hlow.metrics()["lowerings"] == before + 2


@pytest.mark.filterwarnings("ignore:hlow cannot lower")
@pytest.mark.parametrize("captures", [False, True])
def test_torch_compile_with_fallbacks_and_sizes_from_data(monkeypatch, captures):
    monkeypatch.delenv("HLOW_STRICT")

    def function(x):
        picked = torch._foobar(x)[x > 0]
        count = x.nonzero().shape[0]
        return picked.sin().sum() + x.topk(count).values.sum() / count

    torch.compiler.reset()
    compiled = torch.compile(function, backend="hlow")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=captures):
        for x in randn(5), randn(5).abs(), randn(5).relu(), -randn(5):
            assert_same(compiled(x.to(DEVICE)).cpu(), function(x))


# ---- Building


def test_which_releases_a_wheel_serves():
    assert building.prebuilt_name("2.13.1+cpu") == building.prebuilt_name("2.13.0") is not None
    assert building.prebuilt_name("2.17.0.dev20270101") is None


@pytest.mark.parametrize(
    ("compiler", "message"), [("absent++", "there is no absent"), ("false", "false cannot compile")]
)
def test_a_missing_compiler_is_named(tmp_path, monkeypatch, compiler, message):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(hlow.Error, match=message):
        building.library_for(tmp_path, "2.99.0", "")
    assert not any(path.is_file() for path in tmp_path.rglob("*"))
