"""Races Planish against ONNX Runtime, OpenVINO and ncnn. Exits with 1 if an output is wrong."""

import argparse
import contextlib
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np

from bench import models, pretrained, workloads
from bench.abi import Array, Feeds
from bench.contenders import ENGINES, Entry
from bench.worker import Startup, Worker, fresh_process

PLANISH = Path(os.environ.get("PLANISH_BINARY", Path(__file__).resolve().parent.parent / "build/bin/planish"))
OURS = ("planish", "pinned")  # The ratio is taken against the fastest of the others.
TOLERANCE = 3e-4  # Of ONNX Runtime's largest output.
# Where ONNX Runtime disagrees with itself, any finite output of the right shape passes. tests/models checks those.
CHAOTIC_TOLERANCE = sys.float_info.max
# One minus the cosine with ONNX Runtime's f32. Seeded weights bear rounding worse than trained ones do.
NARROW_TOLERANCES = {"bf16": 0.01, "int8": 0.2}
STARTS = 3


@dataclass(frozen=True)
class Conditions:
    precision: str = "f32"
    batch: int = 1
    avx2: bool = False

    def engines(self) -> list[str]:
        """Only OpenVINO can be held to AVX2. On x86, ONNX Runtime has no bf16, and ncnn's package cannot quantise."""
        if self.avx2:
            return [*OURS, "openvino"]
        if self.precision == "int8":
            return ["planish", "onnxruntime", "onnxruntime-dynamic", "openvino", "openvino-bf16"]
        return [*OURS, *["onnxruntime"] * (self.precision == "f32"), "openvino", *["ncnn"] * (self.batch == 1)]


@dataclass(frozen=True)
class Compilation:
    seconds: float
    peak_bytes: int
    library_bytes: int
    packed_weight_bytes: int
    wide_layers: list[str]  # Those that int8's default error budget keeps out of int8.


@dataclass(frozen=True)
class Model:
    name: str
    conditions: Conditions
    source: Path
    files: dict[str, Path]  # By contender.
    feeds: Feeds
    expected: Array
    tolerance: float
    compilation: Compilation | None


def compile_model(source: Path, library: Path, *options: str) -> Compilation:
    command = [str(PLANISH), "compile", str(source), "-o", str(library), "--json", *options]
    with tempfile.TemporaryDirectory() as empty_cache, tempfile.TemporaryFile() as report:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=report, env=os.environ | {"XDG_CACHE_HOME": empty_cache})
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            sys.exit(f"{' '.join(command)} exited with {process.returncode}")
        report.seek(0)
        printed = json.load(report)
        wide = [layer["name"] for layer in printed.get("error", {}).get("wide_layers", [])]
        return Compilation(seconds, usage.ru_maxrss * 1024, library.stat().st_size, printed["weight_bytes"], wide)


def prepare(name: str, contenders: Sequence[str], conditions: Conditions, scratch: Path) -> Model:
    # ncnn cannot read ONNX, classifiers have no free size to pin, and dynamic quantising is meant for transformers.
    absent = ["pinned", "onnxruntime-dynamic"] if workloads.is_classifier(name) else ["ncnn"]
    # PyTorch stays out of this process, whose size would count towards the compiler's peak memory.
    with fresh_process() as process:
        source, feeds = process.submit(workloads.source_and_feeds, name, conditions.batch).result()
        files = {each: source for each in contenders if each not in absent}
        if conditions.precision == "int8":
            files = {each: process.submit(workloads.int8_file, each, name, conditions.batch).result() for each in files}
    options = ["--untuned", "--precision", conditions.precision, *["--target=x86-64-v3"] * conditions.avx2]
    compilation = None
    if "ncnn" in files:
        files["ncnn"] = models.ncnn_model(name)
    if "planish" in files:
        options += [f"--calibrate={files['planish']}"] * (conditions.precision == "int8")
        files["planish"] = scratch / f"{name}.so"
        compilation = compile_model(source, files["planish"], *options)
        if compilation.wide_layers:
            print(f"{name}: int8 leaves {', '.join(compilation.wide_layers)} wider", file=sys.stderr)
    if "pinned" in files:
        files["pinned"] = scratch / f"{name}_pinned.so"
        shapes = [f"--shape={key}={'x'.join(map(str, value.shape))}" for key, value in feeds.items()]
        compile_model(source, files["pinned"], *shapes, *options)
    with Worker(Entry("onnxruntime", source, threads=1), feeds) as oracle:
        expected = oracle.time_round(0).output
    is_chaotic = name in pretrained.MODELS and pretrained.MODELS[name].amplifiers
    tolerance = CHAOTIC_TOLERANCE if is_chaotic else NARROW_TOLERANCES.get(conditions.precision, TOLERANCE)
    return Model(name, conditions, source, files, feeds, expected, tolerance, compilation)


