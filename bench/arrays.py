"""Times everyday operations on lazy arrays beside NumPy and MLX, at 10 million elements and at 100."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import numpy as np

import planish as pl

# The side of a matrix. A vector has as many elements as the matrix.
LARGE, SMALL = 3163, 10
ROW = 100

Operation = Callable[[Any, SimpleNamespace], Any]


def softmax(_: Any, d: SimpleNamespace) -> Any:
    powers = np.exp(d.a - d.a.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


def rms_norm(_: Any, d: SimpleNamespace) -> Any:
    return d.a / np.sqrt((d.a * d.a).mean(-1, keepdims=True) + 1e-5) * d.row


def assigned(m: Any, x: Any, index: Any, value: Any) -> Any:
    copy = m.array(x)
    copy[index] = value
    return copy


# Each entry is how Planish and MLX spell it, then NumPy's spelling if that differs. Where NumPy would return a view,
# it makes the copy that the others make.
OPERATIONS: dict[str, tuple[Operation, ...]] = {
    "x + y": (lambda m, d: d.x + d.y,),
    "2 * x + y * y": (lambda m, d: 2 * d.x + d.y * d.y,),
    "exp(x)": (lambda m, d: m.exp(d.x),),
    "where(x > 0, x, y)": (lambda m, d: m.where(d.x > 0, d.x, d.y),),
    "a + row": (lambda m, d: d.a + d.row,),
    "a + b.T": (lambda m, d: d.a + d.b.T,),
    "a[:, 1:] - a[:, :-1]": (lambda m, d: d.a[:, 1:] - d.a[:, :-1],),
    "x.sum()": (lambda m, d: d.x.sum(),),
    "a.sum(0)": (lambda m, d: d.a.sum(0),),
    "a.sum(1)": (lambda m, d: d.a.sum(1),),
    "a.max(0)": (lambda m, d: d.a.max(0),),
    "a.var(1)": (lambda m, d: d.a.var(1),),
    "x.argmax()": (lambda m, d: d.x.argmax(),),
    "softmax(a, -1)": (lambda m, d: m.softmax(d.a, -1), softmax),
    "cumsum(x)": (lambda m, d: m.cumsum(d.x),),
    "cumsum(a, 0)": (lambda m, d: m.cumsum(d.a, 0),),
    "a.T, copied": (lambda m, d: m.contiguous(d.a.T), lambda m, d: np.ascontiguousarray(d.a.T)),
    "concatenate([a, b], 1)": (lambda m, d: m.concatenate([d.a, d.b], 1),),
    "pad(a, 2)": (lambda m, d: m.pad(d.a, 2),),
    "tile(row, (n, 1))": (lambda m, d: m.tile(d.row, (d.side, 1)),),
    "tril(a)": (lambda m, d: m.tril(d.a),),
    "x[indices]": (lambda m, d: d.x[d.indices],),
    "table[rows]": (lambda m, d: d.table[d.rows],),
    "x[mask]": (lambda m, d: d.x[d.mask],),
    "table[rows] = other": (lambda m, d: assigned(m, d.table, d.order, d.other),),
    "x[mask] = 0": (lambda m, d: assigned(m, d.x, d.mask, 0),),
    "sort(x)": (lambda m, d: m.sort(d.x),),
    "sort(a, -1)": (lambda m, d: m.sort(d.a, -1),),
    "argsort(x)": (lambda m, d: m.argsort(d.x),),
    "partition(x, n / 2)": (lambda m, d: m.partition(d.x, d.x.size // 2),),
    "topk(a, 5)": (lambda m, d: m.topk(d.a, 5), lambda m, d: np.partition(d.a, -5)[:, -5:]),
    "a @ b": (lambda m, d: d.a @ d.b,),
    "a @ b.T": (lambda m, d: d.a @ d.b.T,),
    "a.T @ b": (lambda m, d: d.a.T @ d.b,),
    "row @ a": (lambda m, d: d.row @ d.a,),
    "row @ a.T": (lambda m, d: d.row @ d.a.T,),
    "einsum('ij,ij->i', a, b)": (lambda m, d: m.einsum("ij,ij->i", d.a, d.b),),
    "fft.rfft(signals)": (lambda m, d: m.fft.rfft(d.signals),),
    "random.normal": (
        lambda m, d: m.random.normal(d.x.shape),
        lambda m, d: d.generator.standard_normal(d.x.shape, np.float32),
    ),
    "fast.rms_norm(a, row)": (lambda m, d: m.fast.rms_norm(d.a, d.row, 1e-5), rms_norm),
}
# The first is not the same numbers in each library, and the others are not in the same order.
UNCOMPARED: dict[str, Callable[[Any], Any]] = {
    "random.normal": lambda x: np.zeros_like(x),
    "partition(x, n / 2)": lambda x: np.sort(x[: x.size // 2]),
    "topk(a, 5)": np.sort,
}


def operands(side: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    size, rows = side * side, side * side // ROW

    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32)

    length = min(1024, size)
    return {
        **{name: normal(size) for name in ("x", "y")},
        **{name: normal(side, side) for name in ("a", "b")},
        **{name: normal(rows, ROW) for name in ("table", "other")},
        "row": normal(side),
        "signals": normal(size // length, length),
        "indices": rng.integers(0, size, size),
        "rows": rng.integers(0, rows, rows),
        "order": rng.permutation(rows),
        "mask": rng.random(size) < 0.5,
    }


def evaluated(m: Any, operation: Operation, data: SimpleNamespace) -> Any:
    result = operation(m, data)
    m.eval(result)
    return result


def race(works: list[Callable[[], Any]], calls: int, rounds: int, rest: float) -> list[float]:
    """The median seconds of a call of each. They take turns, so that all meet the same moods of the machine."""

    def turn(work: Callable[[], Any]) -> float:
        time.sleep(rest)
        work()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    times = [[turn(work) for work in works] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def measure(side: int, names: list[str], rounds: int) -> dict[str, list[float]]:
    """For each operation: Planish, NumPy and, at the small size, MLX."""
    values = operands(side)
    theirs = SimpleNamespace(**values, side=side, generator=np.random.default_rng(0))
    ours, apples = (SimpleNamespace(**{k: m.array(v) for k, v in values.items()}, side=side) for m in (pl, mx))
    # With several threads, a turn starts when the other side's have stopped spinning.
    rest = 0.15 if side == LARGE and len(os.sched_getaffinity(0)) > 1 else 0
    results = {}
    for name in names:
        spellings = OPERATIONS[name]
        works: list[Callable[[], Any]] = [
            partial(evaluated, pl, spellings[0], ours),
            partial(spellings[-1], np, theirs),
        ]
        actual, expected = (UNCOMPARED.get(name, lambda x: x)(np.asarray(work())) for work in works)
        if name == "argsort(x)":
            actual, expected = values["x"][actual], values["x"][expected]
        np.testing.assert_allclose(actual, expected, atol=2e-4 * np.abs(expected).max(), err_msg=name)
        # MLX cannot select by a mask.
        if side == SMALL and name != "x[mask]":
            works.append(partial(evaluated, mx, spellings[0], apples))
        results[name] = race(works, 1 if side == LARGE else 200, rounds, rest)
    return results


def on_cores(cores: int, side: int, arguments: argparse.Namespace) -> dict[str, list[float]]:
    """Measures in a new process that has so many cores, from which both Planish and OpenBLAS take their threads."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    command = [sys.executable, "-m", "bench.arrays", *arguments.words, f"--side={side}", f"--rounds={arguments.rounds}"]
    results: dict[str, list[float]] = json.loads(
        subprocess.check_output(["taskset", "-c", ",".join(map(str, allowed)), *command])
    )
    return results


