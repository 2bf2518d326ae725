"""Trials of a model that is run hard. Each is for a process of its own, and counts what went wrong or grew."""

import ctypes
import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import planish as pl
from bench import abi

Run = Callable[[abi.Array], Any]
Counts = dict[str, float]

INTERFACES = ("C", "load_module", "compile", "InferenceSession")
# Wide enough for the kernels to use the pool, even for one row.
WIDTH = 128
MANY_ROWS = 512
HUNG_AFTER_SECONDS = 60


def weights(seed: int, width: int) -> abi.Array:
    """Small integers, so that every order of summing gives the same result."""
    return np.random.default_rng(seed).integers(-3, 4, (width, width)).astype(np.float32)


def save_model(path: Path, seed: int = 0, width: int = WIDTH) -> Path:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", width]) for name in "xy")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("MatMul", ["active", "w"], ["y"]),
    ]
    graph = helper.make_graph(nodes, "dense", [x], [y], [numpy_helper.from_array(weights(seed, width), "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path


def sample(rows: int, seed: int = 0, width: int = WIDTH) -> tuple[abi.Array, abi.Array]:
    """An input and its output. Integers keep NumPy's own threads out of it."""
    x = np.random.default_rng(rows).integers(-3, 4, (rows, width))
    w = weights(seed, width).astype(np.int64)
    return x.astype(np.float32), (np.maximum(x @ w, 0) @ w).astype(np.float32)


def is_wrong(run: Run, case: tuple[abi.Array, abi.Array]) -> bool:
    return bool(run(case[0]).tobytes() != case[1].tobytes())


def prepare(folder: Path) -> Path:
    pl.compile(save_model(folder / "model.onnx")).export(folder / "model.so")
    return folder


@contextmanager
def opened(interface: str, folder: Path, threads: int = 0) -> Iterator[Callable[[], Run]]:
    """One model. Gives a function that gives each thread its way to run it."""
    if interface == "C":
        with ExitStack() as closing:
            model = abi.Model(folder / "model.so")
            closing.callback(model.close)

            def runner() -> Run:
                session = abi.Session(model, threads)
                closing.callback(session.close)

                def run(x: abi.Array) -> abi.Array:
                    session.set_input("x", x)
                    return session.run()

                return run

            yield runner
    elif interface == "InferenceSession":
        inference = pl.InferenceSession(folder / "model.onnx", threads=threads)
        yield lambda: lambda x: inference.run(None, {"x": x})[0]
    elif interface == "compile":
        compiled = pl.compile(folder / "model.onnx", threads=threads)
        yield lambda: compiled
    else:
        module = pl.load_module(folder / "model.so", threads=threads)
        yield lambda: module


def thread_ids() -> list[int]:
    return [int(task.name) for task in Path("/proc/self/task").iterdir()]


def is_ending(thread: int) -> bool:
    """A joined thread stays listed for a moment, with the kernel's flag PF_EXITING."""
    try:
        return bool(int(Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()[6]) & 4)
    except (FileNotFoundError, ProcessLookupError):
        return True


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("between", ctypes.c_size_t * 2),
                ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))  # fmt: skip


def holdings() -> Counts:
    gc.collect()
    while any(map(is_ending, thread_ids())):
        time.sleep(0.001)
    abi.LIBC.mallinfo2.restype = MallocInfo
    heap = abi.LIBC.mallinfo2()
    return {
        "heap kB": (heap.in_use + heap.mapped) // 1000,
        "resident kB": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1000,
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "descriptors": len(list(Path("/proc/self/fd").iterdir())),
        "threads": len(thread_ids()),
    }


def growth(step: Callable[[int], bool], count: int, warm_up: int) -> Counts:
    """What `count` steps add to the process. A step says whether its result was wrong."""
    wrong = sum(map(step, range(warm_up)))
    holdings()
    before = holdings()
    wrong += sum(map(step, range(count)))
    return {"wrong": wrong} | {name: value - before[name] for name, value in holdings().items()}


def many_runs(folder: Path, interface: str, count: int) -> Counts:
    """The size changes at every run, and each hundredth is large."""
    cases = [sample(MANY_ROWS)] + [sample(1 + i % 3) for i in range(99)]
    with opened(interface, folder) as runner:
        run = runner()
        return growth(lambda i: is_wrong(run, cases[i % 100]), count, 1000)


def load_cycles(folder: Path, interface: str, count: int) -> Counts:
    case = sample(MANY_ROWS)

    def cycle(_: int) -> bool:
        with opened(interface, folder, threads=3) as runner:
            return is_wrong(runner(), case)

    return growth(cycle, count, 1 + count // 10)


def compile_cycles(folder: Path, count: int) -> Counts:
    os.environ["PLANISH_CACHE_SIZE"] = "0"
    return load_cycles(folder, "compile", count)


def many_callers(folder: Path, interface: str, count: int) -> Counts:
    """16 threads, each with a size of its own."""
    with opened(interface, folder, threads=4) as runner, ThreadPoolExecutor(16) as callers:

        def call(rows: int) -> int:
            run, case = runner(), sample(rows)
            return sum(is_wrong(run, case) for _ in range(count))

        return {"wrong": sum(callers.map(call, range(1, 16 * 17, 17)))}


def one_cpu(folder: Path, interface: str, count: int) -> Counts:
    """Compares the CPU time of one thread with that of 16 whose mask has shrunk to one CPU."""
    case = sample(8 * MANY_ROWS)
    all_cpus = os.sched_getaffinity(0)
    wrong = 0

    def cpu_seconds(run: Run) -> float:
        nonlocal wrong
        start = time.process_time()
        wrong += sum(is_wrong(run, case) for _ in range(count))
        return time.process_time() - start

    os.sched_setaffinity(0, [min(all_cpus)])
    before = set(thread_ids())
    with opened(interface, folder) as runner:
        alone = cpu_seconds(runner())
        started = len(set(thread_ids()) - before)
    os.sched_setaffinity(0, all_cpus)
    with opened(interface, folder, threads=16) as runner:
        run = runner()
        run(case[0])
        for thread in thread_ids():
            os.sched_setaffinity(thread, [min(all_cpus)])
        crowded = cpu_seconds(run)
    return {"wrong": wrong, "threads started": started, "CPU time of 16 to 1": round(crowded / alone, 2)}


def idle(folder: Path, interface: str, seconds: float) -> Counts:
    """What the pool's threads do once they are asleep."""

    def status(thread: int, key: str) -> str:
        return Path(f"/proc/self/task/{thread}/status").read_text().partition(f"\n{key}:")[2].split()[0]

    def cpu_nanoseconds(thread: int) -> int:
        return time.clock_gettime_ns(~thread << 3 | 6)  # Linux's clock for that thread.

    before = set(thread_ids())
    with opened(interface, folder, threads=4) as runner:
        runner()(sample(8 * MANY_ROWS)[0])
        workers = set(thread_ids()) - before
        deadline = time.monotonic() + HUNG_AFTER_SECONDS
        while any(status(thread, "State") != "S" for thread in workers) and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.05)
        used = sum(map(cpu_nanoseconds, workers))
        time.sleep(seconds)
        return {"workers": len(workers), "CPU ns": sum(map(cpu_nanoseconds, workers)) - used}


def fork_to(work: Callable[[], bool]) -> int:
    """The exit code of a child that does `work`, which says whether its result was wrong."""

    def child() -> None:
        signal.alarm(HUNG_AFTER_SECONDS)
        os._exit(work())

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode or 0


def forks(work: Callable[[], bool], count: int) -> Counts:
    """Children do `work` after the parent has, and then while two more of its threads do. Stops at a failure."""
    done = threading.Event()

    def keep_working() -> int:
        return sum(work() for _ in iter(done.is_set, True))

    wrong = int(work())
    code = fork_to(work)
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(keep_working) for _ in range(2)]
        for i in range(count):
            time.sleep(i % 7 / 1000)
            code = code or fork_to(work)
        done.set()
    return {"wrong": wrong + sum(other.result() for other in others), "failed children": int(code != 0)}


