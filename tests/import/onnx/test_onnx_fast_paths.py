"""Operators that change method with their sizes or with the CPU, on both sides of each change."""

import numpy as np
import pytest

import planish as package
from support.nets import Net, f32


def run(tmp_path, net, *outputs, **options):
    return list(package.compile(net.save(tmp_path / "model.onnx", *outputs), **options).run(net.feeds).values())


@pytest.mark.parametrize("side", [1, 2, 7, 33])
def test_determinants(tmp_path, side):
    net = Net()
    x = net.random(6, side, side)
    x[0] = np.eye(side)[net.rng.permutation(side)]
    x[1, -1] = 0
    x[2, :, 0] = 0
    x[3, 0, -1] = np.nan
    (got,) = run(tmp_path, net, net.op("Det", net.input("n", side, side, values=x)))
    assert np.isnan(got[3])
    np.testing.assert_allclose(np.delete(got, 3), np.linalg.det(np.delete(x, 3, 0).astype(np.float64)), 1e-3)


@pytest.mark.parametrize("side", [0, "side"])
def test_the_determinant_of_an_empty_matrix_is_one(tmp_path, side):
    net = Net(side=0)
    assert run(tmp_path, net, net.op("Det", net.input(2, side, side)))[0].tolist() == [1, 1]


def test_a_repeated_row_gives_a_determinant_of_zero(tmp_path):
    net = Net()
    x = net.random(20, 9, 9)
    x[:, 7] = x[:, 2]
    assert not run(tmp_path, net, net.op("Det", net.input(values=x)))[0].any()


def test_casts_to_f16_round_as_numpy_does(tmp_path):
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[:-2] + halves[1:-1]) / 2, f32(65520))
    x = np.concatenate([halves, ties, np.nextafter(ties, f32(0)), np.nextafter(ties, f32(np.inf)), f32([np.nan])])
    net = Net()
    (got,) = run(tmp_path, net, net.op("Cast", net.input(values=np.append(x, -x)), to=10))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got.view(np.uint16), np.append(x, -x).astype(np.float16).view(np.uint16))


def test_large_identity_matrices(tmp_path):
    net = Net()
    x = net.input(130, 171)
    kinds = (-3, 1, np.float32), (50, 7, np.int64), (0, 10, np.float16)
    results = run(tmp_path, net, *(net.op("EyeLike", x, k=k, dtype=code) for k, code, _ in kinds))
    for got, (k, _, dtype) in zip(results, kinds, strict=True):
        np.testing.assert_array_equal(got, np.eye(130, 171, k, dtype), strict=True)


def test_a_fixed_size_for_a_free_batch(agree):
    net = Net(n=1, h=37, w=100)
    x = net.input("n", 3, "h", "w")
    resized = [net.op("Resize", x, None, None, [1, 3, 9, 19], mode=mode) for mode in ("nearest", "linear")]
    agree(net, *resized, others=[{x: net.random(1, 3, 5, width)} for width in (1, 57, 58)])


def test_a_free_batch_that_is_resized(agree):
    net = Net(n=2)
    x = net.input("n", 3, 5, 70)
    others = [{x: net.random(batch, 3, 5, 70)} for batch in (1, 5)]
    agree(net, net.op("Resize", x, None, None, [2, 3, 9, 19]), others=others)


def test_windows_of_a_free_width(agree):
    net = Net(w=14)
    x = net.input(1, 19, 5, "w")
    outputs = [
        net.op("Relu", net.conv(x, 19, 19, (5, 5), group=19, pads=[2] * 4)),
        net.conv(x, 19, 1, (3, 3), pads=[1] * 4, strides=[2, 2]),
        *net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, results=2),
    ]
    agree(net, *outputs, others=[{x: net.random(1, 19, 5, width)} for width in (1, 2, 13, 15, 28, 29, 45, 57)])


def test_products_of_two_inputs(agree):
    net = Net(m=128, n=70)
    a, b = net.input(2, "m", 9), net.input(2, 9, "n")
    sizes = (1, 64), (127, 65), (129, 1), (300, 150)
    agree(net, net.op("MatMul", a, b), others=[{a: net.random(2, m, 9), b: net.random(2, 9, n)} for m, n in sizes])


def test_maxima_of_a_free_length_find_each_position(tmp_path):
    net = Net(rows=1, h=1, w=1)
    x = net.input("rows", "h", "w")
    model = package.compile(net.save(tmp_path / "model.onnx", net.op("ReduceMax", x, [1, 2], keepdims=0)))
    for length in 1, 17, 64, 65, 111, 128, 196:
        for peak in 3, np.nan:
            rows = f32(np.where(np.eye(length), peak, -1)).reshape(length, 1, length)
            (got,) = model.run({x: rows}).values()
            np.testing.assert_array_equal(got, np.full(length, peak))
