"""Elementwise operators, products and reductions."""

from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime, run_planish

UNARY = ["Abs", "Erf", "Exp", "HardSigmoid", "HardSwish", "LeakyRelu", "Neg", "Relu", "Sigmoid", "Tanh"]
UNARY_OF_POSITIVES = ["Log", "Reciprocal", "Sqrt"]
BROADCASTS = [
    ((2, 7, 33), (2, 7, 33)),
    ((2, 17, 5, 3), (17, 1, 1)),
    ((7, 1, 17), (1, 5, 1)),
    ((33,), (2, 3, 33)),
    ((3, 7), ()),
    ((), ()),
]


@pytest.mark.parametrize("op", UNARY + UNARY_OF_POSITIVES)
def test_unary(check, op):
    net = Net()
    values = net.random(2, 7, 33, scale=2)
    check(net, net.op(op, net.input(values=np.abs(values) + 0.1 if op in UNARY_OF_POSITIVES else values)))


@pytest.mark.parametrize("op", ["Exp", *UNARY_OF_POSITIVES])
def test_each_result_is_accurate_whatever_its_size(planish, op):
    net = Net()
    x = net.input(values=f32(np.linspace(-87, 88, 999) if op == "Exp" else np.geomspace(1e-37, 1e37, 999)))
    y = net.op(op, x)
    actual = run_planish(planish, net.save(planish.folder / "model.onnx", y), net.feeds)[y]
    np.testing.assert_allclose(actual, getattr(np, op.lower())(net.feeds[x].astype(np.float64)), rtol=1e-6)


def test_activations_saturate(check):
    net = Net()
    x = net.input(values=f32([-1e30, -200, -89, -20, -9, -0.0, 1e-30, 9, 20, 89, 200, 1e30]))
    check(net, *(net.op(op, x) for op in ["Erf", "HardSigmoid", "Sigmoid", "Softmax", "Tanh"]))


def test_activation_attributes(check):
    net = Net()
    x = net.input(7, 17)
    check(net, net.op("LeakyRelu", x, alpha=1.5), net.op("HardSigmoid", x, alpha=1 / 6, beta=0.4))


def test_prelu(check):
    net = Net()
    x = net.input(2, 7, 3, 5)
    check(net, *(net.op("PRelu", x, net.random(*shape)) for shape in [(7, 1, 1), (1,), (5,)]))


def test_clip_with_operands(check):
    net = Net(13)
    x = net.input(7, 17)
    bounds = [(f32(-0.5), f32(1)), (f32(0),), (None, f32(0)), (), (f32(1), f32(-1)), (net.input(values=f32(0.25)),)]
    check(net, *(net.op("Clip", x, *pair) for pair in bounds))


def test_clip_with_attributes(check):
    net = Net(10)
    x = net.input(7, 17)
    check(net, net.op("Clip", x, min=-0.5, max=1.0), net.op("Clip", x, min=0.0), net.op("Clip", x, max=0.0))


@pytest.mark.parametrize(("left", "right"), BROADCASTS, ids=str)
def test_arithmetic_broadcasts(check, left, right):
    net = Net()
    a, b, constant = net.input(*left), net.input(*right), net.random(*right)
    ops = ["Add", "Sub", "Mul", "Div", "Min", "Max", "Sum"]
    check(net, *(net.op(op, a, b) for op in ops), *(net.op(op, constant, a) for op in ops))


def test_variadic_arithmetic(check):
    net = Net()
    operands = [net.input(3, 7), net.input(7), net.input(2, 1, 1)]
    check(net, *(net.op(op, *operands[:count]) for op in ["Min", "Max", "Sum"] for count in (1, 3)))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_arithmetic(check, dtype):
    net = Net()
    a = net.input(values=net.rng.integers(-30000, 30000, (7, 17), dtype))
    divisors = net.rng.choice([-7, -2, 1, 3, 64], 17).astype(dtype)
    binary = [net.op(op, a, divisors) for op in ["Add", "Sub", "Mul", "Div", "Min", "Max"]]
    check(net, *binary, net.op("Abs", a), net.op("Neg", a))