def fork_while_running(folder: Path, interface: str, count: int) -> Counts:
    cases = [sample(MANY_ROWS)] + [sample(1)] * 20
    own = threading.local()
    with opened(interface, folder, threads=3) as runner:

        def work() -> bool:
            if not hasattr(own, "run"):
                own.run = runner()
            return any(map(partial(is_wrong, own.run), cases))

        return forks(work, count)


def fork_while_opening(folder: Path, interface: str, count: int) -> Counts:
    """Without the cache, so that opening a model compiles it."""
    os.environ["PLANISH_CACHE_SIZE"] = "0"
    case = sample(MANY_ROWS)

    def work() -> bool:
        with opened(interface, folder, threads=3) as runner:
            return is_wrong(runner(), case)

    return forks(work, count)


def fork_while_evaluating(count: int) -> Counts:
    x, y = sample(MANY_ROWS)
    w = pl.array(weights(0, WIDTH))

    def work() -> bool:
        pl.eval(pl.random.uniform(shape=(3,)))
        return is_wrong(lambda x: np.asarray(pl.maximum(pl.array(x) @ w, 0) @ w), (x, y))

    return forks(work, count)


def in_new_process(trial: Callable[..., Counts], *arguments: object) -> Counts:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context, signal.alarm, (5 * HUNG_AFTER_SECONDS,)) as pool:
        return pool.submit(trial, *arguments).result()
