"""Races llama.cpp on one thread, on a small model whose matrices all have one type. Exits with 1 if logits differ."""

import argparse
import ctypes
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import race
from bench.abi import Array
from bench.language_engines import Engine, LlamaCpp, Planish
from bench.language_models import quiet_llama_cpp
from bench.language_race import LEAST_CORRELATION
from bench.language_seeded import Sizes, write_seeded
from bench.language_turns import Tokens

# ggml's numbers. The first three are there for comparison.
TYPES = {"q8_0": 8, "q4_0": 2, "iq4_nl": 20, "mxfp4": 39, "nvfp4": 40, "f8_e4m3": 43, "q1_0": 41, "q2_0": 42}
TYPES |= {"tq1_0": 34, "tq2_0": 35, "iq1_s": 19, "iq1_m": 29, "iq2_xxs": 16, "iq2_xs": 17, "iq2_s": 22}
TYPES |= {"iq3_xxs": 18, "iq3_s": 21}
LONGEST_BLOCK = 256


@cache
def ggml() -> Any:
    library = ctypes.CDLL(str(Path(quiet_llama_cpp().__file__).parent / "lib" / "libggml-base.so"))
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    library.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
    library.ggml_row_size.argtypes = [ctypes.c_int, count]
    library.ggml_row_size.restype = ctypes.c_size_t
    return library


def quantized(matrix: Array, dtype: str) -> Array:
    """The bytes of each row as ggml quantises it, with every column of equal importance."""
    values, (rows, depth) = np.ascontiguousarray(matrix, np.float32), matrix.shape
    blocks = np.empty((rows, ggml().ggml_row_size(TYPES[dtype], depth)), np.uint8)
    importance = np.ones(depth, np.float32)
    ggml().ggml_quantize_chunk(
        TYPES[dtype], values.ctypes.data, blocks.ctypes.data, 0, rows, depth, importance.ctypes.data
    )
    return blocks


@cache
def pool_of_blocks(dtype: str) -> Array:
    return quantized(np.random.default_rng(0).standard_normal((512, LONGEST_BLOCK), np.float32) * 0.02, dtype)


def drawn(generator: np.random.Generator, matrix: Array, dtype: str) -> Array:
    """As many blocks as `matrix` needs, from a small pool, since searching a grid for each would take minutes."""
    return generator.choice(pool_of_blocks(dtype), matrix.size // LONGEST_BLOCK)


def write_in_type(source: Path, target: Path, dtype: str, encode: Callable[[Array, str], Array] = quantized) -> None:
    """Copies a GGUF file of floats, with `encode` applied to each matrix of its layers."""
    import gguf

    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types[:2])
    contents = []
    for tensor in reader.tensors:
        is_encoded = tensor.name.startswith("blk.") and tensor.data.ndim == 2
        contents.append(encode(tensor.data, dtype) if is_encoded else tensor.data)
        # The package does not know every type, so it is given no bytes to derive a shape from.
        number: Any = TYPES[dtype] if is_encoded else tensor.tensor_type
        writer.add_tensor_info(tensor.name, tensor.data.shape, np.dtype(np.float32), contents[-1].nbytes, number)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for content in contents:
        writer.write_tensor_data(content)
    writer.close()


def least_seconds(engines: list[Engine], tokens: Tokens, rounds: int) -> list[float]:
    """Of this thread's CPU time, which other processes disturb less than they do the clock's."""

    def seconds(engine: Engine) -> float:
        began = time.thread_time()
        engine.feed(tokens, 0)
        return time.thread_time() - began

    return list(np.min([[seconds(engine) for engine in engines] for _ in range(rounds)], axis=0))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--types", nargs="+", choices=list(TYPES), default=list(TYPES), metavar="TYPE", help="of the matrices")
    add("--layers", type=int, default=8, help="each has 44 million weights; few fit the cache")
    add("--prompt", type=int, default=64, help="its length in tokens")
    add("--rounds", type=int, default=3, help="prompts that each engine reads; it decodes eight times as many tokens")
    add("--target", default="native", help="for Planish")
    arguments = parser.parse_args()
    if min(arguments.layers, arguments.prompt, arguments.rounds) < 1:
        parser.error("--layers, --prompt and --rounds must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    sizes = Sizes(2048, 5632, arguments.layers, 32, 4, vocabulary=264)
    prompt = np.random.default_rng(0).integers(0, sizes.vocabulary, arguments.prompt)
    correlations: list[float] = []

    def table_rows(folder: Path) -> Iterator[list[str]]:
        write_seeded(folder / "f16.gguf", sizes)
        for dtype in arguments.types:
            file, library = folder / f"{dtype}.gguf", folder / f"{dtype}.so"
            write_in_type(folder / "f16.gguf", file, dtype, partial(drawn, np.random.default_rng(0)))
            size = race.compile_model(file, library, f"--target={arguments.target}").library_bytes / file.stat().st_size
            ours, theirs = Planish(library, 1), LlamaCpp(file, 1, max(arguments.prompt, 256), flash_attention=True)
            expected = theirs.read(prompt[:4])
            correlations.append(np.corrcoef(ours.read(prompt[:4]), expected)[0, 1])
            cells = [dtype]
            for tokens, rounds in (prompt[:1], 8 * arguments.rounds), (prompt, arguments.rounds):
                rates = [len(tokens) / each for each in least_seconds([ours, theirs], tokens, rounds)]
                cells += [f"{rates[0]:.1f}", f"{rates[1]:.1f}", f"{rates[0] / rates[1]:.2f}"]
            ours.close()
            file.unlink()
            library.unlink()
            yield [*cells, f"{correlations[-1]:.4f}", f"{size:.3f}"]

    with tempfile.TemporaryDirectory() as folder:
        race.print_table(
            "Tokens a second. The size is the library's over the file's.",
            ["type", "decoding", "llama.cpp", "ratio", "prefill", "llama.cpp", "ratio", "correlation", "size"],
            table_rows(Path(folder)),
            first_width=8,
        )
    return 0 if all(each >= LEAST_CORRELATION for each in correlations) else 1


if __name__ == "__main__":
    sys.exit(main())
