"""The options that the language benchmarks share, and the files and libraries that they select."""

import argparse
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.language_models import MIXES, NAMES, USUAL_NAMES, gguf_file
from bench.race import compile_model
from bench.worker import fresh_process


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def thread_count(text: str) -> int:
    cores = len(os.sched_getaffinity(0))
    if positive(text) > cores:
        raise argparse.ArgumentTypeError(f"{text} threads need a core each, and this process may use {cores}")
    return int(text)


def make_parser(description: str | None, rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--models", nargs="+", choices=NAMES, default=USUAL_NAMES, help="all but SmolLM2 and Granite are seeded")
    mixes = ["q4_0", "q4_k_m", "q8_0", "bf16"]
    add("--mixes", nargs="+", choices=MIXES, default=mixes, metavar="MIX", help=f"among {', '.join(MIXES)}")
    add("--threads", nargs="+", type=thread_count, default=[1, 2], help="measure on each count")
    add("--rounds", type=positive, default=rounds, help="turns that each contender gets")
    return parser


def selected_files(options: argparse.Namespace) -> list[Path]:
    # In a process of its own, since this one's size would count towards its children's peaks.
    with fresh_process() as process:
        return [process.submit(gguf_file, name, mix).result() for name in options.models for mix in options.mixes]


def compile_each(files: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file with its library, which lasts until the next is asked for."""
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "model.so")
            compile_model(file, library)
            os.sync()  # Otherwise the library is written back to the disk during the first rounds.
            yield file, library