def error_of(output: Array, model: Model) -> float:
    expected = model.expected
    if output.shape != expected.shape or not np.isfinite(output).all():
        return float("inf")
    if model.conditions.precision != "f32":
        return float(1 - np.vdot(output, expected) / np.linalg.norm(output) / np.linalg.norm(expected))
    return float(np.abs(output - expected).max() / np.abs(expected).max())


@dataclass(frozen=True)
class Outcome:
    """By engine."""

    rounds: dict[str, list[float]]  # The median seconds of each turn.
    errors: dict[str, float]
    tolerance: float

    def is_right(self, engine: str) -> bool:
        return self.errors[engine] <= self.tolerance

    def seconds(self, engine: str) -> float:
        return median(self.rounds[engine])

    def rival(self) -> str | None:
        return min((engine for engine in self.rounds if engine not in OURS), key=self.seconds, default=None)


def race(model: Model, threads: int, rounds: int, duration: float) -> Outcome:
    outcome = Outcome({engine: [] for engine in model.files}, dict.fromkeys(model.files, 0.0), model.tolerance)
    precision, avx2 = model.conditions.precision, model.conditions.avx2
    with contextlib.ExitStack() as stack:
        workers = [
            (engine, stack.enter_context(Worker(Entry(engine, file, threads, None, precision, avx2), model.feeds)))
            for engine, file in model.files.items()
        ]
        for _ in range(rounds):
            for engine, worker in workers:
                result = worker.time_round(duration)
                outcome.rounds[engine].append(median(result.seconds))
                outcome.errors[engine] = max(outcome.errors[engine], error_of(result.output, model))
            workers.append(workers.pop(0))  # No engine always goes first.
    return outcome


def latency_cells(outcome: Outcome, contenders: Sequence[str]) -> list[str]:
    def cell(engine: str) -> str:
        if engine not in outcome.rounds:
            return "-"
        time = milliseconds(outcome.seconds(engine))
        return time if outcome.is_right(engine) else f"{time} WRONG by {outcome.errors[engine]:.1e}"

    rival = outcome.rival()
    if not rival or "planish" not in outcome.rounds or not outcome.is_right("planish"):
        return [*map(cell, contenders), "-", "-", "-"]
    ratios = [theirs / ours for theirs, ours in zip(outcome.rounds[rival], outcome.rounds["planish"], strict=True)]
    return [
        *map(cell, contenders),
        f"{outcome.seconds(rival) / outcome.seconds('planish'):.2f}x",
        f"{min(ratios):.2f}-{max(ratios):.2f}",
        f"{outcome.errors['planish']:.1e}",
    ]


def time_startup(entry: Entry, feeds: Feeds) -> Startup:
    starts = []
    for _ in range(STARTS):
        with Worker(entry, feeds) as worker:
            starts.append(worker.startup)
    return Startup(median(start.ready for start in starts), median(start.first_result for start in starts))


def startup_row(model: Model, engine: str) -> list[str]:
    entry = Entry(engine, model.files[engine], threads=1)
    startup = time_startup(entry, model.feeds)
    cached = "-"
    if ENGINES[engine].has_cache:
        with tempfile.TemporaryDirectory() as cache:
            entry = replace(entry, cache=Path(cache))
            with Worker(entry, model.feeds):
                pass  # Fills the cache.
            cached = milliseconds(time_startup(entry, model.feeds).first_result)
    return [model.name, engine, milliseconds(startup.ready), milliseconds(startup.first_result), cached]


