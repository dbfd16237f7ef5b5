"""Settings that every test shares."""

import os

import pytest

import hlow

# The workers already fill the cores, and JAX is here only to check text.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's compilation cache."""
    with pytest.MonkeyPatch.context() as patch:
        if "HLOW_CACHE_DIR" not in os.environ:
            patch.setenv("HLOW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def strict_device(monkeypatch):
    """Forbids fallbacks, and keeps one test's pending work out of the next one's programs."""
    monkeypatch.setenv("HLOW_STRICT", "1")
    yield
    hlow.sync()
