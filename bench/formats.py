"""Times Planish's tensor files against the safetensors and gguf packages: python -m bench.formats [PART...]"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
PLANISH = ROOT / "build/bin/planish"
TIMER = ROOT / "build/bin/formats_timer"
ROUNDS = 7

# Step for step what the timer does, since the state of memory changes the cost of the same writes threefold.
PEER_WRITER = """
import os, sys, time
from safetensors.numpy import load_file, save_file
tensors = load_file(sys.argv[1])
os.remove(sys.argv[2])
start = time.perf_counter()
save_file(tensors, sys.argv[2])
print(time.perf_counter() - start)
"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timer(*arguments: str | Path) -> float:
    return float(subprocess.check_output([TIMER, *arguments]).split()[0])


def race(label: str, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    """The two take turns, so that a noisy minute hurts both."""
    mine, peer = (median(times) for times in zip(*((ours(), theirs()) for _ in range(ROUNDS)), strict=True))
    print(f"{label:32} {1e3 * mine:8.1f} ms against {1e3 * peer:8.1f} ms: {peer / mine:5.2f}x", flush=True)


def write_gguf(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def bench_safetensors(folder: Path) -> None:
    random = np.random.default_rng(0)
    tensors = {f"layer{i}": random.random((1000, 2500), np.float32) for i in range(100)}
    source, copy = folder / "1gb.safetensors", folder / "copy.safetensors"
    save_file(tensors, source)
    checksum = sum(int(tensor.view(np.uint64).sum()) for tensor in tensors.values()) % (1 << 64)
    assert int(subprocess.check_output([TIMER, "read", source]).split()[1]) == checksum

    def save() -> float:
        return float(subprocess.check_output([sys.executable, "-c", PEER_WRITER, source, copy]))

    load = partial(seconds, lambda: load_file(source))
    race("read 1 GB and sum it", partial(timer, "read", source), load)
    race("the same without mapping", partial(timer, "read-unmapped", source), load)
    # The kernel takes most of this time, and its speed swings with the state of its page cache.
    race("write 1 GB", partial(timer, "write", source, copy), save)


def bench_dequantize(folder: Path) -> None:
    """Both sides allocate their result. Planish uses every core; run under `taskset` to give it one."""
    random = np.random.default_rng(0)
    for kind in gguf.GGMLQuantizationType:
        if gguf.GGML_QUANT_SIZES[kind][0] == 1 or kind.name in ("Q1_0", "Q8_1", "Q8_K"):
            continue
        # These bytes make ordinary scales wherever they fall: no NaN, and no subnormal to slow either side down.
        blocks = random.integers(0x20, 0x60, gguf.quant_shape_to_byte_shape((4096, 4096), kind), np.uint8)
        writer = gguf.GGUFWriter(folder / "blocks.gguf", "bench")
        writer.add_tensor("x", blocks, raw_dtype=kind)
        write_gguf(writer)
        theirs = partial(seconds, partial(gguf.dequantize, blocks, kind))
        race(f"dequantise 4096x4096 {kind.name}", partial(timer, "dequantize", folder / "blocks.gguf"), theirs)


def peak_memory(command: list[Any]) -> str:
    """Samples the process every millisecond. Resident memory also counts the mapped file's pages."""
    peaks = {"RssAnon:": 0, "VmHWM:": 0}
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for key, *rest in map(str.split, Path(f"/proc/{process.pid}/status").read_text().splitlines()):
                if key in peaks:
                    peaks[key] = max(peaks[key], int(rest[0]) * 1024)
            time.sleep(0.001)
    assert process.returncode == 0, command
    private, resident = (peak / 1e6 for peak in peaks.values())
    return f"{private:.0f} MB private, {resident:.0f} MB resident, {time.perf_counter() - start:.1f} s"


def bench_large(folder: Path) -> None:
    """A 10 GB model: a 1.2 GB embedding, 263 matrices and a vocabulary of 150,000 tokens with their merges."""
    matrix = np.random.default_rng(0).normal(0, 0.02, (4096, 4096)).astype(np.float16)
    writer = gguf.GGUFWriter(folder / "10gb.gguf", "bench")
    writer.add_token_list([f"token{i}" for i in range(150_000)])
    writer.add_token_merges([f"tok en{i}" for i in range(150_000)])
    writer.add_tensor("embedding", np.tile(matrix, (36, 1)))
    for i in range(263):
        writer.add_tensor(f"blk.{i}.weight", matrix)
    write_gguf(writer)

    def inspect(name: str, *flags: str) -> None:
        run = partial(
            subprocess.run, [PLANISH, "inspect", folder / name, *flags], stdout=subprocess.DEVNULL, check=True
        )
        print(
            f"inspect {name} {' '.join(flags)}: {1e3 * median(seconds(run) for _ in range(ROUNDS)):.1f} ms", flush=True
        )

    def convert(source: str, target: str, *flags: str) -> None:
        usage = peak_memory([PLANISH, "convert", folder / source, folder / target, *flags])
        print(f"convert {source} {target} {' '.join(flags)}: {usage}", flush=True)
        (folder / source).unlink()

    for source, target, flags in [
        ("10gb.gguf", "10gb.npz", []),
        ("10gb.npz", "10gb.safetensors", ["--dtype", "bf16"]),
        ("10gb.safetensors", "small.gguf", ["--quantize", "q4_k"]),
    ]:
        inspect(source)
        inspect(source, "--json")
        convert(source, target, *flags)


PARTS = {"safetensors": bench_safetensors, "dequantize": bench_dequantize, "large": bench_large}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; large needs 20 GB of disk")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    subprocess.run(
        ["cmake", "--build", "--preset", "release", "--target", "planish", "formats_timer"], cwd=ROOT, check=True
    )
    for part in parts:
        with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
            PARTS[part](Path(folder))


if __name__ == "__main__":
    main()
