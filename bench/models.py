"""Exports torchvision's classifiers with seeded weights, and caches them under build/models.

python -m bench.models [NAME ...]    exports every variant of the named models, or of all
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CACHE = Path(__file__).resolve().parent.parent / "build/models"
INPUT_NAME = "data"
OUTPUT_NAME = "logits"
IMAGE_SHAPE = (3, 224, 224)

ARCHITECTURES = [
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "densenet121",
    "squeezenet1_1",
    "shufflenet_v2_x1_0",
    "regnet_y_400mf",
    "googlenet",
    "vgg11",
]


@dataclass(frozen=True)
class Variant:
    """PyTorch has two exporters, which spell the same network differently."""

    dynamo: bool = False
    free_batch: bool = False
    batch: int = 1

    @property
    def suffix(self) -> str:
        return ".dynamo" * self.dynamo + ".batch" * self.free_batch + f".{self.batch}" * (self.batch != 1) + ".onnx"


PLAIN = Variant()
VARIANTS = [Variant(dynamo, free_batch) for dynamo in (False, True) for free_batch in (False, True)]


def images(count: int, seed: int) -> Any:
    """Random images with structure at every scale. In white noise, pooling makes all images look alike."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    channels, *size = IMAGE_SHAPE
    octaves = [torch.randn(count, channels, cells, cells, generator=generator) for cells in (1, 4, 16, 56, 224)]
    return sum(torch.nn.functional.interpolate(octave, size, mode="bilinear") for octave in octaves) / 2


def seeded_network(name: str, forward: Callable[[Any, Any], Any] | None = None, **options: Any) -> Any:
    """The architecture with weights that keep activations near one, so that the output depends on the input."""
    import torch
    import torchvision

    torch.manual_seed(0)
    options |= {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    network = torchvision.models.get_model(name, **options).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight)
            if module.bias is not None:
                module.bias.normal_(std=0.1)
        elif isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.0)
            module.bias.normal_(mean=0.3, std=0.3)
            # One pass then leaves the statistics of that batch, as training would.
            module.momentum = 1.0
            module.train()
    batch = images(8, seed=1)
    forward(network, batch) if forward else network(batch)
    return network.eval()


def export(network: Any, example: tuple[Any, ...], path: Path, **options: Any) -> None:
    import torch

    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, warnings.catch_warnings(action="ignore"):
        draft = Path(scratch) / path.name
        with contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(network, example, draft, **options)
        draft.replace(path)


def onnx_model(name: str, variant: Variant = PLAIN) -> Path:
    path = CACHE / (name + variant.suffix)
    if path.exists():
        return path
    import torch

    options: dict[str, Any] = {"input_names": [INPUT_NAME], "output_names": [OUTPUT_NAME], "dynamo": variant.dynamo}
    if variant.dynamo:
        options |= {"external_data": False, "verbose": False}
    if variant.free_batch and variant.dynamo:
        options["dynamic_shapes"] = ({0: torch.export.Dim("batch")},)
    elif variant.free_batch:
        options["dynamic_axes"] = {INPUT_NAME: {0: "batch"}, OUTPUT_NAME: {0: "batch"}}
    # An example with a batch of one would pin it.
    example = images(2 if variant.free_batch else variant.batch, seed=2)
    export(seeded_network(name), (example,), path, **options)
    return path


def ncnn_model(name: str) -> Path:
    """The same weights in ncnn's format, in f32. Returns the .param file; the .bin lies beside it."""
    path = CACHE / f"{name}.ncnn.param"
    if path.exists():
        return path
    source = onnx_model(name)
    converter = Path(sys.executable).with_name("pnnx")
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        # pnnx scatters its results around its input.
        (Path(scratch) / source.name).symlink_to(source)
        subprocess.run([converter, source.name, "fp16=0"], cwd=scratch, check=True, capture_output=True)
        for result in (path.with_suffix(".bin"), path):
            (Path(scratch) / result.name).replace(result)
    return path


def weight_bytes(path: Path) -> int:
    import onnx

    return sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(path).graph.initializer)


if __name__ == "__main__":
    for architecture in sys.argv[1:] or ARCHITECTURES:
        for each in VARIANTS:
            print(onnx_model(architecture, each), flush=True)
