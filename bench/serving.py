"""Measures what a server needs: a quick first result, many callers, and many conversations.

The first result is timed for hlow from the start of `hlow run` on a compiled program, until it
prints. A peer runs in a new Python process, whose start and imports are left out. It needs what
llama.py needs.
"""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import hlow
import llama
import llama_peer
from models import Model, add_exports_option, print_row
from peers import load_onnxruntime
from timing import THREADS, Run, resident_megabytes, wait_until_idle

TURN_SECONDS, ROUNDS, CONVERSATIONS, STARTS = 2.0, 4, 16, 11
PEER = """
import pathlib, time, numpy as np, {library}, {helper}
start = time.perf_counter()
{work}
print(time.perf_counter() - start)
"""


def _compiled(archive: Path) -> Path:
    folder = archive.with_suffix(".compiled")
    subprocess.run(["hlow", "compile", archive, "-o", folder], check=True, capture_output=True)
    return folder


def _seconds_to_print(*command: str | Path) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout and process.stdout.readline()
        seconds = time.perf_counter() - start
        process.communicate()
    if process.returncode or not printed:
        sys.exit(f"{command} failed")
    return seconds


def _first_result(name: str, folder: Path, peer: str, **parts: str) -> None:
    script = [sys.executable, "-c", PEER.format(**parts)]
    rounds = [
        (
            _seconds_to_print("hlow", "run", folder, "--no-compile", "--mmap"),
            _seconds_to_print("hlow", "run", folder, "--no-compile"),
            float(subprocess.check_output(script, cwd=Path(__file__).parent)),
        )
        for _ in range(STARTS)
    ]
    *ours, theirs = (1000 * statistics.median(each) for each in zip(*rounds, strict=True))
    print_row(name, *(f"{ms:.0f} ({ms / theirs:.2f})" for ms in ours), f"{theirs:.0f}, {peer}")


def _latencies(run: Run, end: float, _caller: int) -> list[float]:
    times = []
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return times


def _serve(runs: dict[str, Run], callers: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in runs}
    elapsed = dict.fromkeys(runs, 0.0)
    with ThreadPoolExecutor(callers) as pool:
        for name, run in [*runs.items()] * ROUNDS:
            wait_until_idle()
            start = time.perf_counter()
            for each in pool.map(
                functools.partial(_latencies, run, start + TURN_SECONDS), range(callers)
            ):
                times[name] += each
            elapsed[name] += time.perf_counter() - start
    rates = [f"{len(times[name]) / elapsed[name]:.1f}" for name in runs]
    print_row(
        str(callers), *rates, *(f"{1000 * np.percentile(each, 99):.0f}" for each in times.values())
    )


def _busy_cores(run: Run) -> float:
    run()
    wait_until_idle()
    cpu, start = time.process_time(), time.perf_counter()
    _latencies(run, start + TURN_SECONDS, 0)
    return (time.process_time() - cpu) / (time.perf_counter() - start)


def _step(program: Callable[..., np.ndarray], tokens: list[int], seen: int) -> None:
    tokens.append(int(program(np.array(tokens[seen:]), np.arange(seen, len(tokens)))[0]))


def _converse(folder: Path) -> None:
    def talk(programs: list[hlow.Program], first: int) -> list[list[int]]:
        texts = [[100 + first + i, 2000, 300] for i in range(len(programs))]
        for step in range(8):
            for program, tokens in zip(programs, texts, strict=True):
                _step(program, tokens, step and len(tokens) - 1)
        return texts

    sizes = [resident_megabytes()]
    model = hlow.load(folder, compile=False)
    programs = [model.clone() for _ in range(CONVERSATIONS)]
    texts = talk(programs[:1], 0)
    sizes.append(resident_megabytes())
    texts += talk(programs[1:], 1)
    sizes.append(resident_megabytes())
    if texts != [talk([model.clone()], i)[0] for i in range(CONVERSATIONS)]:
        sys.exit("a conversation gave other tokens than it does alone")
    cache = sum(x.nbytes for name, x in model.state_dict().items() if "caches." in name) / 1.024e6
    each = (sizes[2] - sizes[1]) / (CONVERSATIONS - 1)
    print(f"\nThe first conversation adds {sizes[1] - sizes[0]:.0f} MB,", end=" ")
    print(f"and each other {each:.0f} MB. A cache has {cache:.0f} MB.")


def _measure(folder: Path) -> None:
    minilm, smollm2, stem = Model("minilm", folder), llama.MODELS["smollm2"](), folder / "smollm2"
    arrays = [each.numpy() for each in minilm.args]
    torch.export.save(minilm.varying, varying := folder / "minilm_bounded.pt2")
    np.savez(inputs := folder / "minilm_inputs.npz", *arrays)
    decoder = _compiled(llama.archive(smollm2, 4, stem))

    print_row("first result", "hlow with `--mmap`, ms", "without", "peer, ms", header=True)
    work = f"peers.load_onnxruntime({str(minilm.onnx())!r})(*np.load({str(inputs)!r}).values())"
    _first_result(
        "MiniLM",
        _compiled(varying),
        "ONNX Runtime",
        library="onnxruntime",
        helper="peers",
        work=work,
    )
    gguf = str(llama_peer.convert(smollm2, 4, stem))
    work = f"llama_peer.Decoder(pathlib.Path({gguf!r}), {llama.CAPACITY})([0, 0, 0], 0)"
    _first_result(
        "SmolLM2, 4 bits", decoder, "llama.cpp", library="llama_cpp", helper="llama_peer", work=work
    )

    calls = {"hlow": hlow.load(minilm.archive()), "ONNX Runtime": load_onnxruntime(minilm.onnx())}
    runs = {name: functools.partial(call, *arrays) for name, call in calls.items()}
    for name, run in runs.items():
        minilm.check(name, run())
    print()
    columns = [
        f"{name}, {what}" for what in ("calls a second", "99th percentile, ms") for name in runs
    ]
    print_row("callers", *columns, header=True)
    for callers in 1, 4, 16:
        _serve(runs, callers)
    alone = functools.partial(hlow.load(minilm.archive(), threads=1), *arrays)
    print(f"\nWith one thread, {_busy_cores(alone):.2f} cores are busy.")
    _converse(decoder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_exports_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        _measure(options.exports or Path(scratch))


if __name__ == "__main__":
    main()
