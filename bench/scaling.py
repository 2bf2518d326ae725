"""Times the compiler on graphs that grow tenfold."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.race import compile_model, print_table

WIDTH = 32


def add(graph: onnx.GraphProto, op_type: str, *operands: str | np.ndarray) -> str:
    names = [operand if isinstance(operand, str) else f"w{len(graph.node)}_{i}" for i, operand in enumerate(operands)]
    for name, operand in zip(names, operands, strict=True):
        if not isinstance(operand, str):
            graph.initializer.append(numpy_helper.from_array(operand, name))
    graph.node.append(helper.make_node(op_type, names, [f"y{len(graph.node)}"]))
    return str(graph.node[-1].output[0])


def residual(graph: onnx.GraphProto, x: str) -> str:
    weights = np.full((WIDTH, WIDTH), len(graph.node), np.float32)
    normed = add(graph, "LayerNormalization", x, weights[0])
    return add(graph, "Add", x, add(graph, "Relu", add(graph, "MatMul", normed, weights)))


def shape_arithmetic(graph: onnx.GraphProto, x: str) -> str:
    shape = add(graph, "Mul", add(graph, "Shape", x), np.ones(2, np.int64))
    return add(graph, "Tanh", add(graph, "Reshape", x, shape))


def lookups(graph: onnx.GraphProto, x: str) -> str:
    """Each index is checked during the run."""
    table = np.full((WIDTH, WIDTH), len(graph.node), np.float32)
    best = add(graph, "ArgMax", add(graph, "Transpose", x))
    return add(graph, "Gather", table, add(graph, "Squeeze", best, np.zeros(1, np.int64)))


def seconds_for(layer: Callable[[onnx.GraphProto, str], str], nodes: int, scratch: Path) -> float:
    graph = helper.make_graph(
        [], "deep", [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", WIDTH])], []
    )
    last = "x"
    while len(graph.node) < nodes:
        last = layer(graph, last)
    graph.output.append(helper.make_empty_tensor_value_info(last))
    onnx.save(helper.make_model(graph), scratch / "deep.onnx")
    return compile_model(scratch / "deep.onnx", scratch / "deep.so").seconds


if __name__ == "__main__":
    counts = [int(count) for count in sys.argv[1:]] or [200, 2000, 20000]
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            "Seconds to compile, by the number of nodes.",
            ["layers", *map(str, counts)],
            (
                [layer.__name__, *(f"{seconds_for(layer, count, Path(folder)):.2f}" for count in counts)]
                for layer in (residual, shape_arithmetic, lookups)
            ),
        )
