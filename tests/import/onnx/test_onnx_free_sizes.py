"""One library at several sizes, for what the node tests try at one, and the forms that get fused."""

import json
import re

import numpy as np
import pytest

import planish as package
from support.nets import Net, f32

TARGETS = [
    pytest.param(name, marks=pytest.mark.skipif(not package.is_available(name), reason=f"this CPU cannot run {name}"))
    for name in ("x86-64-v2", "x86-64-v3", "x86-64-v4-vnni", "aarch64")
]


def images(net, x, channels):
    return [{x: net.random(batch, channels, *size)} for batch, size in [(1, (4, 5)), (2, (17, 9))]]


@pytest.mark.parametrize("scales", [(2, 3), (0.5, 0.6), (1.5, 1)], ids=str)
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(agree, mode, coordinates, scales):
    net = Net(n=1, h=10, w=15)
    x = net.input("n", 3, "h", "w")
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    agree(net, net.op("Resize", x, None, f32([1, 1, *scales]), **attributes), others=images(net, x, 3))


def test_a_resized_picture_of_bytes_rounds_as_the_reference_does(planish):
    net = Net()
    x = net.input(values=net.rng.integers(0, 256, (1, 3, 30, 50), "u1"))
    planish(
        "verify",
        net.save(planish.folder / "model.onnx", net.op("Resize", x, None, None, [1, 3, 36, 60], mode="linear")),
    )


@pytest.mark.parametrize(("mode", "antialias"), [("nearest", 0), ("cubic", 1)])
def test_resize_before_and_between_convolutions(check, mode, antialias):
    net = Net(n=2, h=23, w=37)
    attributes = {"mode": mode, "antialias": antialias}
    picture = net.op("Resize", net.input("n", 3, "h", "w"), None, None, [2, 3, 9, 17], **attributes)
    features = net.op("Resize", net.conv(picture, 3, 19, (1, 1)), None, f32([1, 1, 2, 2]), **attributes)
    check(net, net.conv(net.op("Relu", features), 19, 4, (1, 1)))


@pytest.mark.parametrize("seed", range(12))
def test_conv_transpose(agree, seed):
    net = Net(seed=seed, n=1, h=6, w=7)
    x = net.input("n", 6, "h", "w")
    kernel, strides, dilations = net.rng.integers(1, [[6], [4], [3]], (3, 2)).tolist()
    group = int(net.rng.choice([1, 2, 6]))
    attributes = {"strides": strides, "dilations": dilations, "pads": net.rng.integers(0, 2, 4).tolist()}
    attributes |= {"group": group, "output_padding": [int(net.rng.integers(stride)) for stride in strides]}
    y = net.op("ConvTranspose", x, net.random(6, 5, *kernel), net.random(5 * group), **attributes)
    agree(net, y, others=images(net, x, 6))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_pad(agree, mode):
    net = Net(n=1, h=6, w=7)
    x = net.input("n", 2, "h", "w")
    agree(net, net.op("Pad", x, [0, 0, 2, 1, 0, 0, 3, 0], mode=mode), others=images(net, x, 2))


def test_max_roi_pool(agree):
    net = Net(n=2, h=12, w=14)
    boxes = f32([[0, 0, 0, 7, 7], [0, 2, 3, 20, 9], [0, 5, 1, 5, 4]])
    x = net.input("n", 2, "h", "w")
    agree(net, net.op("MaxRoiPool", x, boxes, pooled_shape=[2, 3], spatial_scale=0.5), others=images(net, x, 2))


@pytest.mark.parametrize("length", [37, 400, 1024])
def test_long_fourier_transforms(tmp_path, length):
    net = Net(n=3)
    x = net.input("n", length, 1)
    model = package.compile(net.save(tmp_path / "model.onnx", net.op("DFT", x, onesided=1)))
    expected = np.fft.rfft(net.feeds[x][..., 0].astype(np.float64))
    np.testing.assert_allclose(model(net.feeds[x]), np.stack([expected.real, expected.imag], 2), 1e-6, 1e-6)


def test_a_fourier_transform_of_free_length(tmp_path):
    net = Net(n=5)
    x = net.input(2, "n", 3, 2)
    model = package.compile(net.save(tmp_path / "model.onnx", net.op("DFT", x, None, np.int64(1), inverse=1)))
    for length in (1, 5, 64, 1009, 20_011, 4096, 44_100, 30_030):
        parts = net.random(2, length, 3, 2)
        expected = np.fft.ifft(parts.astype(np.float64) @ [1, 1j], axis=1)
        np.testing.assert_allclose(model(parts), np.stack([expected.real, expected.imag], 3), 1e-6, 1e-12)
    # On lazy arrays the length is known, and decides at once whether the transform needs a convolution.
    parts = net.random(2, 12, 3, 2)
    np.testing.assert_allclose(np.asarray(model(package.array(parts))), model(parts), 1e-6, 1e-12)


