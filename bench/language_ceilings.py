"""The tokens a second that this machine's arithmetic and memory allow a model, measured now."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.language_models import model_facts
from bench.language_worker import pin_to_cores
from bench.race import PLANISH


@dataclass(frozen=True)
class Ceiling:
    tokens_per_second: float
    name: str


def profile(model: Path, threads: int, *options: str) -> Any:
    command = [str(PLANISH), "bench", str(model), f"--threads={threads}", "--profile", "--json", *options]
    return json.loads(subprocess.check_output(command, preexec_fn=pin_to_cores(threads)))


def f32_peak_gflops(threads: int, scratch: Path) -> float:
    """`planish bench` reports this peak only for a network, so it gets a network of one product."""
    import onnx
    from onnx import helper

    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [64, 64]) for name in "xy")
    weights = onnx.numpy_helper.from_array(np.ones((64, 64), np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "product", [x], [y], [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), scratch / "product.onnx")
    return float(profile(scratch / "product.onnx", threads, "--seconds=0.01")["peak_gflops"])


def measure_ceilings(file: Path, library: Path, threads: int) -> dict[str, Ceiling]:
    """By phase. They count the weights' products and bytes, and not attention."""
    facts = model_facts(file)
    machine = profile(library, threads, "--prompt-tokens=0", "--new-tokens=0")
    bandwidth = machine["bandwidth_gb_per_s"]
    peak = machine["int8_peak_gops"] if facts.is_quantised else f32_peak_gflops(threads, library.parent)
    unit = "GOP/s int8" if facts.is_quantised else "GFLOP/s f32"
    return {
        "prefill": Ceiling(peak * 1e9 / facts.operations, f"{peak:.0f} {unit}"),
        "decode": Ceiling(bandwidth * 1e9 / facts.bytes_read, f"{bandwidth:.1f} GB/s"),
    }
