"""Times the Python interface: calls, compiling an expression of arrays, and the tutorial's matmul against OpenBLAS."""

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import planish as pl
from examples.schedule_matmul import build_matmul

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 21
# Long enough for the spinning threads of either side to fall asleep.
REST_SECONDS = 0.2


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def race(label: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object]) -> None:
    """The two take turns of a warm-up and three timed runs, so that both meet the same moods of the machine."""

    def turn(work: Callable[[], object]) -> float:
        time.sleep(REST_SECONDS)
        work()
        return statistics.median(seconds(work) for _ in range(3))

    rounds = np.array([(turn(ours), turn(theirs)) for _ in range(ROUNDS)]) * 1e3
    (median, peer_median), (best, peer_best) = np.median(rounds, axis=0), rounds.min(axis=0)
    print(f"{label}: {median:.1f} ms, {peer} {peer_median:.1f} ms: {peer_median / median:.2f}x", end=" ")
    print(f"(best turns {best:.1f} and {peer_best:.1f} ms: {peer_best / best:.2f}x)")


def call_overhead() -> None:
    calls = 20_000
    x = np.zeros(16, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "tiny.so"
        pl.compile(lambda x: x + 1, [x]).export(library)
        module = pl.load_module(library)
        timer = [str(ROOT / "build/bin/call_timer"), str(library), str(calls)]
        from_c = statistics.median(float(subprocess.check_output(timer)) for _ in range(ROUNDS))
    for label, work in [("run({'x': x})", lambda: module.run({"x": x})), ("module(x)", lambda: module(x))]:
        from_python = statistics.median(seconds(work, calls) for _ in range(ROUNDS))
        print(f"{label}: {from_python * 1e6:.2f} us from Python, {from_c * 1e6:.2f} us from C")


def small_expressions() -> None:
    def evaluate(function: Callable[[pl.array], pl.array]) -> None:
        pl.eval(function(x * 2 + 1))

    x = pl.array(np.ones(100, np.float32))
    functions = [pl.abs, pl.exp, pl.sqrt, pl.tanh, pl.log, pl.sigmoid, pl.square, pl.floor, pl.sum, pl.max]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PLANISH_CACHE_DIR"] = cache
        new = [seconds(partial(evaluate, function)) for function in functions]
        del os.environ["PLANISH_CACHE_DIR"]
    print(f"a new expression: median {statistics.median(new) * 1e3:.0f} ms, slowest {max(new) * 1e3:.0f} ms")


def matmul() -> None:
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(setting, None)
    blas = ctypes.CDLL("libopenblas.so.0")
    blas.openblas_get_config.restype = ctypes.c_char_p
    print(blas.openblas_get_config().decode())
    n = 1024
    a, b, c, expected = np.random.default_rng(0).random((4, n, n), np.float32)
    left, right, out = (ctypes.c_void_p(matrix.ctypes.data) for matrix in (a, b, expected))
    row_major, as_stored, one, zero = 101, 111, ctypes.c_float(1), ctypes.c_float(0)
    sgemm = partial(blas.cblas_sgemm, row_major, as_stored, as_stored, n, n, n, one, left, n, right, n, zero, out, n)
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        blas.openblas_set_num_threads(threads)
        race(f"1024^3 matmul, threads={threads}", partial(build_matmul(n, n, n, threads), a, b, c), "OpenBLAS", sgemm)
        np.testing.assert_allclose(c, expected, rtol=1e-4)


def main() -> None:
    # New expressions come first, so that the first of them also pays for starting the compiler.
    reports = {report.__name__: report for report in (small_expressions, call_overhead, matmul)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", nargs="+", choices=reports, default=list(reports))
    for name in parser.parse_args().reports:
        reports[name]()


if __name__ == "__main__":
    main()
