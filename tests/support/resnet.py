"""ResNet-18, written out in ONNX."""

from dataclasses import dataclass

import numpy as np

from support.nets import Net, run_onnxruntime


@dataclass
class Reference:
    weights: dict
    feeds: dict
    logits: np.ndarray


def reference_resnet18():
    """Seeded weights under torchvision's names, and what ONNX Runtime makes of them."""
    net, weights = Net(), {}

    def conv_and_norm(x, conv, norm, channels, filters, size, stride):
        kernel = net.random(filters, channels, size, size, scale=(channels * size * size) ** -0.5)
        statistics = {
            "weight": 1 + net.random(filters, scale=0.1),
            "bias": net.random(filters, scale=0.1),
            "running_mean": net.random(filters, scale=0.1),
            "running_var": np.exp(net.random(filters, scale=0.3)),
        }
        weights.update({f"{conv}.weight": kernel, f"{norm}.num_batches_tracked": np.array(1)})
        weights.update({f"{norm}.{key}": value for key, value in statistics.items()})
        y = net.op("Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4)
        return net.op("BatchNormalization", y, *statistics.values())

    x = net.op("Relu", conv_and_norm(net.input(1, 3, 224, 224, name="data"), "conv1", "bn1", 3, 64, 7, 2))
    x, channels = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for index, filters in enumerate([64, 64, 128, 128, 256, 256, 512, 512]):
        block, stride = f"layer{index // 2 + 1}.{index % 2}", filters // channels
        y = net.op("Relu", conv_and_norm(x, f"{block}.conv1", f"{block}.bn1", channels, filters, 3, stride))
        y = conv_and_norm(y, f"{block}.conv2", f"{block}.bn2", filters, filters, 3, 1)
        if stride == 2:
            x = conv_and_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", channels, filters, 1, 2)
        x, channels = net.op("Relu", net.op("Add", x, y)), filters
    weights.update({"fc.weight": net.random(1000, 512, scale=0.05), "fc.bias": net.random(1000)})
    pooled = net.op("Flatten", net.op("GlobalAveragePool", x))
    logits = net.op("Gemm", pooled, weights["fc.weight"], weights["fc.bias"], transB=1)
    return Reference(weights, net.feeds, run_onnxruntime(net.model(logits).SerializeToString(), net.feeds)[logits])
