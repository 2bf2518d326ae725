"""The built-in ResNet, against the same network written out in ONNX."""

import json
import platform
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.nets import assert_close, load_npz, run_planish
from support.resnet import reference_resnet18


@pytest.fixture(scope="module")
def resnet18():
    return reference_resnet18()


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


def test_a_tensor_that_has_no_place_is_named(planish, resnet18):
    save_file(resnet18.weights | {"conv1.bias": np.ones(64, np.float32)}, planish.folder / "weights.safetensors")
    assert "conv1.bias" in planish.error("compile", "zoo:resnet18", "--weights", "weights.safetensors", "-o", "out.so")


def test_timms_arguments_are_followed_or_refused_by_name(planish, resnet18):
    weights = {name: tensor for name, tensor in resnet18.weights.items() if not name.startswith("fc.")}
    save_file(weights, planish.folder / "model.safetensors")

    def configure(**arguments):
        config = {"architecture": "resnet18", "num_classes": 0, "pretrained_cfg": {}, "model_args": arguments}
        (planish.folder / "config.json").write_text(json.dumps(config))

    configure(drop_rate=0.5, output_stride=32)
    features = run_planish(planish, ".", resnet18.feeds)["features"]
    logits = features @ resnet18.weights["fc.weight"].T + resnet18.weights["fc.bias"]
    assert_close({"logits": logits}, {"logits": resnet18.logits})
    for name, value in [("output_stride", 16), ("act_layer", "mish"), ("aa_layer", "blur"), ("global_pool", "")]:
        configure(**{name: value})
        assert f"model_args.{name}" in planish.error("compile", ".", "-o", "out.so")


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
