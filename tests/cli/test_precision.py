"""bf16 and int8, against ONNX Runtime in f32; and quantised files, against its own integer arithmetic."""

import json
import platform

import numpy as np
import pytest
from onnxruntime import quantization
from PIL import Image

import planish as package
from support.nets import Net, f32, load_npz, run_onnxruntime, run_planish

WITH_BF16 = {"x86_64": "x86-64-v4-bf16", "aarch64": "aarch64-bf16"}
LEAST_COSINE = {"bf16": 0.9999, "int8": 0.999}


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def network(path, seed=0):
    """A stem, a residual block, a mobile block with signed inputs, and attention, on x f32[1,3,20,20]."""
    net = Net(seed=seed)
    padded = {"pads": [1] * 4}
    x = net.op("Relu", net.conv(net.input(1, 3, 20, 20, name="x"), 3, 24, (3, 3), strides=[2, 2], **padded))
    inner = net.op("Relu", net.batch_norm(net.conv(x, 24, 16, (1, 1)), 16))
    x = net.op("Add", x, net.conv(inner, 16, 24, (3, 3), group=2, **padded))
    wide = net.op("Clip", net.conv(x, 24, 40, (3, 3), dilations=[2, 1], pads=[2, 1, 2, 1], group=2), f32(0), f32(6))
    x = net.op("Add", x, net.conv(net.conv(wide, 40, 40, (3, 3), group=40, **padded), 40, 24, (1, 1)))
    rows = net.op("Transpose", net.op("Reshape", x, [1, 24, 100]), perm=[0, 2, 1])
    heads = net.op("Reshape", net.op("MatMul", rows, net.random(24, 32, scale=0.1)), [1, 100, 4, 8])
    queries = net.op("Transpose", heads, perm=[0, 2, 1, 3])
    weights = net.op("Softmax", net.op("MatMul", queries, net.op("Transpose", heads, perm=[0, 2, 3, 1])))
    mixed = net.op("Reshape", net.op("Transpose", net.op("MatMul", weights, queries), perm=[0, 2, 1, 3]), [1, 100, 32])
    return net.save(path, net.op("MatMul", net.op("Gelu", mixed), net.random(32, 10), outputs=["y"]))


def pictures(count, seed):
    return np.random.default_rng(seed).uniform(-1, 2, (count, 3, 20, 20)).astype("f4")


@pytest.fixture
def model(tmp_path):
    np.savez(tmp_path / "samples.npz", x=pictures(16, seed=1))
    return network(tmp_path / "model.onnx")


@pytest.mark.parametrize("target", ["native", "baseline"])
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_low_precision_models_stay_close_and_say_how_close(planish, model, precision, target):
    if target == "baseline":
        target = "aarch64" if package.is_available("aarch64") else "x86-64-v2"
    options = ["--precision", precision, "--calibrate", "samples.npz", "--target", target]
    report = planish.json("compile", model, "-o", "model.so", *options)["error"]
    narrows_attention = (precision, target) == ("bf16", "native") and package.is_available(
        WITH_BF16[platform.machine()]
    )
    assert (report["samples"], report["narrow_products"]) == (16, 7 + narrows_attention)

    def measured(x):
        expected = run_onnxruntime(model, {"x": x})["y"]
        return cosine(package.load_module(planish.folder / "model.so").run({"x": x})["y"], expected)

    assert report["outputs"][0]["cosine"] == pytest.approx(min(map(measured, pictures(16, seed=1)[:, None])), abs=5e-5)
    assert LEAST_COSINE[precision] < measured(pictures(1, seed=2)) < 1 - 1e-7
    planish("verify", model, *options)


def test_the_error_is_printed(planish, model):
    text = planish("compile", model, "-o", "model.so", "--precision", "bf16").stdout
    assert "on generated inputs" in text
    assert "y: cosine 0.9999" in text


def test_samples_come_in_many_forms(planish, model, tmp_path):
    def count(path):
        options = ["--precision", "int8", "--calibrate", path]
        return planish.json("compile", model, "-o", "model.so", *options)["error"]["samples"]

    np.save(tmp_path / "stacked.npy", pictures(3, seed=1)[:, None].astype("f8"))
    assert count("stacked.npy") == 3
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/.DS_Store").write_text("not a sample")
    np.savez(tmp_path / "folder/two.npz", x=pictures(2, seed=1))
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), "u1")).save(tmp_path / "folder/one.png")
    assert count("folder") == 3


