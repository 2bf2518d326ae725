"""Races Planish against a native build of llama.cpp on the same GGUF files. Exits with 1 if their logits disagree."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench.abi import Array
from bench.language_engines import Engine, LlamaCpp, Planish
from bench.language_models import NAMES, gguf_file
from bench.race import PLANISH, compile_model, describe_setup, print_table
from bench.worker import fresh_process, wait_until_idle

PROMPT = 256
NEW = 32
# Both round their activations, in different ways.
LEAST_CORRELATION = 0.99

_engine: Engine  # Set in a worker's process.


@dataclass(frozen=True)
class Turn:
    prefill: float  # Tokens a second.
    decode: float
    logits: Array


def start(make: Callable[[], Engine], threads: int, depth: int) -> None:
    global _engine
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    _engine = make()
    if depth:
        _engine.fill(np.random.default_rng(0).integers(300, 30000, depth))
    _engine.feed(np.arange(300, 308), depth)
    wait_until_idle()


def take_turn(depth: int) -> Turn:
    tokens = np.random.default_rng(1).integers(300, 30000, PROMPT + NEW)
    began = time.perf_counter()
    logits = _engine.feed(tokens[:PROMPT], depth).copy()
    read = time.perf_counter()
    for position in range(PROMPT, PROMPT + NEW):
        _engine.feed(tokens[position : position + 1], depth + position)
    turn = Turn(PROMPT / (read - began), NEW / (time.perf_counter() - read), logits)
    wait_until_idle()
    return turn


def report_of(*arguments: str | Path) -> Any:
    return json.loads(subprocess.run([PLANISH, *arguments, "--json"], check=True, capture_output=True).stdout)


def work_for_each_token(file: Path) -> tuple[float, float]:
    """The operations of the layers' matrices, and the bytes of weights that making a token reads."""
    import gguf

    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    operations = sum(2 * int(each.n_elements) for name, each in tensors.items() if name.startswith("blk."))
    unread = tensors["token_embd.weight"].n_bytes if "output.weight" in tensors else 0
    return operations, sum(int(each.n_bytes) for each in tensors.values()) - int(unread)


def race(name: str, file: Path, library: Path, threads: int, depth: int, rounds: int) -> list[str]:
    makers: dict[str, Callable[[], Engine]] = {"planish": partial(Planish, library, threads)}
    for flash in (False, True):
        saved = library.with_name(f"{name}.{depth}.{flash}.state")
        makers[f"flash={flash}"] = partial(LlamaCpp, file, threads, depth + PROMPT + NEW, flash, saved)
    turns: dict[str, list[Turn]] = {engine: [] for engine in makers}
    with contextlib.ExitStack() as stack:
        workers = [(engine, stack.enter_context(fresh_process())) for engine in makers]
        for engine, worker in workers:
            worker.submit(start, makers[engine], threads, depth).result()
        for _ in range(rounds):
            for engine, worker in workers:
                turns[engine].append(worker.submit(take_turn, depth).result())
            workers.append(workers.pop(0))  # No engine always goes first.

    ours = turns.pop("planish")
    # At a depth, llama.cpp's cache may have come from another file.
    correlation = np.corrcoef(ours[0].logits, turns["flash=False"][0].logits)[0, 1]
    if not np.isfinite(correlation) or (depth == 0 and correlation < LEAST_CORRELATION):
        sys.exit(f"{file}: the logits have a correlation of only {correlation:.4f} with llama.cpp's")
    machine = report_of("bench", library, f"--threads={threads}", "--prompt-tokens=0", "--new-tokens=0", "--profile")
    operations, weight_bytes = work_for_each_token(file)
    ceilings = {
        "prefill": machine["int8_peak_gops"] * 1e9 / operations,
        "decode": machine["bandwidth_gb_per_s"] * 1e9 / weight_bytes,
    }
    row = [file.stem, str(threads)]
    for phase, ceiling in ceilings.items():
        mine = median(getattr(turn, phase) for turn in ours)
        theirs = max(median(getattr(turn, phase) for turn in each) for each in turns.values())
        row += [f"{mine:.1f}", f"{theirs:.1f}", f"{mine / theirs:.2f}x", f"{mine / ceiling:.0%}"]
    return [*row, f"{machine['int8_peak_gops']:.0f}, {machine['bandwidth_gb_per_s']:.1f}"]


def run_measured(command: list[str | Path], cache: str) -> tuple[float, int]:
    """Seconds and peak resident bytes."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PLANISH_CACHE_DIR": cache})
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command} exited with {process.returncode}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def startup_row(file: Path) -> list[str]:
    one_token: list[str | Path] = [PLANISH, "generate", file, "-p", "Hello", "-n", "1"]
    with tempfile.TemporaryDirectory() as cache:
        first, first_bytes = run_measured(one_token, cache)
        os.sync()
        later = median(run_measured(one_token, cache)[0] for _ in range(5))
        _, long_bytes = run_measured([PLANISH, "bench", file, "--seconds=0", f"--new-tokens={NEW}"], cache)
    sizes = (file.stat().st_size, first_bytes, long_bytes)
    return [file.stem, f"{first:.2f}", f"{later:.3f}", *(f"{size / 1e6:.0f}" for size in sizes)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--models", nargs="+", choices=NAMES, default=NAMES[:2], help="all but the first have seeded weights")
    add("--mixes", nargs="+", default=["q8_0", "q4_0", "q4_k_m"], help="llama.cpp's names for them")
    add("--threads", nargs="+", type=int, default=[1, 2], help="a race for each count")
    add("--depths", nargs="*", type=int, default=[0, 4096 - PROMPT - NEW], help="tokens in the cache beforehand")
    add("--rounds", type=int, default=3, help="turns that each engine gets")
    add("--no-startup", action="store_true", help="leave out the table of starts and memory")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    print(f"{describe_setup([])}; llama-cpp-python {version('llama-cpp-python')}", flush=True)
    # In a process of its own, since this one's size would count towards its children's peaks.
    with fresh_process() as process:
        files = [
            (name, process.submit(gguf_file, name, mix).result())
            for name in arguments.models
            for mix in arguments.mixes
        ]
    if not arguments.no_startup:
        print_table(
            "Seconds from starting `planish generate` to its first token, "
            f"and peak memory in MB with {PROMPT + NEW} tokens.",
            ["model", "first start", "later start", "file", "memory, first start", "memory, running"],
            (startup_row(file) for _, file in files),
        )

    def rows(depth: int, scratch: Path) -> Iterator[list[str]]:
        for name, file in files:
            compile_model(file, scratch / "model.so")
            os.sync()
            for threads in sorted(arguments.threads, reverse=True):
                yield race(name, file, scratch / "model.so", threads, depth, arguments.rounds)

    for depth in arguments.depths:
        with tempfile.TemporaryDirectory() as folder:
            print_table(
                f"Tokens a second after {depth}: reading {PROMPT} at once, then making {NEW}. "
                "llama.cpp gets the better of flash attention on and off.",
                [
                    "model",
                    "threads",
                    "prefill",
                    "llama.cpp",
                    "ratio",
                    "of int8 peak",
                    "decode",
                    "llama.cpp",
                    "ratio",
                    "of bandwidth",
                    "GOP/s, GB/s",
                ],
                rows(depth, Path(folder)),
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
