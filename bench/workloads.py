"""The files that a race runs, their inputs, and their quantised forms for the peers."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench import models, pretrained, seeded
from bench.abi import Feeds
from bench.contenders import ENGINES
from bench.models import CACHE, INPUT_NAME

CALIBRATION_SAMPLES = 8
FIRST_OPSET_WITH_CHANNELS = 13


def is_classifier(name: str) -> bool:
    return name not in pretrained.MODELS and name not in seeded.MODELS


def source_and_feeds(name: str, batch: int = 1) -> tuple[Path, Feeds]:
    if is_classifier(name):
        return models.onnx_model(name, models.Variant(batch=batch)), {INPUT_NAME: models.images(batch, seed=3).numpy()}
    if name == "minilm":
        return pretrained.MODELS[name].path(), pretrained.sentence_feeds(batch, 128)
    if batch != 1:
        raise ValueError(f"{name} is raced only at batch 1")
    if model := pretrained.MODELS.get(name):
        return model.path(), model.feeds(*model.sizes[0])
    return seeded.onnx_model(name), seeded.MODELS[name].feeds()


def samples(name: str, batch: int) -> list[Feeds]:
    """Like the inputs that are timed, but others: floats get noise, and integers change places."""
    seeds = range(10, 10 + CALIBRATION_SAMPLES)
    if is_classifier(name):
        return [{INPUT_NAME: models.images(batch, seed).numpy()} for seed in seeds]
    _, feeds = source_and_feeds(name, batch)

    def varied(array: Any, generator: np.random.Generator) -> Any:
        if array.ndim < 2:
            return array
        if array.dtype.kind == "f":
            return array + generator.standard_normal(array.shape, np.float32) * array.std() / 4
        return generator.permuted(array, axis=-1)

    return [{key: varied(array, np.random.default_rng(seed)) for key, array in feeds.items()} for seed in seeds]


def write_samples(source: Path, data: list[Feeds], path: Path) -> None:
    stacked: dict[str, Any] = {key: np.stack([sample[key] for sample in data]) for key in data[0]}
    np.savez(path, **stacked)


def quantize_statically(source: Path, data: list[Feeds], path: Path) -> None:
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    if model.opset_import[0].version < FIRST_OPSET_WITH_CHANNELS:
        model = onnx.version_converter.convert_version(model, FIRST_OPSET_WITH_CHANNELS)

    class Reader:
        remaining = iter(data)

        def get_next(self) -> Feeds | None:
            return next(self.remaining, None)

    # A transformer's softmax and norms do not survive quantising.
    operators = None if INPUT_NAME in data[0] else ["MatMul"]
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        model, path, Reader(), per_channel=True, activation_type=unsigned, op_types_to_quantize=operators
    )


def quantize_dynamically(source: Path, data: list[Feeds], path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, path, per_channel=True)


def quantize_with_nncf(source: Path, data: list[Feeds], path: Path) -> None:
    ov = ENGINES["openvino"].import_package()
    import nncf

    nncf.set_log_level(logging.ERROR)

    kind = None if INPUT_NAME in data[0] else nncf.ModelType.TRANSFORMER
    model = nncf.quantize(ov.Core().read_model(source), nncf.Dataset(data), subset_size=len(data), model_type=kind)
    ov.save_model(model, path, compress_to_fp16=False)


# Each engine gets int8 from its makers' own tool.
QUANTIZERS: dict[str, tuple[str, Callable[[Path, list[Feeds], Path], None]]] = {
    "planish": ("samples.npz", write_samples),
    "onnxruntime": ("qdq.onnx", quantize_statically),
    "onnxruntime-dynamic": ("dynamic.onnx", quantize_dynamically),
    "openvino": ("nncf.xml", quantize_with_nncf),
    "openvino-bf16": ("nncf.xml", quantize_with_nncf),
}


def int8_file(engine: str, name: str, batch: int) -> Path:
    """For Planish, the samples to calibrate on."""
    suffix, quantize = QUANTIZERS[engine]
    path = CACHE / f"{name}.{batch}.{suffix}"
    if not path.exists():
        ENGINES[engine].import_package()
        logging.disable(logging.WARNING)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            quantize(source_and_feeds(name, batch)[0], samples(name, batch), Path(scratch) / path.name)
            for made in sorted(Path(scratch).iterdir(), key=lambda file: file.name == path.name):
                made.replace(CACHE / made.name)
    return path
