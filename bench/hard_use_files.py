"""Trials of compiling with a full disk, a damaged cache, or a signal on its way. Each counts what went wrong."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import planish as pl
from bench.hard_use_running import HUNG_AFTER_SECONDS, Counts, is_wrong, sample, save_model

COMMAND = Path(os.environ.get("PLANISH_BINARY", Path(__file__).resolve().parent.parent / "build/bin/planish"))
# It fills the cache too. Only Planish's own error counts as a clean one.
EXPORT = """
import sys, planish
try:
    planish.compile(sys.argv[1]).export(sys.argv[2])
except planish.Error as error:
    print(error, file=sys.stderr)
    sys.exit(3)
"""
CLEAN_ERRORS = {"command": (1, b"planish: error:"), "Python": (3, b"")}
CALLERS = tuple(CLEAN_ERRORS)


class Site:
    """A new model to compile over the library of an old one, with an output folder, a cache and a TMPDIR."""

    def __init__(self, folder: Path, caller: str, width: int) -> None:
        folder.mkdir()
        self.caller = caller
        self.places = {name: folder / name for name in ("output", "cache", "TMPDIR")}
        self.model = save_model(folder / "new.onnx", 1, width)
        self.case = sample(2, 1, width)
        self.old = folder / "old"
        self.old.mkdir()
        pl.compile(save_model(folder / "old.onnx", 0, width)).export(self.old / "model.so")

    def reset(self) -> None:
        for place in self.places.values():
            shutil.rmtree(place, ignore_errors=True)
            place.mkdir()
        shutil.copytree(self.old, self.places["output"], dirs_exist_ok=True)

    def start(self, prepare: Callable[[], object] | None = None) -> subprocess.Popen[bytes]:
        output = self.places["output"] / "model.so"
        commands: dict[str, list[str | Path]] = {
            "command": [COMMAND, "compile", self.model, "-o", output],
            "Python": [sys.executable, "-c", EXPORT, self.model, output],
        }
        env = os.environ | {"PLANISH_CACHE_DIR": str(self.places["cache"]), "TMPDIR": str(self.places["TMPDIR"])}
        return subprocess.Popen(
            commands[self.caller], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, preexec_fn=prepare
        )

    def judge(self, process: subprocess.Popen[bytes], sent: int = 0) -> Counter[str]:
        """The library must be the old one or a right new one, and the cache must give a right one too."""
        message = process.communicate(timeout=HUNG_AFTER_SECONDS)[1]
        status, start = CLEAN_ERRORS[self.caller]
        is_clean = process.returncode in (0, -sent) or (process.returncode == status and message.startswith(start))
        library = self.places["output"] / "model.so"
        is_old = library.read_bytes() == (self.old / "model.so").read_bytes()
        wrong = process.returncode == 0 if is_old else is_wrong(pl.load_module(library), self.case)
        if any(self.places["cache"].rglob("*.planish")):
            with cache_at(self.places["cache"]):
                wrong |= is_wrong(pl.compile(self.model), self.case)
        files = [path for place in self.places.values() for path in place.rglob("*") if path.name != "libraries"]
        strays = [path for path in files if path.name not in ("model.so", "model.h") and path.suffix != ".planish"]
        # Python exits with 1 if Ctrl-C comes while it starts.
        crashed = not is_clean and b"KeyboardInterrupt" not in message
        return Counter({"kept the old": is_old, "wrong": wrong, "crashed": crashed, "left files": bool(strays)})


@contextmanager
def cache_at(folder: Path) -> Iterator[None]:
    before = os.environ["PLANISH_CACHE_DIR"]
    os.environ["PLANISH_CACHE_DIR"] = str(folder)
    try:
        yield
    finally:
        os.environ["PLANISH_CACHE_DIR"] = before


def total(outcomes: list[Counter[str]]) -> Counts:
    return {"tries": len(outcomes)} | {name: sum(outcome[name] for outcome in outcomes) for name in outcomes[0]}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def signals(site: Site, sent: signal.Signals, count: int) -> Counts:
    """At moments spread evenly over the CPU time that a compile takes, and a little past it."""

    def interrupt(seconds: float) -> Counter[str]:
        site.reset()
        # A shell has its background jobs ignore Ctrl-C.
        process = site.start(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        clock = ~process.pid << 3 | 2  # Linux's for that process.
        while process.poll() is None and time.clock_gettime(clock) < seconds:
            time.sleep(0.0005)
        process.send_signal(sent)
        return site.judge(process, sent)

    site.reset()
    start = children_seconds()
    site.start().communicate()
    whole = 1.1 * (children_seconds() - start)
    return total([interrupt(whole * (i + 1) / count) for i in range(count)])


def size_limits(site: Site, count: int) -> Counts:
    """No file may grow past a limit. The last two stop only the linker's output, and only the cache's entry."""

    def limit_to(size: int) -> Counter[str]:
        site.reset()
        return site.judge(site.start(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))))

    whole = (site.old / "model.so").stat().st_size
    return total([limit_to(size) for size in [*(whole * i // count for i in range(count)), whole - 1, whole]])


@contextmanager
def small_disk(folder: Path, size: int) -> Iterator[Path]:
    """A tmpfs that lasts as long as the process in whose namespace it is mounted."""
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout or not holder.stdout.readline():
            raise PermissionError("cannot mount a tmpfs")
        yield Path(f"/proc/{holder.pid}/root{folder}")


def full_disks(site: Site, place: str, count: int) -> Counts:
    """`place` is on a disk with room for anything from nothing to four libraries."""
    usual = site.places[place]
    whole = (site.old / "model.so").stat().st_size
    outcomes = []
    with small_disk(site.old, 6 * whole) as disk:
        site.places[place] = disk / place
        for i in range(count):
            (disk / "ballast").unlink(missing_ok=True)
            site.reset()
            (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 4 * whole * i // (count - 1)))
            outcomes.append(site.judge(site.start()))
    site.places[place] = usual
    return total(outcomes)


def damaged_entries(folder: Path, count: int) -> Counts:
    """An entry is cut short or has a bit flipped, `count` times each, or something else is in its place."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    model, case = save_model(folder / "model.onnx"), sample(2)
    with cache_at(folder / "cache"):
        pl.compile(save_model(folder / "other.onnx", 1))
        [other] = folder.glob("cache/libraries/*")
        pl.compile(model)
        [entry] = set(folder.glob("cache/libraries/*")) - {other}
        sound, others = entry.read_bytes(), other.read_bytes()

        def flipped(bit: int) -> bytes:
            contents = bytearray(sound)
            contents[bit // 8] ^= 1 << bit % 8
            return bytes(contents)

        def replace_by(damage: bytes | Callable[[Path], object]) -> Counter[str]:
            entry.unlink()
            if isinstance(damage, bytes):
                entry.write_bytes(damage)
            else:
                damage(entry)
            wrong = is_wrong(pl.compile(model), case)
            is_mended = entry.is_file() and entry.read_bytes() == sound and other.read_bytes() == others
            return Counter({"wrong": wrong, "not mended": not is_mended})

        damages: list[bytes | Callable[[Path], object]] = [b"", others, Path.mkdir, os.mkfifo]
        damages.append(lambda path: path.symlink_to(other))
        damages += [sound[:length] for length in rng.integers(len(sound), size=count)]
        damages += map(flipped, rng.integers(8 * len(sound), size=count).tolist())
        return total(list(map(replace_by, damages)))
