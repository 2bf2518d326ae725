"""Sizes that are worked out from floats or in 32 bits are ONNX Runtime's, whether the inputs' are fixed or free."""

import numpy as np
import pytest
from onnx import TensorProto

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime

RANGES = {
    np.float32: [(0, 0.3, 0.1), (0.1, 0.4, 0.1), (0.1, 1.1, 0.1), (-1e-8, 1, 0.5), (1, 0, -0.1), (1, 0, 1)],
    np.int16: [(-30000, 30000, 20000), (30000, -30000, -25000)],
    np.int32: [(0, 2**31 - 1, 2**30), (2**31 - 1, -(2**31), -(2**30))],
    np.int64: [(-(2**63), 2**63 - 1, 2**62), (0, 2**63 - 1, 2**62), (5, -5, -3), (5, -5, 3), (2, 2, 1)],
}


@pytest.mark.parametrize("dtype", RANGES)
def test_the_length_of_a_range(agree, dtype):
    cases = [[np.array(number, dtype) for number in case] for case in RANGES[dtype]]
    net = Net()
    names = [net.input(values=number) for number in cases[0]]
    constants = [net.op("Range", *case) for case in cases]
    agree(net, net.op("Range", *names), *constants, others=[dict(zip(names, case, strict=True)) for case in cases])


@pytest.mark.parametrize("limit", [np.nan, np.inf])
def test_a_range_without_an_end_is_an_error(agree, limit):
    net = Net()
    model = agree(net, net.op("Range", f32(0), net.input(values=f32(3)), f32(1)))
    with pytest.raises(package.Error, match="must be finite"):
        model(f32(limit))


@pytest.mark.parametrize("opset", [10, 19])
def test_resized_lengths(agree, opset):
    net = Net(opset=opset, n=10)
    free, given = net.input(1, 1, "n"), net.input(values=f32([1, 1, 0.7]))
    fixed = [net.input(1, 1, n) for n in (25, 45, 100)]
    # 0.53 and 0.59 round down so far in f32 that some whole products do too.
    scales = [given, *(f32([1, 1, scale]) for scale in (0.7, 0.6, 0.53, 0.59, 1 / 3, 1.05, 2.6, 1.2345678))]
    pairs = [(x, scale) for scale in scales for x in (free, fixed[2])] + [(x, scales[2]) for x in fixed[:2]]
    outputs = [net.op("Resize", x, *[None] * (opset > 10), scale) for x, scale in pairs]
    # What ONNX Runtime defines is the shrinking of opset 10. Elsewhere ties are the frameworks' to settle.
    outputs = [y if opset == 10 and i < 12 else net.op("Shape", y) for i, y in enumerate(outputs)]
    agree(net, *outputs, others=[{free: net.random(1, 1, n)} for n in (*range(4, 40), 100, 200, 300, 900)])


def test_a_resize_that_keeps_the_shape_copies(agree):
    net = Net(n=4)
    x = net.input(1, 1, "n")
    agree(net, net.op("Resize", x, None, f32([1, 1, 1.2]), mode="linear"), others=[{x: net.random(1, 1, 9)}])


def test_nearest_neighbours_are_found_exactly(tmp_path):
    net = Net(n=3)
    x, size = net.input("n"), net.input(values=np.array([5]))
    y = net.op("Resize", x, None, None, size, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    model = package.compile(net.save(tmp_path / "model.onnx", y))
    for before, after in (2, 82), (14, 46), (26, 22), (6, 74), (21, 33), (4, 14):
        expected = np.arange(after) * before // after
        np.testing.assert_array_equal(model.run({x: f32(np.arange(before)), size: np.array([after])})[y], expected)


ARITHMETIC = {
    "f32 rounds": (TensorProto.FLOAT, f32(1), 2**24 + 1),
    "an f32 product rounds": (TensorProto.FLOAT, f32(1.5), 2**24 - 3),
    "i32 wraps": (TensorProto.INT32, np.int32(1000), 3_000_000),
    "i32 wraps at once": (TensorProto.INT32, np.int32(1_000_003), 5000),
    "a cast narrows": (TensorProto.INT32, np.int32(1), 2**32 + 5),
    "i8 wraps": (TensorProto.INT8, np.int8(1), 300),
}


@pytest.mark.parametrize("case", ARITHMETIC)
def test_arithmetic_on_a_size_is_done_in_its_type(tmp_path, case):
    element_type, factor, size = ARITHMETIC[case]
    net = Net(n=7)
    x = net.input("n", 0)
    length = net.op("Cast", net.op("Shape", x, end=1), to=element_type)
    path = net.save(tmp_path / "model.onnx", net.op("Cast", net.op("Mul", length, factor), to=TensorProto.INT64))
    session = package.InferenceSession(path)
    for feeds in net.feeds, {x: np.empty((size, 0), np.float32)}:
        expected = run_onnxruntime(path, feeds)
        assert_close(dict(zip(expected, session.run(None, feeds), strict=True)), expected)


def test_an_upsample_that_shrinks_picks_what_pytorch_does():
    net = Net(opset=9)
    y = net.op("Upsample", net.input(values=f32([[range(10)]])), f32([1, 1, 0.7]))
    [picked] = package.InferenceSession(net.model(y).SerializeToString()).run(None, net.feeds)
    assert picked.ravel().tolist() == [0, 1, 2, 4, 5, 7, 8]
