"""Races Planish against ONNX Runtime on files of MatMulNBits layers. Exits with 1 if an output is wrong."""

import argparse
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench import race
from bench.abi import Array

WIDTH = 4096
ENGINES = ["planish", "onnxruntime"]
# Of the largest exact output, by accuracy_level. Level 4 rounds each layer's input to 8 bits.
TOLERANCES = {0: race.TOLERANCE, 4: 0.05}


class Layers:
    """A chain of square layers of seeded 4-bit codes, with f32 scales that keep the activations' size."""

    def __init__(self, count: int, block: int) -> None:
        rng = np.random.default_rng(0)
        shape = (WIDTH, WIDTH // block)
        self.block = block
        self.codes = [rng.integers(0, 256, (*shape, block // 2), np.uint8) for _ in range(count)]
        # Random signs cancel the codes' mean, which would otherwise grow from layer to layer.
        self.scales = [rng.standard_normal(shape, np.float32) / np.float32(4.6 * WIDTH**0.5) for _ in range(count)]

    def save(self, path: Path, level: int) -> None:
        nodes, weights = [], []
        attributes = {"K": WIDTH, "N": WIDTH, "bits": 4, "block_size": self.block, "accuracy_level": level}
        for i, (codes, scales) in enumerate(zip(self.codes, self.scales, strict=True)):
            weights += [numpy_helper.from_array(codes, f"codes{i}"), numpy_helper.from_array(scales, f"scales{i}")]
            operands = [f"x{i}", f"codes{i}", f"scales{i}"]
            nodes.append(
                helper.make_node(
                    "MatMulNBits", operands, [f"x{i + 1}"], None, None, "com.microsoft", None, **attributes
                )
            )
        x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["rows", WIDTH]) for i in (0, len(nodes)))
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(nodes, "layers", [x], [y], weights)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)

    def apply(self, x: Array) -> Array:
        """By the operator's definition, in NumPy."""
        for codes, scales in zip(self.codes, self.scales, strict=True):
            levels = np.stack([codes & 15, codes >> 4], -1).reshape(*scales.shape, -1).astype(np.float32)
            x = x @ ((levels - 8) * scales[..., None]).reshape(WIDTH, WIDTH).T
        return x


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--layers", nargs="+", type=int, default=[1, 8], help="a model for each count; a layer takes about 10 MB")
    add("--blocks", nargs="+", type=int, default=[32, 128], help="values of block_size")
    add("--levels", nargs="+", type=int, choices=list(TOLERANCES), default=[4, 0], help="values of accuracy_level")
    add("--rows", nargs="+", type=int, default=[1, 128], help="of the input")
    add("--threads", nargs="+", type=int, default=[1, 2], help="a race for each count")
    add("--rounds", type=int, default=7, help="turns that each engine gets")
    add("--seconds", type=float, default=0.1, help="the length of a turn")
    arguments = parser.parse_args()
    if min(arguments.rounds, *arguments.threads, *arguments.layers, *arguments.rows) < 1:
        parser.error("--layers, --rows, --rounds and --threads must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own pool has nothing to do in the workers.
    print(race.describe_setup(ENGINES), flush=True)
    x = np.random.default_rng(1).standard_normal((max(arguments.rows), WIDTH), np.float32)
    verdicts: list[bool] = []

    def table_rows(source: Path, library: Path) -> Iterator[list[str]]:
        files = dict(zip(ENGINES, (library, source), strict=True))
        for count, block in itertools.product(arguments.layers, arguments.blocks):
            layers = Layers(count, block)
            y = layers.apply(x)
            for level in arguments.levels:
                layers.save(source, level)
                size = race.compile_model(source, library, "--untuned").library_bytes / source.stat().st_size
                os.sync()  # Writing the files back to disk would disturb the timings.
                for rows, threads in itertools.product(arguments.rows, arguments.threads):
                    name = f"{count} x block {block}, level {level}"
                    model = race.Model(
                        name, race.Conditions(), source, files, {"x0": x[:rows]}, y[:rows], TOLERANCES[level], None
                    )
                    outcome = race.race(model, threads, arguments.rounds, arguments.seconds)
                    verdicts.extend(map(outcome.is_right, ENGINES))
                    cells = race.latency_cells(outcome, ENGINES)
                    yield [name, str(rows), str(threads), *cells, f"{outcome.errors['onnxruntime']:.1e}", f"{size:.3f}"]

    with tempfile.TemporaryDirectory() as folder:
        race.print_table(
            "Median latency in ms. The ratio is ONNX Runtime's over ours. The size is the library's over the file's.",
            ["layers", "rows", "threads", *ENGINES, "ratio", "by round", "our error", "their error", "size"],
            table_rows(Path(folder) / "layers.onnx", Path(folder) / "layers.so"),
        )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