def test_pow(check):
    net = Net()
    signed, positive = net.input(7, 17), net.input(values=np.abs(net.random(7, 17)) + 0.1)
    whole = [net.op("Pow", signed, exponent) for exponent in (f32(2), f32(3), f32(0), np.int64(2))]
    other = [net.op("Pow", positive, exponent) for exponent in (f32(0.5), f32(-1), f32(1.7), signed)]
    check(net, *whole, *other)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_comparisons_and_where(check, dtype):
    net = Net()
    a, b = (net.input(values=net.rng.integers(-2, 3, shape).astype(dtype)) for shape in [(3, 7, 17), (7, 1)])
    masks = [net.op(op, a, b) for op in ["Less", "Greater", "Equal"]]
    given = net.input(values=net.random(17) > 0)
    check(net, *masks, net.op("Where", masks[0], a, b), net.op("Where", given, dtype(9), b))


@pytest.mark.parametrize("source", [np.float32, np.float16, np.float64, np.int64, np.int32, np.uint8, np.bool_])
def test_cast(check, source):
    net = Net()
    x = net.input(values=np.append(net.rng.uniform(0, 127, 32), 0).astype(source))
    targets = ["FLOAT", "FLOAT16", "DOUBLE", "INT64", "INT32", "INT8", "UINT8", "BOOL"]
    check(net, *(net.op("Cast", x, to=getattr(TensorProto, target)) for target in targets))


def test_cast_rounds_towards_zero(check):
    net = Net()
    whole = net.op("Cast", net.input(values=net.random(33, scale=3)), to=TensorProto.INT32)
    check(net, net.op("Cast", whole, to=TensorProto.FLOAT))


@pytest.mark.parametrize("transpose_a", [0, 1])
@pytest.mark.parametrize("transpose_b", [0, 1])
def test_gemm(check, transpose_a, transpose_b):
    net = Net()
    a = net.input(*((33, 7) if transpose_a else (7, 33)))
    b = net.random(*((17, 33) if transpose_b else (33, 17)))
    flags = {"transA": transpose_a, "transB": transpose_b}
    scaled = [net.op("Gemm", a, b, net.random(*c), alpha=0.5, beta=-2.0, **flags) for c in [(), (7, 1), (7, 17)]]
    check(net, net.op("Gemm", a, b, net.random(17), **flags), net.op("Gemm", a, net.input(values=b), **flags), *scaled)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 512), (512, 1000)),
        ((33, 1), (1, 17)),
        ((65, 1100), (1100, 1)),
        ((2, 3, 7, 17), (17, 33)),
        ((7, 17), (3, 17, 5)),
        ((2, 1, 7, 17), (3, 17, 5)),
        ((17,), (2, 17, 7)),
        ((2, 7, 17), (17,)),
        ((17,), (17,)),
    ],
    ids=str,
)
def test_matmul(check, left, right):
    net = Net()
    a = net.input(*left)
    check(net, net.op("MatMul", a, net.random(*right)), net.op("MatMul", a, net.input(*right)))


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(check, opset):
    """Before opset 13 it spans every axis from `axis` on, and `axis` defaults to 1."""
    net = Net(opset)
    x = net.input(values=net.random(2, 7, 33) + 100)
    check(net, net.op("Softmax", x), *(net.op("Softmax", x, axis=axis) for axis in (0, 1, -1)))


def test_integer_means_and_powers_do_not_overflow(tmp_path):
    net, expected = Net(), {}
    for dtype in (np.int32, np.int64, np.uint64):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        rows = [[most] * 3, [least] * 3, [most, most, least], [least, least, most], [least + 1, most, 4], [2, 2, 1]]
        rows += [[6, -1, -1], [-6, 1, 1]] if least else []
        mean = net.op("ReduceMean", net.input(values=np.array(rows, dtype)), [1], keepdims=0)
        expected[mean] = [int(Fraction(sum(row), 3)) for row in rows]
    expected[net.op("Pow", net.input(values=np.int64([2, -1, 1])), np.int64([-(2**63)] * 3))] = [0, 1, 1]
    results = package.compile(net.save(tmp_path / "model.onnx", *expected)).run(net.feeds)
    assert {name: results[name].tolist() for name in expected} == expected


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceSum", "ReduceMax"])
@pytest.mark.parametrize("opset", [11, 13, 18])
def test_reduce(check, op, opset):
    net = Net(opset)
    x = net.input(values=net.random(2, 17, 5, 7) - 4)

    def reduce(axes, **attributes):
        if opset >= (13 if op == "ReduceSum" else 18):
            return net.op(op, x, axes, **attributes)
        return net.op(op, x, axes=axes, **attributes)

    check(net, reduce([-1, -2]), reduce([1], keepdims=0), reduce([0, 2], keepdims=0), net.op(op, x, keepdims=0))


