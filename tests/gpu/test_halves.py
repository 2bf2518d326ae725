"""Models in f16 and bf16, and --precision bf16: what a GPU stores, multiplies and answers."""

import json
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import planish as package
from support import gpus
from support.nets import Net, assert_close, f32, load_npz, run_onnxruntime


def products(net):
    """One of each operator that multiplies. Each reads inputs and weights, and gives an output."""
    x, image = net.input(24, 32), net.input(1, 8, 6, 6)
    filters = net.random(16, 8, 3, 3, scale=0.1)
    return [
        net.op("MatMul", x, net.input(32, 16)),
        net.op("Gemm", x, net.random(16, 32), net.random(16), transB=1, alpha=0.3),
        net.op("Einsum", x, net.random(8, 32), equation="ik,jk->ij"),
        net.op("Conv", image, filters, net.random(16), pads=[1] * 4),
        net.op("ConvTranspose", image, net.random(8, 4, 3, 3), strides=[2, 2]),
        net.microsoft("FusedMatMul", x, net.random(8, 32), transB=1, alpha=0.5),
        net.microsoft("FusedGemm", x, net.random(32, 8), net.random(8), activation="Relu"),
        net.microsoft("FusedConv", image, filters * 2, activation="Relu"),
    ]


def residual_network(net):
    """The pooled image has three readers, and a concat feeds the last convolution."""
    stem = net.op("Relu", net.batch_norm(net.conv(net.input(1, 8, 12, 12), 8, 16, (3, 3)), 16))
    pooled = net.op("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inner = net.op("Relu", net.conv(pooled, 16, 16, (3, 3), pads=[1] * 4, group=16))
    block = net.op("Relu", net.op("Add", net.conv(inner, 16, 16, (1, 1)), pooled))
    both = net.op("Concat", block, net.conv(pooled, 16, 16, (1, 1)), axis=1)
    return [net.conv(both, 32, 8, (5, 5))]


def encoder_layer(net):
    def dense(x):
        return net.op("Add", net.op("MatMul", x, net.random(32, 32, scale=0.2)), net.random(32))

    def heads(x, order):
        return net.op("Transpose", net.op("Reshape", x, [1, 12, 2, 16]), perm=order)

    x = net.op("LayerNormalization", net.input(1, 12, 32), net.random(32), net.random(32, scale=0.1))
    scores = net.op("MatMul", heads(dense(x), [0, 2, 1, 3]), heads(dense(x), [0, 2, 3, 1]))
    weights = net.op("Softmax", net.op("Mul", scores, f32(0.125)))
    mixed = net.op("Transpose", net.op("MatMul", weights, heads(dense(x), [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return [net.op("Add", dense(net.op("Reshape", mixed, [1, 12, 32])), x)]


def save_in(dtype, build, folder):
    """Writes model.onnx in `dtype`. Returns its inputs, and what ONNX Runtime makes of the same numbers in f32."""

    def rounded(array, to):
        return array.astype(dtype).astype(to) if array.dtype == np.float32 else array

    for name, to in [("wide.onnx", np.float32), ("model.onnx", dtype)]:
        net = Net(opset=22)
        model = net.model(*build(net))
        for weight in model.graph.initializer:
            weight.CopyFrom(numpy_helper.from_array(rounded(numpy_helper.to_array(weight), to), weight.name))
        for value in [*model.graph.input, *model.graph.output]:
            value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to))
        onnx.save(model, folder / name)
    expected = run_onnxruntime(folder / "wide.onnx", {name: rounded(x, "f") for name, x in net.feeds.items()})
    return {name: rounded(x, dtype) for name, x in net.feeds.items()}, expected


def widened(outputs):
    return {name: np.asarray(x).astype("f") for name, x in outputs.items()}


def steps_of(planish, *options):
    planish("compile", "model.onnx", "-o", "model.so", "--graph", "model.json", *options)
    return json.loads((planish.folder / "model.json").read_text())["steps"]


def multiplied_types(steps):
    return {step["work"]["operands"] for step in steps if re.search("matmul|conv", step["operators"])}


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "f16"), (ml_dtypes.bfloat16, "bf16")])
def test_each_product_reads_and_writes_halves_and_rounds_once(planish, target, tmp_path, dtype, name):
    feeds, expected = save_in(dtype, products, tmp_path)
    steps = steps_of(planish, "--target", target)
    assert multiplied_types(steps) == {name}
    assert all(step["result"].startswith(name) for step in steps)
    assert len([step for step in steps if step["operators"] != "copy"]) == len(expected)
    half_an_ulp = float(ml_dtypes.finfo(dtype).eps) / 2
    for output, actual in widened(package.load_module(tmp_path / "model.so").run(feeds)).items():
        np.testing.assert_allclose(actual, expected[output], rtol=half_an_ulp, atol=1e-5, err_msg=output)


