"""Uses Planish hard, and prints the figures of docs/reliability.md. Exits with 1 if anything went wrong."""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import hard_use_files as files
from bench import hard_use_running as running
from bench.hard_use_running import INTERFACES, Counts, in_new_process

Trial = tuple[str, Callable[[], Counts]]

FAULTS = ("wrong", "failed children", "crashed", "not mended", "descriptors", "threads")
# The library is then 4 MB, so that writing it is a fair share of a compile.
LARGE_WIDTH = 1000


def running_trials(folder: Path) -> Iterator[Trial]:
    trials: list[tuple[str, Callable[..., Counts], int]] = [
        ("1,000,000 runs", running.many_runs, 1_000_000),
        ("16 threads, 500 runs each", running.many_callers, 500),
        ("1,000 loads", running.load_cycles, 1000),
        ("100 forks while running", running.fork_while_running, 100),
        ("20 forks while opening", running.fork_while_opening, 20),
        ("one CPU, 500 runs", running.one_cpu, 500),
        ("idle for 1 s", running.idle, 1),
    ]
    for title, trial, count in trials:
        for interface in INTERFACES:
            yield f"{title}: {interface}", partial(in_new_process, trial, folder, interface, count)
    yield "100 compiles", partial(in_new_process, running.compile_cycles, folder, 100)
    yield "100 forks while evaluating arrays", partial(in_new_process, running.fork_while_evaluating, 100)


def file_trials(folder: Path) -> Iterator[Trial]:
    for caller in files.CALLERS:
        site = files.Site(folder / caller, caller, LARGE_WIDTH)
        for sent in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
            yield f"{sent.name}: {caller}", partial(files.signals, site, sent, 20)
        yield f"limit on file size: {caller}", partial(files.size_limits, site, 8)
        # `planish compile` does not use the cache.
        for place in ["output", "TMPDIR"] + ["cache"] * (caller == "Python"):
            yield f"full disk under {place}: {caller}", partial(files.full_disks, site, place, 8)
    yield "damaged cache entries", partial(files.damaged_entries, folder / "damage", 50)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the trials whose titles contain this")
    only = parser.parse_args().only
    failed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["PLANISH_CACHE_DIR"] = str(folder / "cache")
        for title, trial in [*running_trials(running.prepare(folder)), *file_trials(folder)]:
            if only not in title:
                continue
            try:
                counts = trial()
            except PermissionError as error:
                print(f"{title:<46}not run: {error}")
                continue
            print(f"{title:<46}{', '.join(f'{name} {value}' for name, value in counts.items())}", flush=True)
            failed |= any(counts.get(name) for name in FAULTS)
    sys.exit(failed)


if __name__ == "__main__":
    main()
