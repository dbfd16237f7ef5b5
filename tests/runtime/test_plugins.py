"""A plugin that is missing or cannot be used is an error that says what to do."""

import json
import os
import pathlib
import subprocess

import pytest

import faulty
from command import hlow, refusal, succeeds
from faulty import CNN


@pytest.fixture(scope="module")
def real():
    return pathlib.Path(json.loads(succeeds("devices", "--json"))["plugin"])


@pytest.fixture(scope="module")
def plugins(tmp_path_factory, real):
    """Each with words of its refusal."""
    folder = tmp_path_factory.mktemp("plugins")

    def built(name, *flags):
        return faulty.library(folder / f"{name}.so", "plugin.c", f"-I{real.parent}/include", *flags)

    def written(name, data):
        (folder / name).write_bytes(data)
        return folder / name

    with real.open("rb") as file:
        start = file.read(1 << 20)
    driver = built("libdriver")
    dependent = built("dependent", f"-L{folder}", "-Wl,--no-as-needed", "-ldriver")
    driver.unlink()
    advice = "give cpu, cuda, tpu or a PJRT plugin's path"
    return {
        "tpu": ["run `pip install libtpu`"],
        "gpu": [advice],
        folder / "absent.so": ["No such file", advice],
        folder: ["it is a directory", advice],
        written("empty.so", b""): ["not a shared library", advice],
        written("page.so", b"<html>Not found</html>" * 9): ["not a shared library", advice],
        written("short.so", start): ["cut short; install it again"],
        written("risc.so", start[:18] + b"\xf3\0" + start[20:]): ["another kind of processor"],
        dependent: ["libdriver.so", "LD_LIBRARY_PATH"],
        built("other", "-DENTRY=Other"): ["not a PJRT plugin", advice],
        built("old", "-DMINOR=1"): ["PJRT version 0.1;", "install a plugin with version 0.61"],
        built("new", "-DMAJOR=1"): ["PJRT version 1.", "install a plugin with version 0.61"],
        built("small", "-DSIZE=64"): ["incomplete; install a newer plugin"],
        built("lacking", "-DCREATE=0"): ["lacks PJRT_Client_Create; install a newer one"],
        built("deviceless"): ["no device was found", "check its device and its driver"],
    }


def test_the_command_says_what_to_do(plugins):
    for plugin, phrases in plugins.items():
        message = refusal("run", CNN, "--plugin", plugin, **faulty.caps())
        assert all(phrase in message for phrase in phrases), message


def test_python_says_the_same_and_goes_on_with_another(plugins):
    script = """
        for plugin in sys.argv[3:]:
            try:
                hlow.load(sys.argv[1], plugin=plugin)
            except hlow.Error as error:
                print(error.code, error)
        x = np.load(sys.argv[1].replace(".pt2", ".npz"))["in_0"]
        np.savez(sys.argv[2], out_0=hlow.load(sys.argv[1])(x))
    """
    result = list(plugins)[-1].with_name("out.npz")
    lines = faulty.python(script, CNN, result, *plugins).splitlines()
    for line, phrases in zip(lines, plugins.values(), strict=True):
        assert line.startswith("engine ") and all(phrase in line for phrase in phrases), line
    faulty.assert_cnn_result(result)


def test_what_needs_no_plugin_works_without_one(monkeypatch):
    monkeypatch.setenv("HLOW_PLUGIN", "/absent.so")
    assert "func.func" in succeeds("lower", CNN) and "conv2d" in succeeds("info", CNN)


def test_flags_that_would_end_the_process_are_refused(tmp_path):
    def with_flags(flags):
        return faulty.caps() | {"env": os.environ | {"XLA_FLAGS": str(flags)}}

    known = "--xla_cpu_enable_fast_math=false --xla_dump_hlo_pass_re='a --b' --xla_gpu_of_jax=-X"
    (file := tmp_path / "flags").write_text(f"{known}\n--xla_of_next_year\n")
    for flags in f"{known} --xla_of_next_year=1", file:
        message = refusal("run", CNN, **with_flags(flags))
        assert "XLA_FLAGS" in message and "No such compile option: 'xla_of_next_year'" in message
    assert "'soon' is not a valid" in refusal(
        "run", CNN, **with_flags("--xla_dump_hlo_as_text=soon")
    )
    assert "must begin with --" in refusal("run", CNN, **with_flags("xla_dump_to=x"))
    succeeds("run", CNN, "-o", tmp_path / "out.npz", **with_flags(known))
    faulty.assert_cnn_result(tmp_path / "out.npz")


def test_the_plugin_is_silent_and_the_environment_is_never_written(tmp_path):
    source = tmp_path / "forbid.c"
    source.write_text("void abort(); int setenv() { abort(); } int mallopt() { abort(); }")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-w", source, "-o", tmp_path / "forbid.so"], check=True
    )
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "forbid.so")}
    environment.pop("TF_CPP_MIN_LOG_LEVEL", None)
    done = hlow("devices", env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert (
        "cpu_device_count"
        in hlow("devices", env=environment | {"TF_CPP_MIN_LOG_LEVEL": "0"}).stderr
    )


def test_devices_says_which_patches_are_active(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    monkeypatch.delenv("HLOW_CPU_RECYCLE", raising=False)
    active = dict.fromkeys(["denormals", "flags", "log", "memory_pool"], True)
    assert json.loads(succeeds("devices", "--json"))["patches"] == active
    monkeypatch.setenv("HLOW_CPU_RECYCLE", "0")
    assert "memory_pool: not active" in succeeds("devices")
