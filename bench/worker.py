"""Runs an engine in a process of its own, so that no engine's threads or allocator disturb another's."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Self

from bench.abi import Array, Feeds
from bench.contenders import ENGINES, Entry, Infer

WARM_UP_RUNS = 3
FEWEST_RUNS = 5

_infer: Infer  # Set in the worker's process.


@dataclass(frozen=True)
class Startup:
    """Seconds from opening the model."""

    ready: float
    first_result: float


@dataclass(frozen=True)
class Round:
    seconds: list[float]
    output: Array


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Worker:
    def __init__(self, entry: Entry, feeds: Feeds) -> None:
        self._process = fresh_process()
        self.startup = self._process.submit(_start, entry, feeds).result()

    def time_round(self, duration: float) -> Round:
        return self._process.submit(_time_round, duration).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()


def _start(entry: Entry, feeds: Feeds) -> Startup:
    global _infer
    # Cores are uneven, so every engine gets the same ones.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-entry.threads :])
    engine = ENGINES[entry.engine]
    package = engine.import_package()
    start = time.perf_counter()
    _infer = engine.load(package, entry, feeds)
    ready = time.perf_counter()
    _infer()
    startup = Startup(ready - start, time.perf_counter() - start)
    wait_until_idle()
    return startup


def _time_round(duration: float) -> Round:
    for _ in range(WARM_UP_RUNS):
        output = _infer()
    seconds: list[float] = []
    deadline = time.perf_counter() + duration
    while (start := time.perf_counter()) < deadline or len(seconds) < FEWEST_RUNS:
        output = _infer()
        seconds.append(time.perf_counter() - start)
    wait_until_idle()
    return Round(seconds, output.copy())


def wait_until_idle() -> None:
    """Thread pools spin after their last task, and would steal a core from the next engine."""
    for _ in range(250):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.001:
            return
    raise RuntimeError("the engine's threads are still busy five seconds after its last run")
