"""Times steps of a few rows, as speculation and batching take them. Exits with 1 if a step's logits are wrong.

A step should take at most 1.3 times the greater of one row's step and its rows' time at the rate of prefill.
"""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

import numpy as np
from numpy.typing import NDArray

from bench.abi import PAGE_POSITIONS, Array, Model, Session
from bench.language_options import compile_each, make_parser, selected_files
from bench.language_race import LEAST_CORRELATION
from bench.language_turns import seeded_tokens
from bench.race import describe_setup, print_table

PROMPT = 256
ROWS = (1, 2, 4, 8, 16)
ALLOWANCE = 1.3
# Reading the prompt takes longer than all the steps of a round together.
ROUNDS_FOR_EACH_PREFILL = 3
BURST_SECONDS = 0.05


class Steps:
    """A session with the prompt in its own sequence, and a copy of it for each sequence of the `batch` entry."""

    def __init__(self, model: Model, threads: int) -> None:
        self._session = Session(model, threads)
        # Starting a sequence anew empties a session's pages, so prefill is timed in another.
        self._for_prefill = Session(model, threads)
        self._tokens = seeded_tokens(PROMPT + max(ROWS))
        pages = -(-len(self._tokens) // PAGE_POSITIONS)
        # The session's own sequence holds the first pages. No page is shared, as none would be between strangers.
        self._block_table = np.arange(pages, pages * (1 + max(ROWS))).reshape(-1, pages)
        self._read_prompt(self._session)
        self._session.reserve_pages(pages + self._block_table.size)
        for row in self._block_table:
            for page in range(PROMPT // PAGE_POSITIONS):
                self._session.copy_page(int(row[page]), page)

    @staticmethod
    def _run(session: Session, **inputs: NDArray[np.int64]) -> tuple[float, Array]:
        for name, array in inputs.items():
            session.set_input(name, array)
        began = time.perf_counter()
        logits = session.run()
        return time.perf_counter() - began, logits

    def _read_prompt(self, session: Session) -> float:
        session.truncate_state(0)
        return self._run(session, tokens=self._tokens[:PROMPT], logits_at=np.array([PROMPT - 1]))[0]

    def prefill(self) -> float:
        return self._read_prompt(self._for_prefill)

    def step(self, entry: str, rows: int) -> tuple[float, Array]:
        """Seconds, and the logits of every row. The first row is the same token after the same prompt in all steps."""
        self._session.select_entry(entry)
        each = np.arange(rows)
        inputs = {"tokens": self._tokens[PROMPT : PROMPT + rows], "logits_at": each}
        if entry == "main":
            self._session.truncate_state(PROMPT)
        else:
            inputs |= {"positions": np.full(rows, PROMPT), "sequences": each, "block_table": self._block_table[:rows]}
        return self._run(self._session, **inputs)

    def burst(self, entry: str, rows: int) -> float:
        seconds: list[float] = []
        while sum(seconds) < BURST_SECONDS:
            seconds.append(self.step(entry, rows)[0])
        return median(seconds)

    def close(self) -> None:
        self._session.close()
        self._for_prefill.close()


def check_and_warm_up(file: Path, steps: Steps, cases: list[tuple[str, int]]) -> None:
    alone = steps.step("main", 1)[1].reshape(-1).copy()
    for entry, rows in cases:
        correlation = np.corrcoef(alone, steps.step(entry, rows)[1].reshape(rows, -1)[0])[0, 1]
        if not correlation >= LEAST_CORRELATION:
            sys.exit(f"{file}: the first of {rows} rows of `{entry}` correlates only {correlation:.4f} with one row")


def measure(file: Path, model: Model, threads: int, rounds: int) -> Iterator[list[str]]:
    steps = Steps(model, threads)
    cases = [(entry, rows) for rows in ROWS for entry in ("main", "batch")]
    check_and_warm_up(file, steps, cases)
    seconds: dict[tuple[str, int], list[float]] = defaultdict(list)
    prefills = []
    for index in range(rounds):
        if index % ROUNDS_FOR_EACH_PREFILL == 0:
            prefills.append(steps.prefill())
        for case in cases if index % 2 else reversed(cases):
            seconds[case].append(steps.burst(*case))
    steps.close()

    for rows in ROWS:
        at_prefill_rate = rows * median(prefills) / PROMPT
        least = max(median(seconds["main", 1]), at_prefill_rate)
        row = [file.stem, str(threads), str(rows), f"{1e3 * at_prefill_rate:.1f}", f"{1e3 * ALLOWANCE * least:.1f}"]
        for entry in "main", "batch":
            times = seconds[entry, rows]
            low, _, high = quantiles(times, method="inclusive") if rounds > 1 else times * 3
            verdict = "met" if median(times) <= ALLOWANCE * least else "missed"
            row += [f"{1e3 * median(times):.1f}", f"{median(times) / least:.2f}, {verdict}"]
            row.append(f"{low / least:.2f} to {high / least:.2f}")
        yield row


def main() -> int:
    options = make_parser(__doc__, rounds=7).parse_args()
    print(describe_setup([]), flush=True)
    cores = sorted(os.sched_getaffinity(0))

    def rows() -> Iterator[list[str]]:
        for file, library in compile_each(selected_files(options)):
            for threads in options.threads:
                # The library is loaded anew, so that its threads start on these cores.
                os.sched_setaffinity(0, cores[-threads:])
                model = Model(library)
                yield from measure(file, model, threads, options.rounds)
                model.close()
                os.sched_setaffinity(0, cores)

    timed = [column for kind in ("one sequence", "a sequence each") for column in (kind, "ratio", "quartiles")]
    print_table(
        f"Milliseconds for a step after {PROMPT} tokens, with every row's logits. "
        f"A ratio is to the greater of one row's step and the rows at prefill's rate, and may be {ALLOWANCE}.",
        ["model", "threads", "rows", "at prefill's rate", "bound", *timed],
        rows(),
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
