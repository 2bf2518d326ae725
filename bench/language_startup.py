"""How long `planish generate` takes to give its first token, and how much memory it needs."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from bench.race import PLANISH, print_table

PROMPT = 256
NEW = 32


def run_measured(command: list[str | Path], cache: str) -> tuple[float, int]:
    """Seconds and peak resident bytes."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PLANISH_CACHE_DIR": cache})
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command} exited with {process.returncode}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def startup_row(file: Path) -> list[str]:
    one_token: list[str | Path] = [PLANISH, "generate", file, "-p", "Hello", "-n", "1"]
    with tempfile.TemporaryDirectory() as cache:
        first, first_bytes = run_measured(one_token, cache)
        os.sync()
        later = median(run_measured(one_token, cache)[0] for _ in range(5))
        lengths = [f"--prompt-tokens={PROMPT}", f"--new-tokens={NEW}"]
        _, long_bytes = run_measured([PLANISH, "bench", file, "--seconds=0", *lengths], cache)
    sizes = (file.stat().st_size, first_bytes, long_bytes)
    return [file.stem, f"{first:.2f}", f"{later:.3f}", *(f"{size / 1e6:.0f}" for size in sizes)]


def print_startups(files: Sequence[Path]) -> None:
    print_table(
        f"Seconds from starting `planish generate` to its first token, "
        f"and peak memory in MB with {PROMPT + NEW} tokens.",
        ["model", "first start", "later start", "file", "memory, first start", "memory, running"],
        (startup_row(file) for file in files),
    )