# Each step cuts a tensor into slices, given by their start and end, and joins those.
CHAINS = {
    "roll": [(1, 2**62), (0, 1)],
    "roll back": [(-3, 2**62), (0, -3)],
    "three parts": [(5, 2**62), (2, 5), (0, 2)],
    "crop": [(1, -1)],
    "shift in a copy": [(0, 1), (0, -1)],
    "wrap around": [(-1, 2**62), (1, -1), (0, 1)],
}


@pytest.mark.parametrize("cuts", CHAINS.values(), ids=CHAINS)
def test_a_chain_of_slices_keeps_its_size_short(agree, cuts):
    net = Net(n=40)
    y = x = net.input("n", 2)
    for _ in range(16):
        y = net.op("Concat", *(net.op("Slice", y, [start], [end]) for start, end in cuts), axis=0)
    output = str(agree(net, y, others=[{x: net.random(n, 2)} for n in (0, 1, 2, 4, 33)]).outputs[0])
    assert 1 <= re.findall(r"\w+", output).count("n") <= 5, output


def test_padding_to_whole_windows_and_cropping_restores_the_size(agree):
    net = Net(n=9)
    y = x = net.input("n")
    for _ in range(3):
        size = net.op("Shape", y)
        padding = net.op("Mod", net.op("Sub", [7], net.op("Mod", size, [7])), [7])
        y = net.op("Pad", y, net.op("Concat", [0], padding, axis=0))
        y = net.op("Concat", net.op("Slice", y, [3], [2**62]), net.op("Slice", y, [0], [3]), axis=0)
        y = net.op("Slice", y, [0], size)
    assert str(agree(net, y, others=[{x: net.random(n)} for n in (1, 7, 20)]).outputs[0]).endswith("[n]")


def test_a_size_that_cannot_be_shortened_is_measured(agree):
    net = Net(n=11)
    y = x = net.input("n")
    for _ in range(9):
        y = net.op("Concat", *(net.op("Slice", y, [start], [2**62], [0], [2]) for start in (0, 1)), axis=0)
    model = agree(net, y, others=[{x: net.random(1)}])
    assert len(str(model.outputs[0])) < 10_000
    np.testing.assert_array_equal(np.asarray(model(package.array(net.feeds[x]))), model(net.feeds[x]))


@pytest.mark.parametrize("equation", ["bij,bkj,kl->bil", "...j,...j,kl", "bij,bkj,jl->lb"])
def test_einsum_of_three(agree, equation):
    net = Net(b=2)
    x = net.input("b", 4, 4)
    agree(net, net.op("Einsum", x, x, net.random(4, 5), equation=equation), others=[{x: net.random(7, 4, 4)}])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("depth", [7, 64, 1100])
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)], ids=["u8", "i8"])
def test_integer_products_are_exact(tmp_path, types, depth, target):
    net = Net()

    def codes(dtype, *shape):
        return net.rng.choice([np.iinfo(dtype).min, np.iinfo(dtype).max, 3], shape).astype(dtype)

    weights, zeros = codes(types[1], depth, 70), codes(types[1], 70)
    weights[:, 0] = np.iinfo(types[1]).min
    y = net.op("MatMulInteger", net.input("n", depth, values=codes(types[0], 1, depth)), weights, types[0](5), zeros)
    model = package.compile(net.save(tmp_path / "model.onnx", y), target=target)
    for x in (np.full((1, depth), np.iinfo(types[0]).max, types[0]), codes(types[0], 21, depth)):
        np.testing.assert_array_equal(model(x), (x.astype(np.int64) - 5) @ (weights.astype(np.int64) - zeros))


def test_a_spelled_out_transformer_layer_is_fused(agree):
    net = Net(batch=2, length=19)
    x, mask = net.input("batch", "length", 64), net.input("batch", 1, 1, "length")
    centred = net.op("Sub", x, net.op("ReduceMean", x, [-1]))
    variance = net.op("ReduceMean", net.op("Pow", centred, f32(2)), [-1])
    normed = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, f32(1e-5))))
    split = net.op("Concat", net.op("Shape", x, end=2), [4, -1], axis=0)

    def heads(order):
        projected = net.op("MatMul", normed, net.random(64, 64, scale=0.2))
        return net.op("Transpose", net.op("Reshape", projected, split), perm=order)

    scores = net.op("Div", net.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), f32(4))
    mixed = net.op("MatMul", net.op("Softmax", net.op("Add", scores, mask)), heads([0, 2, 1, 3]))
    merged = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), net.op("Shape", x))
    hidden = net.op("MatMul", merged, net.random(64, 96, scale=0.2))
    gate = net.op("Add", net.op("Erf", net.op("Div", hidden, f32(2**0.5))), f32(1))
    others = [{x: net.random(b, n, 64), mask: net.random(b, 1, 1, n)} for b, n in [(1, 1), (3, 70), (1, 128)]]
    model = agree(net, net.op("Mul", net.op("Mul", hidden, gate), f32(0.5)), others=others)
    kernels = [step["algorithm"].removeprefix("paired ").split()[0] for step in json.loads(model.graph_json)["steps"]]
    assert kernels == ["rows", "tile", "tile", "tile", "attention,", "tile"]
