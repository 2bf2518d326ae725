"""Races Planish against ONNX Runtime, OpenVINO and ncnn in f32 at batch 1. Exits with 1 if an output is wrong."""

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

from bench import models, pretrained, seeded
from bench.abi import Array, Feeds
from bench.contenders import ENGINES, Entry
from bench.worker import Startup, Worker, fresh_process

PLANISH = Path(os.environ.get("PLANISH_BINARY", Path(__file__).resolve().parent.parent / "build/bin/planish"))
RIVALS = ("onnxruntime", "openvino")  # The ratio is taken against the faster of these.
TOLERANCE = 3e-4  # Of ONNX Runtime's largest output.
# Where ONNX Runtime disagrees with itself, any finite output of the right shape passes. tests/models checks those.
CHAOTIC_TOLERANCE = sys.float_info.max
STARTS = 3


@dataclass(frozen=True)
class Compilation:
    seconds: float
    peak_bytes: int
    library_bytes: int
    packed_weight_bytes: int


@dataclass(frozen=True)
class Model:
    name: str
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
        return Compilation(seconds, usage.ru_maxrss * 1024, library.stat().st_size, json.load(report)["weight_bytes"])


def source_and_feeds(name: str) -> tuple[Path, Feeds]:
    if model := pretrained.MODELS.get(name):
        return model.path(), model.feeds(*model.sizes[0])
    if other := seeded.MODELS.get(name):
        return seeded.onnx_model(name), other.feeds()
    image = np.random.default_rng(0).standard_normal((1, *models.IMAGE_SHAPE), dtype=np.float32)
    return models.onnx_model(name), {models.INPUT_NAME: image}


def prepare(name: str, contenders: Sequence[str], scratch: Path) -> Model:
    # PyTorch stays out of this process, whose size would count towards the compiler's peak memory.
    with fresh_process() as process:
        source, feeds = process.submit(source_and_feeds, name).result()
    trained = pretrained.MODELS.get(name)
    # ncnn cannot read ONNX, and the classifiers have no free size to pin.
    files = {each: source for each in contenders if each != ("ncnn" if trained else "pinned")}
    compilation = None
    if "ncnn" in files:
        files["ncnn"] = models.ncnn_model(name)
    if "planish" in files:
        files["planish"] = scratch / f"{name}.so"
        compilation = compile_model(source, files["planish"])
    if "pinned" in files:
        files["pinned"] = scratch / f"{name}_pinned.so"
        shapes = [f"--shape={key}={'x'.join(map(str, value.shape))}" for key, value in feeds.items()]
        compile_model(source, files["pinned"], *shapes)
    with Worker(Entry("onnxruntime", source, threads=1), feeds) as oracle:
        expected = oracle.time_round(0).output
    tolerance = CHAOTIC_TOLERANCE if trained and trained.amplifiers else TOLERANCE
    return Model(name, source, files, feeds, expected, tolerance, compilation)


def relative_error(output: Array, expected: Array) -> float:
    if output.shape != expected.shape or not np.isfinite(output).all():
        return float("inf")
    return float(np.abs(output - expected).max() / np.abs(expected).max())


def race(model: Model, contenders: Sequence[str], threads: int, rounds: int, duration: float) -> tuple[list[str], bool]:
    """A row of the latency table, and whether every output was right."""
    medians: dict[str, list[float]] = {engine: [] for engine in model.files}
    errors = dict.fromkeys(model.files, 0.0)
    with contextlib.ExitStack() as stack:
        workers = [
            (engine, stack.enter_context(Worker(Entry(engine, file, threads), model.feeds)))
            for engine, file in model.files.items()
        ]
        for _ in range(rounds):
            for engine, worker in workers:
                result = worker.time_round(duration)
                medians[engine].append(median(result.seconds))
                errors[engine] = max(errors[engine], relative_error(result.output, model.expected))
            workers.append(workers.pop(0))  # No engine always goes first.

    row = [model.name, str(threads)]
    for engine in contenders:
        if engine not in medians:
            row.append("-")
        elif errors[engine] <= model.tolerance:
            row.append(milliseconds(median(medians[engine])))
        else:
            row.append(f"WRONG by {errors[engine]:.1e}")
    rivals = [medians[engine] for engine in RIVALS if engine in medians]
    if rivals and "planish" in medians and errors["planish"] <= model.tolerance:
        best, ours = min(rivals, key=median), medians["planish"]
        ratios = [theirs / mine for theirs, mine in zip(best, ours, strict=True)]
        row += [f"{median(best) / median(ours):.2f}x", f"{min(ratios):.2f}-{max(ratios):.2f}"]
        row += [f"{errors['planish']:.1e}"]
    else:
        row += ["-"] * 3
    return row, max(errors.values()) <= model.tolerance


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


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Markdown, a row at a time as each is measured."""
    widths = [22, *(max(len(column), 11) for column in columns[1:])]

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
    peers = [f"{package} {version(package)}" for engine in engines if (package := ENGINES[engine].package)]
    return "; ".join([f"{cpu}, {len(os.sched_getaffinity(0))} CPUs", *peers])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    reports = ["latency", "compile", "startup"]
    classifiers = ["resnet18", "resnet50", "mobilenet_v2"]
    add("--models", nargs="+", default=[*classifiers, *pretrained.MODELS], help="these, or torchvision's names")
    add("--threads", nargs="+", type=int, default=[1, 2], help="a race for each count")
    add("--contenders", nargs="+", choices=list(ENGINES), default=list(ENGINES), help="the engines")
    add("--rounds", type=int, default=7, help="turns that each engine gets")
    add("--seconds", type=float, default=0.4, help="the length of a turn")
    add("--reports", nargs="+", choices=reports, default=reports, help="the tables to measure")
    arguments = parser.parse_args()
    if min(arguments.rounds, *arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    engines = list(dict.fromkeys(arguments.contenders))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own pool has nothing to do in the workers.
    print(describe_setup(engines), flush=True)
    verdicts: list[bool] = []

    def latency_row(model: Model, threads: int) -> list[str]:
        row, right = race(model, engines, threads, arguments.rounds, arguments.seconds)
        verdicts.append(right)
        return row

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        prepared = [prepare(name, engines, scratch) for name in arguments.models]
        os.sync()  # Writing the libraries back to disk would disturb the timings.
        if "latency" in arguments.reports:
            print_table(
                f"Median latency in ms. The ratio is the faster of {' and '.join(RIVALS)} over planish.",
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
