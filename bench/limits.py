"""Measures the refusal of input that is past each limit of docs/limits.md: python -m bench.limits [WORD...]"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.over_limits import CASES, PLANISH

MOST_SECONDS, MOST_MEGABYTES = 1, 200
ROUNDS = 3

# A process starts with its parent's peak of memory, so a small one stands between.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
"""


def measure(command: list[str], folder: Path, message: str) -> tuple[float, float]:
    """CPU seconds and peak resident megabytes, mapped files included."""
    result = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, *command], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
    )
    status, seconds, megabytes = result.stdout.split()[-3:]
    if int(status) != 1 or message.encode() not in result.stderr:
        sys.exit(f"expected '{message}', but got status {int(status)} and {result.stderr[-300:]!r}")
    return float(seconds), float(megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names have one of these")
    words = parser.parse_args().words
    too_dear = []
    print("| Input | CPU seconds | Peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for case in CASES:
            if words and not any(word in case.name for word in words):
                continue
            command = case.command(Path(name), PLANISH)
            times, peaks = zip(*(measure(command, Path(name), case.message) for _ in range(ROUNDS)), strict=True)
            print(f"| {case.name} | {max(times):.2f} | {max(peaks):.0f} |", flush=True)
            if max(times) > MOST_SECONDS or max(peaks) > MOST_MEGABYTES:
                too_dear.append(case.name)
    if too_dear:
        sys.exit(f"over {MOST_SECONDS} s or {MOST_MEGABYTES} MB: {', '.join(too_dear)}")


if __name__ == "__main__":
    main()
