"""The settings that enter the language race, and the engines that are loaded for them."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Self

from bench.language_engines import llama_cpp_runner, planish_runner
from bench.language_llama_bench import LlamaBench, Program
from bench.language_openvino import GENAI_PYTHON, OpenVinoGenAi
from bench.language_turns import Turn, Work
from bench.language_worker import Worker

PEERS = ["llama.cpp", "openvino"]
Loaded = Worker | LlamaBench


@dataclass(frozen=True)
class Setting:
    """One way to run one engine."""

    engine: str
    options: str
    attention: str  # An engine's settings that are equal in this compute attention alike.
    load: Callable[[Path, int], Loaded] = field(compare=False)  # Takes a file and a count of threads.

    @property
    def name(self) -> str:
        return f"{self.engine} {self.options}"


def planish_setting(library: Path) -> Setting:
    return Setting(
        "planish", "", "", lambda file, threads: Worker(partial(planish_runner, file, library, threads), threads)
    )


def llama_cpp_setting(length: int, repack: bool, flash: bool) -> Setting:
    def load(file: Path, threads: int) -> Loaded:
        return Worker(partial(llama_cpp_runner, file, threads, length, flash, repack), threads)

    return Setting("llama.cpp", f"repack={repack:d} flash={flash:d}", str(flash), load)


def openvino_setting(paged: bool) -> Setting:
    def load(file: Path, threads: int) -> Loaded:
        return Worker(partial(OpenVinoGenAi, file, threads, paged), threads, GENAI_PYTHON)

    attention = "paged" if paged else "stateful"
    return Setting("openvino", attention, attention, load)


def peer_settings(peers: Sequence[str], programs: Sequence[Program], length: int) -> list[Setting]:
    """`length` is the most tokens that a cache must hold."""
    settings = []
    if "llama.cpp" in peers:
        settings += [llama_cpp_setting(length, repack, flash) for repack, flash in product((True, False), repeat=2)]
    if "openvino" in peers:
        if not GENAI_PYTHON.exists():
            sys.exit("OpenVINO GenAI is not installed: run make python-genai, or leave it out of --peers")
        settings += [openvino_setting(paged) for paged in (True, False)]
    for program in programs:
        for flags in program.settings():
            options = " ".join(f"{flag} {value}" for flag, value in flags.items())
            settings.append(Setting(program.label, options, flags.get("-fa", ""), partial(LlamaBench, program, flags)))
    return settings


class Field:
    """The engines of one file on one count of threads. Each is loaded for its first turn, and stays while it fits."""

    def __init__(self, file: Path, threads: int, most_bytes: float) -> None:
        self.file, self.threads, self._most_bytes = file, threads, most_bytes
        self._loaded: dict[Setting, Loaded] = {}  # The most recently used is last.

    def take_turn(self, setting: Setting, work: Work) -> Turn:
        engine = self._loaded.pop(setting, None)
        if engine is None:
            self._make_room()
            engine = setting.load(self.file, self.threads)
        self._loaded[setting] = engine
        return engine.take_turn(work)

    def _make_room(self) -> None:
        # An engine that repacks holds the file and a copy of it.
        room = self._most_bytes - 2 * self.file.stat().st_size
        while self._loaded and sum(engine.resident_bytes() for engine in self._loaded.values()) > room:
            self.unload(next(iter(self._loaded)))

    def unload(self, *settings: Setting) -> None:
        for setting in settings:
            if setting in self._loaded:
                self._loaded.pop(setting).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unload(*self._loaded)
