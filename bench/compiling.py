"""Times the compilation of each network of the scoreboard, with an empty cache. Exits with 1 if one misses the goal."""

import argparse
import os
import resource
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench import workloads
from bench.race import compile_model, describe_setup, print_table
from bench.scoreboard import MAIN_MODELS, OTHER_MODELS
from bench.worker import fresh_process

NETWORKS = MAIN_MODELS | OTHER_MODELS
GOAL_SECONDS = 4  # On two cores.


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--models", nargs="+", default=list(NETWORKS), help="any that bench.race takes")
    parser.add_argument("--rounds", type=int, default=3, help="compilations of each")
    parser.add_argument("--target", default="native", help="as for planish compile")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    # PyTorch stays out of this process, whose size would count towards the compiler's peak memory.
    with fresh_process() as process:
        sources = {name: process.submit(workloads.source_and_feeds, name).result()[0] for name in arguments.models}
    medians = []

    def row(name: str) -> list[str]:
        cpu_before = cpu_seconds_of_children()
        runs = []
        for _ in range(arguments.rounds):
            os.sync()  # Other files would otherwise reach the disk in this library's time.
            with tempfile.TemporaryDirectory() as scratch:
                library = Path(scratch) / "model.so"
                runs.append(compile_model(sources[name], library, "--untuned", f"--target={arguments.target}"))
        seconds = [run.seconds for run in runs]
        medians.append(median(seconds))
        return [
            NETWORKS.get(name, name),
            f"{medians[-1]:.2f}" + " (short)" * (medians[-1] >= GOAL_SECONDS),
            f"{min(seconds):.2f}-{max(seconds):.2f}",
            f"{(cpu_seconds_of_children() - cpu_before) / arguments.rounds:.2f}",
            f"{max(run.peak_bytes for run in runs) / 1e6:.0f}",
            f"{runs[0].library_bytes / 1e6:.1f}",
        ]

    columns = ["Compiling", "Seconds", "By round", "CPU seconds", "Peak memory, MB", "Library, MB"]
    print_table(f"{describe_setup([])}. The goal is under {GOAL_SECONDS} seconds.", columns, map(row, sources))
    return 0 if max(medians) < GOAL_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
