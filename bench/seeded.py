"""Networks beyond classifiers that have seeded weights: a segmenter, a detector and a recurrent one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.abi import Feeds
from bench.models import CACHE, INPUT_NAME, export, seeded_network


@dataclass(frozen=True)
class Seeded:
    network: Callable[[], Any]
    forward: Callable[[Any, Any], Any]
    shape: tuple[int, ...]

    def feeds(self) -> Feeds:
        return {INPUT_NAME: np.random.default_rng(0).standard_normal(self.shape, dtype=np.float32)}


def detect(network: Any, image: Any) -> Any:
    """Up to the scores and boxes of all anchors. Seeded weights would leave the choice among them to rounding."""
    heads = network.head(list(network.backbone(image).values()))
    return heads["cls_logits"], heads["bbox_regression"]


def segment(network: Any, image: Any) -> Any:
    return network(image)["out"]


def lstm() -> Any:
    import torch

    torch.manual_seed(0)
    return torch.nn.LSTM(128, 128, num_layers=2).eval().requires_grad_(False)


MODELS = {
    "deeplabv3": Seeded(
        lambda: seeded_network("deeplabv3_resnet50", segment, weights_backbone=None), segment, (1, 3, 224, 224)
    ),
    "ssdlite": Seeded(
        lambda: seeded_network("ssdlite320_mobilenet_v3_large", detect, weights_backbone=None), detect, (1, 3, 320, 320)
    ),
    "lstm": Seeded(lstm, lambda network, steps: network(steps)[0], (100, 1, 128)),
}


def onnx_model(name: str) -> Path:
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        import torch

        model = MODELS[name]
        network = model.network()
        wrapper = torch.nn.Module()
        wrapper.network = network
        wrapper.forward = lambda data: model.forward(network, data)
        example = torch.from_numpy(model.feeds()[INPUT_NAME])
        export(wrapper.eval(), (example,), path, input_names=[INPUT_NAME], dynamo=False)
    return path
