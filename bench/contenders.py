"""Each engine, set up for its lowest latency."""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench import abi, models
from bench.abi import Array, Feeds

Infer = Callable[[], Array]


@dataclass(frozen=True)
class Entry:
    """One engine with one model."""

    engine: str
    model: Path
    threads: int
    cache: Path | None = None  # A folder where the engine may keep its compiled form of the model.
    precision: str = "f32"
    held_to_avx2: bool = False


def load_planish(_: Any, entry: Entry, feeds: Feeds) -> Infer:
    session = abi.Session(entry.model, entry.threads)
    for name, array in feeds.items():
        session.set_input(name, array)
    return session.run


def load_onnxruntime(ort: Any, entry: Entry, feeds: Feeds) -> Infer:
    options = ort.SessionOptions()
    options.intra_op_num_threads = entry.threads
    options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    model = entry.model
    if entry.cache and (entry.cache / model.name).exists():
        model = entry.cache / model.name
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    elif entry.cache:
        options.optimized_model_filepath = str(entry.cache / model.name)
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: np.asarray(session.run(None, feeds)[0])


def load_openvino(ov: Any, entry: Entry, feeds: Feeds) -> Infer:
    if entry.held_to_avx2:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    # Without the precision hint, OpenVINO computes in bf16 wherever the CPU can.
    floats = "bf16" if entry.precision == "bf16" or entry.engine == "openvino-bf16" else "f32"
    config = {"INFERENCE_PRECISION_HINT": floats, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": entry.threads}
    if entry.cache:
        config["CACHE_DIR"] = str(entry.cache)
    request = ov.Core().compile_model(entry.model, "CPU", config).create_infer_request()
    for name, array in feeds.items():
        request.set_tensor(name, ov.Tensor(array))
    return lambda: np.asarray(request.infer(share_outputs=True)[0])


def load_ncnn(ncnn: Any, entry: Entry, feeds: Feeds) -> Infer:
    net = ncnn.Net()
    net.opt.num_threads = entry.threads
    for lossy in ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic"):
        setattr(net.opt, lossy, False)
    net.opt.use_bf16_storage = entry.precision == "bf16"
    if net.load_param(str(entry.model)) or net.load_model(str(entry.model.with_suffix(".bin"))):
        raise RuntimeError(f"ncnn cannot load {entry.model}")
    planes = ncnn.Mat(feeds[models.INPUT_NAME][0]).clone()

    def infer() -> Array:
        extractor = net.create_extractor()
        extractor.input("in0", planes)
        status, output = extractor.extract("out0")
        if status != 0:
            raise RuntimeError(f"ncnn failed with status {status}")
        return np.array(output).reshape(1, -1)

    return infer


@dataclass(frozen=True)
class Engine:
    load: Callable[[Any, Entry, Feeds], Infer]
    package: str | None = None
    has_cache: bool = False

    def import_package(self) -> Any:
        """Apart from `load`, so that Python's imports count against no one."""
        # These packages would report their use over the network.
        os.environ["NNCF_CI"] = "1"
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        return importlib.import_module(self.package) if self.package else None


ENGINES = {
    "planish": Engine(load_planish),
    "pinned": Engine(load_planish),  # The same, compiled for the very sizes that are timed.
    "onnxruntime": Engine(load_onnxruntime, "onnxruntime", has_cache=True),
    "openvino": Engine(load_openvino, "openvino", has_cache=True),
    "ncnn": Engine(load_ncnn, "ncnn"),
    # For int8: with ranges that each run measures, and with the other layers in bf16.
    "onnxruntime-dynamic": Engine(load_onnxruntime, "onnxruntime"),
    "openvino-bf16": Engine(load_openvino, "openvino"),
}
