"""Times this build against another `planish` command, on the models of docs/performance.md.

Both compile each model, and their libraries take turns in short bursts, because a shared machine drifts within seconds.
A ratio is this build's time over the other's, as the median over pairs of bursts. Exits with 1 if the outputs differ.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median, quantiles

import numpy as np

from bench.abi import Array, Model, Session
from bench.language_engines import Planish
from bench.language_models import NAMES, gguf_file
from bench.language_race import LEAST_CORRELATION
from bench.race import PLANISH, describe_setup, print_table
from bench.scoreboard import MAIN_MODELS, OTHER_MODELS
from bench.workloads import int8_file, source_and_feeds

BURST_SECONDS = 0.05
FEWEST_ROUNDS = 3
PROMPT = 256
NETWORKS = [*MAIN_MODELS, *OTHER_MODELS, "minilm_quantized", "kokoro", "whisper_decoder", "gpt2"]
NETWORKS += [f"{name}.{variant}" for variant in ("int8", "bf16", "batch16", "avx2") for name in MAIN_MODELS]
LANGUAGE_MODELS = [f"{name}.{mix}" for name in ("smollm2-135m", "tinyllama-1.1b") for mix in ("q8_0", "q4_0", "q4_k_m")]
# Kokoro draws random numbers.
NOT_COMPARABLE = {"kokoro"}

Work = Callable[[], Array]


def burst(work: Work) -> float:
    time.sleep(0.002)  # The other library's threads stop spinning.
    seconds: list[float] = []
    while sum(seconds) < BURST_SECONDS:
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return median(seconds)


class Comparison:
    def __init__(self, other: Path, folder: Path, seconds: float) -> None:
        self.commands = {"other": other, "this": PLANISH}
        self.folder = folder
        self.seconds = seconds
        self.ratios: list[float] = []

    def libraries(self, name: str, source: Path, *options: str | Path) -> list[Path]:
        """The other build's and this one's. One that is newer than its compiler is used again."""
        libraries = []
        for build, command in self.commands.items():
            library = self.folder / name / f"{build}.so"
            library.parent.mkdir(parents=True, exist_ok=True)
            if not library.exists() or library.stat().st_mtime < command.stat().st_mtime:
                subprocess.run([command, "compile", source, "-o", library, *options], check=True, capture_output=True)
            libraries.append(library)
        return libraries

    def row(self, label: str, threads: int, other: Work, this: Work) -> list[str]:
        correlation = np.corrcoef(other().ravel(), this().ravel())[0, 1]
        if label not in NOT_COMPARABLE and not correlation >= LEAST_CORRELATION:
            sys.exit(f"{label}: the two builds' outputs have a correlation of only {correlation:.4f}")
        pairs: list[tuple[float, float]] = []
        end = time.perf_counter() + self.seconds
        while len(pairs) < FEWEST_ROUNDS or time.perf_counter() < end:
            order = (other, this) if len(pairs) % 2 else (this, other)
            times = {work: burst(work) for work in order}
            pairs.append((times[other], times[this]))
        low, ratio, high = quantiles([ours / theirs for theirs, ours in pairs], method="inclusive")
        self.ratios.append(ratio)
        milliseconds = [f"{1e3 * median(each):.2f}" for each in zip(*pairs, strict=True)]
        return [label, str(threads), *milliseconds, f"{ratio:.3f}", f"{low:.2f} to {high:.2f}"]

    def network(self, name: str, thread_counts: list[int]) -> Iterator[list[str]]:
        stem, _, variant = name.partition(".")
        source, feeds = source_and_feeds(stem, batch=16 if variant == "batch16" else 1)
        options = {"bf16": ["--precision=bf16"], "avx2": ["--target=x86-64-v3"]}.get(variant, [])
        if variant == "int8":
            options = ["--precision=int8", f"--calibrate={int8_file('planish', stem, 1)}"]
        models = [Model(library) for library in self.libraries(name, source, *options)]
        for threads in thread_counts:
            sessions = [Session(model, threads) for model in models]
            for session in sessions:
                for key, array in feeds.items():
                    session.set_input(key, array)
            yield self.row(name, threads, sessions[0].run, sessions[1].run)
            for session in sessions:
                session.close()

    def language_model(self, name: str, thread_counts: list[int], depth: int) -> Iterator[list[str]]:
        stem, _, mix = name.rpartition(".")
        libraries = self.libraries(name, gguf_file(stem, mix))
        tokens = np.random.default_rng(0).integers(300, 30000, depth + PROMPT + 1)
        for threads in thread_counts:
            engines = [Planish(library, threads) for library in libraries]
            if depth:
                for engine in engines:
                    engine.read(tokens[:depth])
            for phase, first, end in ("prefill", depth, depth + PROMPT), ("decode", depth + PROMPT, len(tokens)):
                other, this = (partial(engine.feed, tokens[first:end], first) for engine in engines)
                yield self.row(f"{name}, {phase}", threads, other, this)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("other", type=Path, help="the other build's command")
    add("--models", nargs="+", default=NETWORKS + LANGUAGE_MODELS, help="NETWORK, NETWORK.VARIANT or MODEL.MIX")
    add("--threads", nargs="+", type=int, default=[1, 2], help="a row for each count")
    add("--depth", type=int, default=0, help="tokens in the KV cache beforehand")
    add("--seconds", type=float, default=3, help="for each row")
    add("--keep", type=Path, help="a folder that keeps the libraries from run to run")
    arguments = parser.parse_args()
    print(describe_setup([]), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(arguments.other, arguments.keep or Path(scratch), arguments.seconds)

        def rows(name: str) -> Iterator[list[str]]:
            if name.rpartition(".")[0] in NAMES:
                return comparison.language_model(name, arguments.threads, arguments.depth)
            return comparison.network(name, arguments.threads)

        columns = ["model", "threads", "other, ms", "this, ms", "ratio", "quartiles"]
        print_table(f"Against {arguments.other}", columns, (row for name in arguments.models for row in rows(name)))
    print(f"\nThe geometric mean is {geometric_mean(comparison.ratios):.3f}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
