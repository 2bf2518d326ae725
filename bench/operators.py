"""Races each ONNX operator against ONNX Runtime on one thread. Exits with 1 if an output is wrong."""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from bench import abi, race
from bench.contenders import ENGINES
from bench.operator_cases import NO_CASE, all_cases
from bench.operator_model import MICROSOFT, Case

GOAL = 0.8
# Both engines compute on the calling thread, so its CPU time is all of theirs.
CLOCKS = {"cpu": time.thread_time, "wall": time.perf_counter}

Run = Callable[[], object]
Outputs = list[NDArray[Any]]

ort = ENGINES["onnxruntime"].import_package()


def start_onnxruntime(source: Path, feeds: abi.Feeds) -> tuple[Run, Outputs]:
    """Inputs and outputs are bound beforehand, as ours are, so that no copy or conversion is timed."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return lambda: session.run_with_iobinding(binding), binding.copy_outputs_to_cpu()


def start_planish(command: Path, source: Path, feeds: abi.Feeds, cleanup: ExitStack) -> abi.Session:
    library = source.with_suffix(".so")
    subprocess.run([command, "compile", source, "-o", library, "--untuned"], check=True, stdout=subprocess.DEVNULL)
    model = abi.Model(library)
    cleanup.callback(model.close)
    session = abi.Session(model, threads=1)
    cleanup.callback(session.close)
    for name, array in feeds.items():
        session.set_input(name, array)
    session.compute()
    return session


def agrees(case: Case, ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    a, b = ours.astype(np.float64), theirs.astype(np.float64)
    if case.is_random:
        return bool(np.allclose([a.mean(), a.std()], [b.mean(), b.std()], 0, 0.1 * b.std()))
    bound = case.tolerance * np.abs(b[np.isfinite(b)]).max(initial=0) if ours.dtype.kind == "f" else case.steps
    return bool(np.allclose(a, b, 0, bound, equal_nan=True))


def median_seconds(runs: list[Run], arguments: argparse.Namespace) -> list[float]:
    """The runs take turns. Each burst starts with a call that is not timed, which brings its data into the cache."""
    clock = CLOCKS[arguments.clock]
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(arguments.rounds):
        for run, seconds in zip(runs, times, strict=True):
            start = clock()
            run()
            calls = math.ceil(arguments.seconds / max(clock() - start, 1e-6))
            start = clock()
            for _ in range(calls):
                run()
            seconds.append((clock() - start) / calls)
    return [statistics.median(seconds) for seconds in times]


def race_case(case: Case, arguments: argparse.Namespace) -> tuple[list[float], bool]:
    """The seconds of ONNX Runtime and of ours with fixed sizes, then of both with free ones, and if ours are right."""
    model, feeds = case.model()
    runs: list[Run] = []
    is_right = True
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        for sizes in ["fixed", "free"][: 1 + case.has_free_sizes]:
            if sizes == "free":
                case.free_sizes_of(model)
            source = folder / f"{sizes}.onnx"
            onnx.save(model, source)
            theirs, expected = start_onnxruntime(source, feeds)
            ours = start_planish(arguments.planish, source, feeds, cleanup)
            is_right &= all(agrees(case, ours.output(i), each) for i, each in enumerate(expected))
            runs += [theirs, ours.compute]
        return median_seconds(runs, arguments), is_right


def qualified(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name


def operators_without_case(command: Path) -> dict[str, list[str]]:
    """By reason. `planish inspect` tells which of the operators that ONNX or ONNX Runtime define are supported."""
    theirs = {(each.domain, each.name) for each in ort.capi.onnxruntime_pybind11_state.get_all_operator_schema()}
    defined = theirs | {(each.domain, each.name) for each in onnx.defs.get_all_schemas()}
    nodes = [helper.make_node(name, [], [qualified(domain, name)], domain=domain) for domain, name in defined]
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "all.onnx"
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        onnx.save(helper.make_model(helper.make_graph(nodes, "all", [], outputs), opset_imports=opsets), source)
        report = subprocess.run([command, "inspect", source, "--json"], capture_output=True, check=False).stdout
    covered = set(json.loads(report)["unsupported_operators"]) | {case.operator for case in all_cases()}
    reasons = {name: reason for reason, names in NO_CASE.items() for name in names.split()}
    missing = defaultdict(list)
    for key in sorted(defined):
        if (name := qualified(*key)) not in covered:
            missing[reasons.get(name, "HAS NO CASE YET" if key in theirs else "is not in ONNX Runtime")].append(name)
    return missing


def summary(ratios: dict[str, float]) -> str:
    lowest = min(ratios, key=ratios.__getitem__)
    slow = [f"{name} {ratio:.2f}" for name, ratio in ratios.items() if ratio < GOAL]
    return (
        f"{len(ratios)} cases, geometric mean {statistics.geometric_mean(ratios.values()):.2f}, "
        f"lowest {ratios[lowest]:.2f} ({lowest}). Under {GOAL}: {'; '.join(slow) or 'none'}."
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("operators", nargs="*", help="only the operators of these names, with or without their domain")
    add("--clock", choices=list(CLOCKS), default="cpu", help="CPU time is less disturbed by other programs")
    add("--rounds", type=int, default=7, help="bursts that each engine gets")
    add("--seconds", type=float, default=0.001, help="the least length of a burst")
    add("--planish", type=Path, default=race.PLANISH, help="the command that compiles the cases")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    known = {name for case in all_cases() for name in case.names}
    if unknown := set(arguments.operators) - known:
        parser.error(f"there is no case for {', '.join(sorted(unknown))}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    print(race.describe_setup(["onnxruntime"]), flush=True)
    ratios: dict[str, dict[str, float]] = {"Fixed": {}, "Free": {}}
    wrong = []

    def table_rows() -> Iterator[list[str]]:
        for case in all_cases():
            if arguments.operators and not case.names & set(arguments.operators):
                continue
            seconds, is_right = race_case(case, arguments)
            name = f"{case.operator.replace(MICROSOFT, 'ms')} {case.label}".strip()
            cells = []
            for found, theirs, ours in zip(ratios.values(), seconds[::2], seconds[1::2], strict=False):
                found[name] = theirs / ours
                cells += [f"{1e6 * ours:.1f}", f"{1e6 * theirs:.1f}", f"{found[name]:.2f}"]
            if not is_right:
                wrong.append(name)
            yield [name, *cells, *["-"] * (6 - len(cells)), "right" if is_right else "WRONG"]

    race.print_table(
        f"Median {arguments.clock} time in µs, with fixed sizes and with free ones. The ratio is theirs over ours.",
        ["case", "fixed", "onnxruntime", "ratio", "free", "onnxruntime", "ratio", "outputs"],
        table_rows(),
        first_width=36,
    )
    print()
    for sizes, found in ratios.items():
        if found:
            print(f"{sizes} sizes: {summary(found)}")
    if not arguments.operators:
        print("\nSupported operators without a case. Each")
        for reason, names in operators_without_case(arguments.planish).items():
            print(f"- {reason}: {', '.join(names)}")
    if wrong:
        print(f"\nWrong outputs: {'; '.join(wrong)}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
