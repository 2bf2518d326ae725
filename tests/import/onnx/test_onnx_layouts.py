"""Operators that read out of order, at sizes on both sides of where their kernels change."""

import numpy as np
import pytest

import planish as package
from support.nets import Net, f32


def images(net, x, channels):
    return [{x: net.random(batch, channels, *size)} for batch, size in [(2, (2, 4)), (1, (22, 38))]]


def test_moves_between_channels_and_pixels(agree):
    net = Net(n=1, h=18, w=6)
    x = net.input("n", 20, "h", "w")
    moved = [net.op(name, x, blocksize=2) for name in ("DepthToSpace", "SpaceToDepth")]
    moved += [net.op("Transpose", x, perm=[0, 2, 3, 1]), net.op("Tile", x, [1, 1, 2, 3])]
    agree(net, *moved, net.op("ReduceMean", x, [2, 3]), others=images(net, x, 20))


@pytest.mark.parametrize("channels", [3, 19])
def test_sampling(agree, channels):
    net = Net(n=2, h=9, w=11, p=5)
    x, grid = net.input("n", channels, "h", "w"), net.input("n", "p", 7, 2)
    boxes = f32([[0, 0, 0, 7, 7], [1, 2, 3, 20, 9], [1, -9, -9, -4, 2], [0, 5, 1, 5, 4]])
    aligned = net.op("RoiAlign", x, boxes[:, 1:], np.int64(boxes[:, 0]), output_height=2, output_width=3)
    others = [{x: net.random(2, channels, 40, 30), grid: net.random(2, 1, 7, 2)}]
    agree(
        net, net.op("GridSample", x, grid), aligned, net.op("MaxRoiPool", x, boxes, pooled_shape=[3, 2]), others=others
    )


@pytest.mark.parametrize("seed", range(5))
def test_col2im(agree, seed):
    net = Net(seed=seed)
    block, strides, dilations = net.rng.integers(1, [[5], [4], [3]], (3, 2))
    if seed == 0:  # So many overlaps that they are scattered.
        block, strides, dilations = np.array([[9, 8], [1, 1], [1, 2]])
    pads, image = net.rng.integers(0, 4, 4), np.array([11, 21])
    windows = (image + pads[:2] + pads[2:] - (block - 1) * dilations - 1) // strides + 1
    x = net.input(2, int(3 * block.prod()), int(windows.prod()))
    agree(net, net.op("Col2Im", x, image, block, strides=strides, dilations=dilations, pads=pads))


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_reports_the_first_of_equal_elements(agree, storage_order):
    net = Net()
    x = net.input("n", 3, "h", "w", values=np.round(net.random(2, 3, 9, 21)))
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    agree(net, *net.op("MaxPool", x, results=2, storage_order=storage_order, **window))


@pytest.mark.parametrize("reduction", ["none", "add", "min"])
def test_scatter_of_rows(agree, reduction):
    net = Net(n=4)
    rows = net.input("n", 2, values=np.array([[0, 1], [-1, 2], [3, -3], [0, 1]]))
    x, updates = net.input(4, 3, 5, 7), net.input("n", 5, 7)
    agree(net, net.op("ScatterND", x, rows, updates, reduction=reduction))


def test_an_output_and_its_reshapes_each_get_their_elements(agree):
    net = Net(n=3)
    y = net.op("Relu", net.input("n", 6))
    agree(net, net.op("Reshape", y, [-1]), y, net.op("Reshape", y, [-1, 2]), net.op("Concat", y, y, axis=1))


def run(tmp_path, operator, *operands, **attributes):
    net = Net()
    y = net.op(operator, *(net.input(values=x) for x in operands), **attributes)
    return package.compile(net.save(tmp_path / "model.onnx", y))(*operands)


def test_the_remainder_of_floats_is_exact(tmp_path):
    rng = np.random.default_rng(0)
    b = f32(rng.standard_normal(4000) * 2.0 ** rng.integers(-140, 90, 4000))
    a = f32(b * np.round(rng.standard_normal(4000) * 2.0 ** np.linspace(-1, 32, 4000)))
    a = np.where(rng.random(4000) < 0.5, a, np.nextafter(a, f32(0)))
    special = f32([0, -0.0, 1, -3, np.inf, np.nan, 1e-45, 3e38])
    a, b = (np.concatenate([x, grid.ravel()]) for x, grid in zip((a, b), np.meshgrid(special, special), strict=True))
    with np.errstate(invalid="ignore"):
        expected = np.fmod(a, b)
    actual = run(tmp_path, "Mod", a, b, fmod=1)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(expected)]) for x in (actual, expected)))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32])
def test_quotients_of_integers_are_exact(tmp_path, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = np.array([low, low + 1, -7, -1, 1, 2, 3, 7, high // 3, high // 2, high - 1, high]).astype(dtype)
    a, b = (x.ravel() for x in np.meshgrid(numbers, numbers[numbers != 0]))
    wide_a, wide_b = np.int64(a), np.int64(b)
    expected = (np.abs(wide_a) // np.abs(wide_b) * np.sign(wide_a) * np.sign(wide_b)).astype(dtype)
    np.testing.assert_array_equal(run(tmp_path, "Div", a, b), expected, strict=True)


def test_tanh_in_f64(tmp_path):
    x = np.concatenate([np.linspace(-22, 22, 9001), np.geomspace(5e-324, 1e308, 999), [-0.0, -np.inf, np.nan]])
    np.testing.assert_allclose(run(tmp_path, "Tanh", x), np.tanh(x), 4 * 2.0**-52)


@pytest.mark.parametrize("reverse", [0, 1])
def test_exclusive_running_sums(agree, reverse):
    net = Net(n=5, w=37)
    x = net.input("n", "w")
    sums = [net.op("CumSum", x, np.int64(axis), exclusive=1, reverse=reverse) for axis in (0, 1)]
    agree(net, *sums, others=[{x: net.random(*shape)} for shape in [(1, 1), (0, 3), (3, 0)]])
