"""The stand-in for a GPU, as the plugin of a test."""

import gc
import sys

import pytest

import hlow
import stand_in
from hlow import _engine


@pytest.fixture(scope="session")
def stand_in_path(tmp_path_factory):
    _engine.engine("cpu")  # Loaded first, the CPU plugin has all of its patches for other tests.
    path = stand_in.build(tmp_path_factory.mktemp("stand_in"))
    _engine.engine(path)  # And so has the stand-in.
    return path


def forget_the_devices_engine():
    hlow.sync(wait=True)
    if programs := sys.modules.get("hlow._device.programs"):
        programs.engine.cache_clear()
        programs.follows_numerics.cache_clear()
        sys.modules["hlow._device.trace"].forget_code()


@pytest.fixture
def states(stand_in_path, monkeypatch):
    forget_the_devices_engine()
    monkeypatch.setenv("HLOW_PLUGIN", str(stand_in_path))
    monkeypatch.setenv("HLOW_CACHE_DIR", "")
    device, cudnn = stand_in.state(stand_in_path)
    delay = device.delay
    gc.collect()
    yield device, cudnn
    device.delay, device.fails_next = delay, 0
    cudnn.is_absent = cudnn.is_wrong = 0
    forget_the_devices_engine()


@pytest.fixture
def gpu(states):
    return states[0]


@pytest.fixture
def cudnn(states):
    return states[1]


@pytest.fixture
def torch_settings():
    """Puts PyTorch's settings back."""
    import torch

    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = True
    torch.use_deterministic_algorithms(False)
