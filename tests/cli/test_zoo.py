"""The built-in ResNet, against the same network written out in ONNX."""

import platform
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.nets import Net, assert_close, load_npz, run_onnxruntime, run_planish


@dataclass
class Reference:
    weights: dict
    feeds: dict
    logits: np.ndarray


@pytest.fixture(scope="module")
def resnet18():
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


def test_given_weights(planish, resnet18):
    save_file(resnet18.weights, planish.folder / "weights.safetensors")
    (logits,) = run_planish(planish, "zoo:resnet18", resnet18.feeds, "--weights", "weights.safetensors").values()
    assert_close({"logits": logits}, {"logits": resnet18.logits})


def test_seeded_weights_respond_to_the_input_and_fit_the_size_budget(planish, resnet18):
    report = planish.json("compile", "zoo:resnet18", "-o", "small.so", "--optimize", "size")
    assert report["library_bytes"] <= sum(tensor.nbytes for tensor in resnet18.weights.values()) + 1e6
    image = resnet18.feeds["data"]
    (first,), (second,) = (run_planish(planish, "small.so", {"data": data}).values() for data in (image, -image))
    assert np.abs(first - second).max() > 3e-3 * np.abs(first).max() > 0


@pytest.mark.parametrize(
    "replacement", [{}, {"layer1.0.conv2.weight": np.ones((64, 32, 3, 3), np.float32)}], ids=["missing", "misshapen"]
)
def test_a_missing_or_misshapen_weight_is_named(planish, resnet18, replacement):
    weights = {name: tensor for name, tensor in resnet18.weights.items() if name != "layer1.0.conv2.weight"}
    save_file(weights | replacement, planish.folder / "weights.safetensors")
    message = planish.error("compile", "zoo:resnet18", "--weights", "weights.safetensors", "-o", "out.so")
    assert "layer1.0.conv2.weight" in message
    assert not (planish.folder / "out.so").exists()


def test_one_library_runs_here_and_as_a_haswell_and_refuses_an_older_cpu(planish, tmp_path):
    planish("compile", "zoo:resnet18", "--shape=data=1x3x64x512", "--target=x86-64-v3,x86-64-v4", "-o", "model.so")
    if platform.machine() != "x86_64":
        assert "x86" in planish.error("bench", "model.so")
        return
    # Large enough to be mapped by itself, so that the rows of its padding lie on no page.
    expected = run_planish(planish, "model.so", {"data": np.random.default_rng(0).random((1, 3, 64, 512), "f4")})

    def emulate(cpu):
        arguments = ["run", "model.so", "--inputs", "inputs.npz", "-o", "emulated.npz"]
        command = ["qemu-x86_64", "-cpu", cpu, planish.binary, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert emulate("Haswell").returncode == 0
    assert_close(load_npz(tmp_path / "emulated.npz"), expected)
    assert "this CPU lacks avx2 fma" in emulate("IvyBridge").stderr
