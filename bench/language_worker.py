"""Runs a language engine in a process of its own, which may be of another Python environment.

Requests and answers are pickled over the process's standard input and output.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.language_turns import PeerError, Runner, Turn, Work
from bench.worker import wait_until_idle

ROOT = Path(__file__).resolve().parent.parent


def pin_to_cores(threads: int) -> Callable[[], None]:
    """A `preexec_fn`. Cores are uneven, so every engine gets the same ones."""
    cores = sorted(os.sched_getaffinity(0))[-threads:]
    return lambda: os.sched_setaffinity(0, cores)


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


class Worker:
    def __init__(self, make: Callable[[], Runner], threads: int, python: str | Path = sys.executable) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-m", "bench.language_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=ROOT,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=pin_to_cores(threads),
        )
        try:
            self._ask(make)
        except PeerError:
            self.close()
            raise

    def _ask(self, request: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError):
            status = self._process.wait()
            self._log.seek(0)
            reason = last_line(self._log.read().decode(errors="replace"))
            raise PeerError(f"its process ended with {status}: {reason}") from None
        if isinstance(answer, PeerError):
            raise answer
        return answer

    def take_turn(self, work: Work) -> Turn:
        turn: Turn = self._ask(work)
        return turn

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()


def serve() -> None:
    """The first request makes the engine, and each later one is the work of a turn."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What an engine prints must not get among the answers.
    runner: Runner | None = None
    with contextlib.suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            answer: Turn | PeerError | None = None
            try:
                if runner is None:
                    runner = request()
                else:
                    answer = runner.take_turn(request)
                wait_until_idle()
            except RuntimeError as error:
                answer = PeerError(last_line(str(error)))
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    serve()