@pytest.mark.parametrize(("build", "in_f32"), [(residual_network, 0), (encoder_layer, 1)])
def test_a_network_in_f16_stores_f16(planish, target, tmp_path, build, in_f32):
    """Only attention's queries are f32."""
    feeds, expected = save_in(np.float16, build, tmp_path)
    steps = steps_of(planish, "--target", target)
    assert multiplied_types(steps) == {"f16"}
    assert sum(step["result"].startswith("f32") for step in steps) == in_f32
    assert "cast" not in [step["operators"] for step in steps]
    assert_close(widened(package.load_module(tmp_path / "model.so").run(feeds)), expected, 2**-9)
    planish("verify", "model.onnx", "--target", target)


def test_precision_bf16(planish, target, tmp_path):
    feeds, expected = save_in(np.float32, residual_network, tmp_path)
    options = ["--target", target, "--precision", "bf16"]
    np.savez(tmp_path / "sample.npz", **feeds)
    parts = ["-o", "model.so", "--graph", "model.json", "--params", "model.params"]
    report = planish("compile", "model.onnx", *parts, "--calibrate", "sample.npz", *options).stdout
    assert "bf16 in 4 of 5 products" in report  # The other is depthwise.
    planish("pack", "model.onnx", "--for", "model.json", "-o", "again.params")
    assert (tmp_path / "again.params").read_bytes() == (tmp_path / "model.params").read_bytes()

    model = package.load_module(tmp_path / "model.so")
    model.load_params(tmp_path / "model.params")
    ((name, actual),) = model.run(feeds).items()
    error = np.abs(actual - expected[name]).max() / np.abs(expected[name]).max()
    assert 1e-4 < error < 2**-6
    assert float(re.search(r"up to (\S+) of the largest", report)[1]) == pytest.approx(error, rel=0.2)
    planish("verify", "model.onnx", *options)


@pytest.mark.parametrize(
    ("dtype", "options"), [(np.float16, []), (ml_dtypes.bfloat16, []), (np.float32, ["--precision", "bf16"])]
)
def test_a_file_reaches_the_tensor_cores(planish, tmp_path, dtype, options):
    save_in(dtype, lambda net: [net.op("MatMul", net.input(256, 256), net.random(256, 256))], tmp_path)
    for architecture in (80, 90):
        planish("compile", "model.onnx", "--target", f"cuda-sm_{architecture}", "-o", "model.so", *options,
                env={"PLANISH_DUMP": "dump"})  # fmt: skip
        (cubin,) = (tmp_path / "dump").glob(f"kernels.sm_{architecture}*.cubin")
        assert gpus.instructions(cubin) & {"HMMA", "HGMMA"}


def test_cublas_takes_halves_as_they_are(planish, tmp_path):
    def layers(net):
        hidden = net.op("Relu", net.op("Gemm", net.input(6, 16), net.random(16, 8), net.random(8)))
        return [net.op("MatMul", hidden, net.random(8, 4))]

    feeds, expected = save_in(np.float16, layers, tmp_path)
    np.savez(tmp_path / "inputs.npz", **feeds)
    options = ["--target", "cuda-sm_90", "--libs", "cublas"]
    # The bias is added to sums of f32, and the last product is rounded by cuBLAS.
    assert [step["result"] for step in steps_of(planish, *options)] == ["f32[6,8]", "f16[6,8]", "f16[6,4]"]
    run = ["run", "model.onnx", *options, "--inputs", "inputs.npz", "-o", "outputs.npz"]
    planish(*run, env=gpus.stand_in("cuda", tmp_path))
    assert_close(widened(load_npz(tmp_path / "outputs.npz")), expected, 2**-9)


def test_a_gpu_has_its_own_tuning_record(planish, target, tmp_path):
    save_in(np.float16, lambda net: [net.op("MatMul", net.input(64, 64), net.random(64, 64))], tmp_path)
    report = planish.json("tune", "model.onnx", "--target", target, "--seconds", "0.5")
    assert f"/tuning/{target}/" in report["record"]
    assert report["discarded_rounds"] == 0
    assert 0 < report["tuned_ms"] <= report["untuned_ms"]