def compilation_row(model: Model, fast: Compilation, scratch: Path) -> list[str]:
    name, source = model.name, model.source
    small = compile_model(source, scratch / f"{name}_small.so", "--optimize", "size")
    with fresh_process() as process:
        weights = process.submit(models.weight_bytes, source).result()
    sizes = [fast.peak_bytes, fast.library_bytes, fast.packed_weight_bytes, small.library_bytes, weights]
    return [name, f"{fast.seconds:.2f}", *(f"{size / 1e6:.2f}" for size in sizes)]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.2f}"


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], first_width: int = 22) -> None:
    """Markdown, a row at a time as each is measured."""
    widths = [first_width, *(max(len(column), 11) for column in columns[1:])]

    def print_row(cells: Iterable[str]) -> None:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), "|", flush=True)

    print(f"\n{title}\n")
    print_row(columns)
    print_row("-" * width for width in widths)
    for row in rows:
        print_row(row)


def describe_setup(engines: Sequence[str]) -> str:
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    cpu = names[0].partition(": ")[2] if names else platform.machine()
    peers = dict.fromkeys(f"{each} {version(each)}" for engine in engines if (each := ENGINES[engine].package))
    return "; ".join([f"{cpu}, {len(os.sched_getaffinity(0))} CPUs", *peers])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    reports = ["latency", "compile", "startup"]
    classifiers = ["resnet18", "resnet50", "mobilenet_v2"]
    add("--models", nargs="+", default=[*classifiers, *pretrained.MODELS], help="these, or torchvision's names")
    add("--threads", nargs="+", type=int, default=[1, 2], help="a race for each count")
    add("--contenders", nargs="+", choices=list(ENGINES), help="the engines, if not all that can take part")
    add("--precision", choices=["f32", "bf16", "int8"], default="f32", help="of every engine")
    add("--batch", type=int, default=1, help="for the classifiers and MiniLM")
    add("--avx2", action="store_true", help="compile for x86-64-v3, and hold OpenVINO to that")
    add("--rounds", type=int, default=7, help="turns that each engine gets")
    add("--seconds", type=float, default=0.4, help="the length of a turn")
    add("--reports", nargs="+", choices=reports, default=reports, help="the tables to measure")
    arguments = parser.parse_args()
    if min(arguments.rounds, *arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    conditions = Conditions(arguments.precision, arguments.batch, arguments.avx2)
    engines = [engine for engine in conditions.engines() if engine in (arguments.contenders or ENGINES)]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own pool has nothing to do in the workers.
    print(describe_setup(engines), flush=True)
    verdicts: list[bool] = []

    def latency_row(model: Model, threads: int) -> list[str]:
        outcome = race(model, threads, arguments.rounds, arguments.seconds)
        verdicts.extend(map(outcome.is_right, outcome.rounds))
        return [model.name, str(threads), *latency_cells(outcome, engines)]

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        prepared = [prepare(name, engines, conditions, scratch) for name in arguments.models]
        os.sync()  # Writing the libraries back to disk would disturb the timings.
        if "latency" in arguments.reports:
            print_table(
                "Median latency in ms. The ratio is the fastest peer's over planish's.",
                ["model", "threads", *engines, "ratio", "by round", "our error"],
                (latency_row(model, threads) for model in prepared for threads in arguments.threads),
            )
        if "startup" in arguments.reports:
            print_table(
                "From opening the model (dlopen, for planish), in ms: a new process, one thread, files in memory.",
                ["model", "engine", "ready", "first result", "first result from its cache"],
                (startup_row(model, engine) for model in prepared for engine in model.files if engine != "pinned"),
            )
        if "compile" in arguments.reports and "planish" in engines:
            print_table(
                "Compiling. Sizes are in MB.",
                ["model", "seconds", "peak memory", "library", "packed weights", "--optimize size", "model's weights"],
                (compilation_row(model, model.compilation, scratch) for model in prepared if model.compilation),
            )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