def test_bad_samples_are_named(planish, model, tmp_path):
    def refusal(*options, status=1):
        return planish.error("compile", model, "-o", "model.so", *options, status=status)

    assert "expected 0 to 1" in refusal("--precision", "int8", "--min-cosine", "99", status=2)
    assert "is for --precision int8" in refusal("--precision", "bf16", "--min-cosine", "0.9", status=2)
    assert "for CPUs" in refusal("--precision", "int8", "--target", "opencl", status=2)
    (tmp_path / "empty").mkdir()
    np.savez(tmp_path / "named.npz", image=pictures(1, seed=1))
    np.savez(tmp_path / "small.npz", x=np.zeros((1, 3, 8, 8), "f4"))
    np.savez(tmp_path / "nan.npz", x=pictures(1, seed=1) * np.nan)
    expected = {"empty": "is empty", "named.npz": "'x' is missing", "small.npz": "[1,3,20,20]", "nan.npz": "NaN"}
    for path, words in expected.items():
        assert words in refusal("--precision", "int8", "--calibrate", path)
    assert not (tmp_path / "model.so").exists()


def test_other_weights_are_calibrated_and_packed_for_the_same_code(planish, model, tmp_path):
    options = ["--calibrate", "samples.npz"]
    planish("compile", model, "-o", "model.so", "--precision", "int8", *options)
    retrained = network(tmp_path / "retrained.onnx", seed=5)
    assert "calibrate" in planish.error("pack", retrained, "--for", "model.so", "-o", "new.params")
    planish("pack", retrained, "--for", "model.so", "-o", "new.params", *options)
    feeds = {"x": pictures(1, seed=2)}
    actual = run_planish(planish, "model.so", feeds, "--params", "new.params")["y"]
    assert cosine(actual, run_onnxruntime(retrained, feeds)["y"]) > LEAST_COSINE["int8"]


def test_one_sample_of_one_row_still_gives_a_range(tmp_path):
    net = Net()
    path = net.save(tmp_path / "model.onnx", net.op("MatMul", net.input(1, 256, name="x"), net.random(256, 40)))
    model = package.compile(path, precision="int8", calibrate=net.feeds)
    other = {"x": net.random(1, 256, scale=0.3)}
    assert cosine(model(other["x"]), *run_onnxruntime(path, other).values()) > LEAST_COSINE["int8"]


def test_a_function_is_calibrated_and_packed(tmp_path):
    rng = np.random.default_rng(0)
    x, first, second = (rng.standard_normal((32, 32), "f4") for _ in range(3))

    def layer(weights):
        return lambda x: x @ package.array(weights)

    package.compile(layer(first), x, precision="int8", calibrate={"x": x}).export(tmp_path / "layer.so")
    package.pack(layer(second), tmp_path / "layer.so", tmp_path / "second.params", inputs=x, calibrate={"x": x})
    module = package.load_module(tmp_path / "layer.so", params=tmp_path / "second.params")
    assert cosine(module(x), x @ second) > LEAST_COSINE["int8"]


def test_python_takes_arrays_or_a_path(model, tmp_path):
    x = pictures(1, seed=2)
    samples = load_npz(tmp_path / "samples.npz")
    forms = [samples, ({"x": each[None]} for each in samples["x"]), tmp_path / "samples.npz"]
    compiled = [package.compile(model, precision="int8", calibrate=form) for form in forms]
    assert all((each(x) == compiled[0](x)).all() for each in compiled)
    (error,) = compiled[0].measure_error()
    assert error.name == "y"
    assert LEAST_COSINE["int8"] < error.cosine < 1
    other = package.compile(model, precision="int8", calibrate={"x": samples["x"] * 9})
    assert (other(x) != compiled[0](x)).any()
    with pytest.raises(TypeError, match="dicts of arrays"):
        package.compile(model, precision="int8", calibrate=[x])


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("codes", ["QUInt8", "QInt8"])
def test_quantised_files_use_the_integer_kernels(planish, tmp_path, form, codes):
    net = Net(opset=19)
    x = net.conv(net.input(1, 3, 20, 20, name="x"), 3, 16, (3, 3), pads=[1] * 4)
    x = net.conv(net.op("Relu", x), 16, 24, (3, 3), pads=[1] * 4, strides=[2, 2])
    source = net.save(tmp_path / "model.onnx", net.conv(x, 24, 8, (3, 3), pads=[1] * 4, group=2, outputs=["y"]))

    class Reader:
        remaining = iter(pictures(4, seed=1))

        def get_next(self):
            return next(({"x": x[None]} for x in self.remaining), None)

    path = tmp_path / "quantised.onnx"
    # With 7 bits, ONNX Runtime's own sums are exact on every CPU.
    options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType[codes]}
    quantization.quantize_static(source, path, Reader(), quantization.QuantFormat[form], **options)
    planish("compile", path, "-o", "model.so", "--graph", "model.json", "--target", "x86-64-v4-vnni")
    steps = json.loads((tmp_path / "model.json").read_text())["steps"]
    assert ["of int8" in step["algorithm"] for step in steps if step["flops"]] == [True] * 3

    feeds = {"x": pictures(1, seed=2)}
    expected = run_onnxruntime(path, feeds)["y"]
    step = np.diff(np.unique(expected)).min()
    differences = np.abs(run_planish(planish, path, feeds)["y"] - expected) / step
    # A sum that lies on a tie may round the other way.
    assert differences.max() < 1.01
    assert (differences > 0.01).mean() < 0.02