def report(arguments: argparse.Namespace) -> None:
    large = {cores: on_cores(cores, LARGE, arguments) for cores in arguments.threads}
    small = on_cores(1, SMALL, arguments)
    heads = [f"{cores} thread{'s' * (cores > 1)}, ms | NumPy | Ratio" for cores in large]
    head = f"| Operation | {' | '.join(heads)} | Small, µs | NumPy | MLX |"
    print(head, "|---" + "|--:" * (head.count("|") - 2) + "|", sep="\n")
    for name, costs in small.items():
        pairs = [times[name] for times in large.values()]
        cells = [f"{ours * 1e3:.1f} | {theirs * 1e3:.1f} | {theirs / ours:.2f}" for ours, theirs in pairs]
        cells += [f"{cost * 1e6:.1f}" for cost in costs] + [""] * (3 - len(costs))
        print(f"| `{name}` | {' | '.join(cells)} |")
    means = [statistics.geometric_mean(theirs / ours for ours, theirs in times.values()) for times in large.values()]
    common = [costs for costs in small.values() if len(costs) == 3] or [[math.nan] * 3]
    cells = [f"| | {mean:.2f}" for mean in means]
    cells += [f"{statistics.geometric_mean(each) * 1e6:.1f}" for each in zip(*common, strict=True)]
    print(f"| Geometric mean | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the operations whose names have one of these")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--side", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        names = [name for name in OPERATIONS if any(word in name for word in arguments.words or [""])]
        print(json.dumps(measure(arguments.side, names, arguments.rounds)))
    else:
        report(arguments)


if __name__ == "__main__":
    main()