def test_reduce_over_no_axes(check):
    net = Net(18)
    x, none = net.input(3, 7), np.zeros(0, np.int64)
    check(net, net.op("ReduceSum", x, none), net.op("ReduceSum", x, none, noop_with_empty_axes=1))


class TestNanAndInfinity:
    SPECIALS = f32([np.nan, np.inf, -np.inf, 0, -1, 2] * 3)

    def run_exactly(self, planish, net, *outputs):
        path = net.save(planish.folder / "model.onnx", *outputs)
        return run_planish(planish, path, net.feeds, "--exact"), run_onnxruntime(path, net.feeds)

    def test_elementwise(self, planish):
        net = Net()
        x, column = net.input(values=self.SPECIALS), net.input(values=self.SPECIALS[:6, None])
        unary = [net.op(op, x, outputs=[op]) for op in UNARY + UNARY_OF_POSITIVES]
        binary = [net.op(op, x, column, outputs=[op]) for op in ["Add", "Mul", "Div", "Min", "Max", "Less", "Equal"]]
        tempting = [net.op("Mul", x, f32(0)), net.op("Sub", x, x), net.op("Clip", x, f32(0), f32(6))]
        assert_close(*self.run_exactly(planish, net, *unary, *binary, *tempting))

    @pytest.mark.parametrize("group", [1, 64])
    def test_convolution_spreads_them_no_further_than_its_window(self, planish, group):
        net = Net()
        image = net.random(1, 64, 14, 14)
        image[0, 3, 2, 2], image[0, 40, 9, 13] = np.nan, np.inf
        y = net.conv(net.input(values=image), 64, 64, [3, 3], pads=[1] * 4, group=group)
        assert_close(*self.run_exactly(planish, net, net.op("Relu", y)))

    def test_maxima(self, planish):
        """NumPy is the oracle: ONNX Runtime's answer depends on where in the window the NaN lies."""
        net = Net()
        image = net.random(1, 7, 4, 4)
        image[0, 0, 0, 0], image[0, 1, 1, 1], image[0, 2, 3, 0], image[0, 3] = np.nan, np.nan, np.inf, -np.inf
        x = net.input(values=image)
        pooled, reduced = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), net.op("ReduceMax", x, [2, 3])
        expected = {pooled: image.reshape(1, 7, 2, 2, 2, 2).max((3, 5)), reduced: image.max((2, 3), keepdims=True)}
        assert_close(self.run_exactly(planish, net, pooled, reduced)[0], expected)

    def test_subnormals(self, planish):
        net = Net()
        values = f32([1e-45, -1e-40, 1e-38] * 7)
        y = net.op("Mul", net.input(values=values), f32(2))
        assert_close(self.run_exactly(planish, net, y)[0], {y: values * 2}, tolerance=0)


def test_nan_is_the_largest_to_top_k(tmp_path):
    """As in PyTorch. ONNX Runtime's order with NaN is arbitrary."""
    net = Net()
    x = net.input(values=f32([1, 3, np.nan, 3]))
    values, positions = net.op("TopK", x, [3], results=2)
    model = package.compile(net.save(tmp_path / "model.onnx", values, positions))
    assert model.run(net.feeds)[positions].tolist() == [2, 1, 3]


def test_an_old_one_hot_of_a_negative_index_is_all_off(tmp_path):
    """As in TensorFlow and in ONNX's text."""
    net = Net(opset=9)
    y = net.op("OneHot", net.input(values=np.array([1, -1])), np.array(2), f32([0, 1]))
    assert package.compile(net.save(tmp_path / "model.onnx", y)).run(net.feeds)[y].tolist() == [[0, 1], [0, 0]]
