"""Checks a bundle's cases on every GPU, several at a time, and then times some, each alone and beside its peer.

To try a change to a timed case's kernels, copy cuda/CASE/kernels.cu to edited.cu beside it, and edit that.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAM = HERE / "check_bundle"
NETWORK, PRODUCT = "resnet18", "f16_4096x4096x4096"
H100_BYTES_PER_SECOND = 3.35e12
START = time.monotonic()


def say(text):
    sys.stdout.write(f"[{time.monotonic() - START:5.1f} s] {text}\n")


def environment():
    """cuDNN and cuBLAS may be installed only as Python packages."""
    packages = importlib.util.find_spec("nvidia")
    roots = packages.submodule_search_locations if packages else []
    folders = [
        HERE,
        *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
        *(folder for root in roots for folder in sorted(Path(root).glob("*/lib"))),
    ]
    return os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, folders))}


class Job:
    """A process that is ended if it takes longer than the limit to do what is awaited of it."""

    def __init__(self, label, command, limit):
        self.label, self.limit, self.lines = label, limit, []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, env=environment(), text=True, errors="replace", **pipes)

    @contextmanager
    def limited(self):
        def end():
            self.lines.append(f"it took more than {self.limit} s")
            self.process.kill()

        timer = threading.Timer(self.limit, end)
        timer.start()
        yield
        timer.cancel()

    def await_ready(self):
        with self.limited():
            for line in self.process.stdout:
                if line == "ready\n":
                    return
                self.lines.append(line.rstrip())

    def finish(self, prints_details=False):
        """Gives the process its turn. Returns its last line, or None after reporting that it failed."""
        with self.limited():
            self.process.stdin.close()
            for line in self.process.stdout:
                if prints_details and line.startswith("  "):
                    sys.stdout.write(line)
                else:
                    self.lines.append(line.rstrip())
            status = self.process.wait()
        if status == 0:
            return self.lines[-1]
        say(f"{self.label}: FAILED with status {status}: " + "\n".join(self.lines[-12:]))
        return None


def check(device, name, limit):
    script = [sys.executable, HERE / "with_pytorch.py", device]
    job = Job(f"{device} {name}", script if name == "pytorch" else [PROGRAM, HERE, device, name, "check"], limit)
    result = job.finish()
    if result is not None:
        say(f"{job.label}: passed, {result}")
    return result is not None


def describe_decoding(figures, model):
    for kind, context in sorted(figures["contexts"].items(), key=lambda item: item[1]):
        weights = figures["weight_bytes"] / figures[kind]
        both = weights + context * figures["bytes_per_position"] / figures[kind]
        line = f"{1 / figures[kind]:.1f} tokens/s from position {context}: "
        line += f"{weights / 1e9:.1f} GB/s of weights, {both / 1e9:.1f} with the cache"
        if "H100 80GB HBM3" in model:
            line += f"; {weights / H100_BYTES_PER_SECOND:.1%} and {both / H100_BYTES_PER_SECOND:.1%} of 3.35 TB/s"
        yield line
    yield f"{figures['contexts']['long'] / figures['prompt']:.0f} tokens/s of prompt, timed once, as the cache grows"


def describe(name, figures, model, peers):
    if "contexts" in figures:
        yield from describe_decoding(figures, model)
        return
    ours = figures["run"]
    rate = f", {2 * 4096**3 / ours / 1e12:.0f} TFLOP/s" if name == PRODUCT else ""
    yield f"{1e3 * ours:.4f} ms{rate}"
    for way, theirs in peers.items():
        yield f"{way}: {1e3 * theirs:.4f} ms; Planish is {theirs / ours:.2f} times as fast"


def start_timings(device, names, limit):
    """Each process prepares at once, and then waits for its turn."""
    jobs = {name: Job(f"{device} {name}", [PROGRAM, HERE, device, name, "time"], limit) for name in names}
    raced = [name for name in names if name in (NETWORK, PRODUCT)]
    if raced and device.startswith("cuda") and importlib.util.find_spec("torch"):
        jobs["peers"] = Job(f"{device} peers", [sys.executable, HERE / "gpu_peer.py", device, *raced], limit)
    elif raced:
        say(f"{device} is not raced: that needs CUDA and PyTorch")
    return jobs


def finish_timings(jobs, model):
    """Returns the lines of the summary, and the labels of the jobs that failed."""
    figures, failed = {}, []
    for name, job in jobs.items():
        say(f"{job.label}: timing")
        result = job.finish(prints_details=True)
        if result is not None:
            figures[name] = json.loads(result)
        if result is None or "wrong" in figures[name]:
            failed.append(f"{job.label} (timing)")
    peers = figures.pop("peers", {})
    summary = [
        f"{jobs[name].label}: {line}"
        for name in figures
        for line in describe(name, figures[name], model, peers.get(name, {}))
    ]
    return summary, failed


def visit(device, model, arguments):
    """Returns how many jobs it ran, and the labels of those that failed."""
    folders = HERE.glob(f"{device.partition(':')[0]}/*/case.json")
    cases = {path.parent.name: json.loads(path.read_text()) for path in folders}
    names = sorted(set(arguments.cases or cases) & set(cases), key=lambda name: cases[name]["order"])
    checked = [name for name in names if cases[name]["is_checked"] and (arguments.check or not arguments.time)]
    timed = [name for name in names if cases[name]["is_timed"] and (arguments.time or not arguments.check)]
    timings = start_timings(device, timed, arguments.limit)
    with ThreadPoolExecutor(arguments.jobs) as checking, ThreadPoolExecutor(len(timings) + 1) as preparing:
        for job in timings.values():
            preparing.submit(job.await_ready).add_done_callback(lambda _, job=job: say(f"{job.label}: prepared"))
        passed = list(checking.map(lambda name: check(device, name, arguments.limit), checked))
    summary, failed = finish_timings(timings, model)
    for line in summary:
        print(line)
    failed += [f"{device} {name}" for name, passes in zip(checked, passed, strict=True) if not passes]
    return len(checked) + len(timings), failed


def main():
    parser = argparse.ArgumentParser("run.sh", description=__doc__)
    parser.add_argument("cases", nargs="*", help="the default is all")
    parser.add_argument("--check", action="store_true", help="only check")
    parser.add_argument("--time", action="store_true", help="only time")
    parser.add_argument("--limit", type=float, default=90, help="seconds for a check, a preparation or a timing")
    parser.add_argument("--jobs", type=int, default=min(12, os.cpu_count() or 1), help="checks at a time")
    arguments = parser.parse_args()
    known = {path.parent.name for path in HERE.glob("*/*/case.json")}
    if unknown := set(arguments.cases) - known:
        parser.error(f"the bundle lacks {', '.join(sorted(unknown))}; it has {', '.join(sorted(known))}")

    count, failed = 0, []
    for line in subprocess.check_output([PROGRAM], env=environment(), text=True, timeout=arguments.limit).splitlines():
        say(line)
        device, _, model = line.partition(" is ")
        if " " not in device:
            more, failures = visit(device, model, arguments)
            count, failed = count + more, failed + failures
    say(f"{len(failed)} of {count} failed{': ' if failed else ''}{', '.join(failed)}")
    return 0 if count > 0 and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
