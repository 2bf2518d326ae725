"""Describes one ONNX node with its operands, and makes a seeded model of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from bench.abi import Feeds

MICROSOFT = "com.microsoft"


class Free(int):
    """A size that the model with free sizes leaves open. Equal ones share a name."""


@dataclass(frozen=True)
class Operand:
    """A tensor that is drawn only when its case runs. `draw` gives its values before they are cast to `dtype`."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    draw: Callable[[np.random.Generator, tuple[int, ...]], Any]
    is_weight: bool = False

    def values(self, rng: np.random.Generator) -> NDArray[Any]:
        return np.asarray(self.draw(rng, self.shape)).astype(self.dtype).reshape(self.shape)


def normal(*shape: int, dtype: DTypeLike = np.float32, scale: float = 1) -> Operand:
    return Operand(shape, dtype, lambda rng, size: rng.standard_normal(size, np.float32) * scale)


def uniform(low: float, high: float, *shape: int) -> Operand:
    return Operand(shape, np.float32, lambda rng, size: rng.uniform(low, high, size))


def integers(low: int, high: int, *shape: int, dtype: DTypeLike = np.int64) -> Operand:
    return Operand(shape, dtype, lambda rng, size: rng.integers(low, high, size))


def flags(share: float, *shape: int) -> Operand:
    return Operand(shape, np.bool_, lambda rng, size: rng.random(size) < share)


def distinct(high: int, *shape: int) -> Operand:
    """Indices that do not repeat, so that the order of a scatter's updates cannot matter."""
    return Operand(shape, np.int64, lambda rng, size: rng.permutation(high)[: np.prod(size)])


def given(values: NDArray[Any], *shape: int) -> Operand:
    return Operand(shape or values.shape, values.dtype, lambda *_: values)


def stored(operand: Operand) -> Operand:
    return replace(operand, is_weight=True)


def weights(*shape: int) -> Operand:
    return stored(normal(*shape, scale=0.05))


@dataclass(frozen=True)
class Case:
    """An input is an `Operand`, a constant, or None if it is left out. `then` takes the node's result, if the
    operator alone gives no tensor."""

    operator: str
    label: str
    inputs: Sequence[Any]
    attributes: dict[str, Any]
    results: int = 1
    opset: int = 21
    tolerance: float = 1e-4  # Of the largest float.
    steps: int = 0  # By which integers may differ, where they are rounded floats.
    is_random: bool = False
    captured: int = 0  # How many of the last inputs only a subgraph reads.
    then: onnx.NodeProto | None = None

    def but(self, **changes: Any) -> "Case":
        return replace(self, **changes)

    @property
    def names(self) -> set[str]:
        """The operator's name, with its domain and without."""
        return {self.operator, self.operator.rpartition(".")[2]}

    @property
    def has_free_sizes(self) -> bool:
        return any(isinstance(size, Free) for x in self.inputs if isinstance(x, Operand) for size in x.shape)

    def model(self) -> tuple[onnx.ModelProto, Feeds]:
        """The model with fixed sizes, and its inputs."""
        rng = np.random.default_rng(0)
        domain, _, name = self.operator.rpartition(".")
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        outputs = [f"y{i}" for i in range(self.results)]
        operands = names[: len(names) - self.captured]
        nodes = [helper.make_node(name, operands, outputs, None, None, domain, **self.attributes)]
        if self.then:
            nodes.append(self.then)
        graph = helper.make_graph(nodes, "case", [], [helper.make_empty_tensor_value_info(y) for y in nodes[-1].output])
        feeds = {}
        for key, x in zip(names, self.inputs, strict=True):
            if isinstance(x, Operand) and not x.is_weight:
                feeds[key] = x.values(rng)
                element = helper.np_dtype_to_tensor_dtype(feeds[key].dtype)
                graph.input.append(helper.make_tensor_value_info(key, element, [int(size) for size in x.shape]))
            elif key:
                values = x.values(rng) if isinstance(x, Operand) else np.asarray(x)
                graph.initializer.append(numpy_helper.from_array(values, key))
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds

    def free_sizes_of(self, model: onnx.ModelProto) -> None:
        """Turns the case's model into the one with free sizes."""
        for value in model.graph.input:
            for size, dim in zip(self.inputs[int(value.name[1:])].shape, value.type.tensor_type.shape.dim, strict=True):
                if isinstance(size, Free):
                    dim.dim_param = f"n{size}"


def case(operator: str, label: str, *inputs: Any, **attributes: Any) -> Case:
    return Case(operator, label, inputs, attributes)
