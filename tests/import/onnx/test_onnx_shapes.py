"""Operators that move data or compute with shapes, in their old and new spellings."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from support.nets import Net, f32

LAST = np.iinfo(np.int64).max
FIRST = np.iinfo(np.int64).min


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat(check, axis):
    net = Net()
    shapes = [[size if i == axis % 4 else usual for i, usual in enumerate([2, 7, 3, 5])] for size in (1, 17, 7)]
    a, b, constant = net.input(*shapes[0]), net.input(*shapes[1]), net.random(*shapes[2])
    check(net, net.op("Concat", a, b, constant, a, axis=axis), net.op("Concat", b, axis=axis))


def test_concat_with_an_empty_part(check):
    net = Net()
    check(net, net.op("Concat", net.input(2, 7), net.random(2, 0), axis=1))


@pytest.mark.parametrize(
    ("opset", "operands", "attributes"),
    [
        (11, [], {"axis": 1, "split": [1, 7, 9]}),
        (11, [], {}),
        (13, [[2, 3, 1]], {"axis": -1}),
        (13, [], {"axis": 2}),
        (18, [], {"axis": 1, "num_outputs": 3}),
    ],
    ids=["attribute", "equal-by-default", "operand", "equal", "last-is-smaller"],
)
def test_split(check, opset, operands, attributes):
    net = Net(opset)
    check(net, *net.op("Split", net.input(3, 17, 6), *operands, results=3, **attributes))


SLICES = {
    "leading-axes": ([1, 2], [3, 9]),
    "negative": ([-5, -100], [-1, 100], [-1, 1]),
    "strided": ([1, 0], [LAST, 6], [1, 2], [3, 4]),
    "reversed": ([-1], [FIRST], [1], [-1]),
    "backwards-strided": ([100, 5], [2, -100], [1, 2], [-4, -2]),
    "steps-without-axes": ([0, 1], [3, 17], None, [2, 5]),
    "empty": ([5], [2], [1]),
    "int32": (np.int32([1]), np.int32([4]), np.int32([2])),
}


@pytest.mark.parametrize("case", SLICES)
def test_slice(check, case):
    net = Net()
    check(net, net.op("Slice", net.input(3, 17, 7), *SLICES[case]))


def test_slice_with_attributes(check):
    net = Net(9)
    check(net, net.op("Slice", net.input(3, 17, 7), starts=[2, -3], ends=[1000, -1], axes=[1, 2]))


@pytest.mark.parametrize(
    ("opset", "operands", "attributes"),
    [
        (10, [], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "value": 1.5}),
        (11, [[1, 2, 0, 1, 0, 1, 0, 2]], {}),
        (13, [[0, 0, -1, 2, 0, 0, 1, -2], f32(-3)], {"mode": "constant"}),
        (18, [[1, 2, 3, 4], None, [-1, 1]], {}),
    ],
    ids=["attributes", "every-axis", "cropping", "axes"],
)
def test_pad(check, opset, operands, attributes):
    net = Net(opset)
    check(net, net.op("Pad", net.input(2, 7, 5, 6), *operands, **attributes))


def test_reshape_and_flatten(check):
    net = Net()
    x = net.input(2, 7, 3, 5)
    reshaped = [net.op("Reshape", x, shape) for shape in ([-1], [0, -1, 5], [5, 0, 3, 2], [1, 210, 1])]
    flattened = [net.op("Flatten", x, axis=axis) for axis in (0, 2, -1, 4)]
    check(net, *reshaped, net.op("Reshape", x, [14, -1], allowzero=1), net.op("Flatten", x), *flattened)


@pytest.mark.parametrize("perm", [None, [0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 2, 3], [2, 0, 3, 1]], ids=str)
def test_transpose(check, perm):
    net = Net()
    check(net, net.op("Transpose", net.input(2, 17, 7, 33), perm=perm))


@pytest.mark.parametrize("opset", [11, 13])
def test_squeeze_and_unsqueeze(check, opset):
    net = Net(opset)
    x = net.input(1, 7, 1, 3)

    def with_axes(op, axes):
        return net.op(op, x, axes) if opset >= 13 else net.op(op, x, axes=axes)

    check(net, net.op("Squeeze", x), with_axes("Squeeze", [-2]), with_axes("Unsqueeze", [-1, 1]))


def test_expand(check):
    net = Net()
    x = net.input(7, 1)
    check(net, *(net.op("Expand", x, shape) for shape in ([2, 7, 17], [1, 3], [1])))


@pytest.mark.parametrize(("opset", "operands"), [(7, []), (13, [f32(0.5), np.bool_(False)])], ids=["old", "new"])
def test_dropout_and_identity_change_nothing(check, opset, operands):
    net = Net(opset)
    x = net.input(7, 17)
    kept, _unused_mask = net.op("Dropout", x, *operands, results=2)
    check(net, kept, net.op("Identity", x), net.op("Add", x, net.op("Identity", net.random(17))))


def test_constants(check):
    net = Net()
    x = net.input(2, 3)
    tensor = net.op("Constant", value=numpy_helper.from_array(net.random(2, 3)))
    floats = [tensor, net.op("Constant", value_float=1.5), net.op("Constant", value_floats=[1.0, 2.0, 3.0])]
    column = net.op("Gather", x, net.op("Constant", value_int=2), axis=1)
    reshaped = net.op("Reshape", x, net.op("Constant", value_ints=[3, 2]))
    check(net, tensor, column, reshaped, *(net.op("Mul", x, constant) for constant in floats))


def test_constant_of_shape(check):
    net = Net(batch=3)
    x = net.input("batch", 7)
    sevens = net.op("ConstantOfShape", net.op("Shape", x), value=numpy_helper.from_array(np.int32([7])))
    check(net, sevens, net.op("Add", x, net.op("ConstantOfShape", [2, 1, 7])))


def test_gather_with_constant_indices(check):
    net = Net()
    x = net.input(3, 7, 5)
    picks = [(0, 2), (1, -1), (1, [6, 0, 0, -2]), (-1, [[0, 1], [4, 3]])]
    check(net, *(net.op("Gather", x, indices, axis=axis) for axis, indices in picks))


def test_shape(check):
    net = Net(batch=3)
    x = net.input("batch", 7, 5)
    check(net, net.op("Shape", x), net.op("Shape", x, start=1), net.op("Shape", x, end=-1))


@pytest.mark.parametrize("batch", [1, 3])
def test_shape_arithmetic_with_a_free_batch(check, batch):
    net = Net(batch=batch)
    x = net.input("batch", 6, 5)
    shape = net.op("Shape", x)
    size = net.op("Unsqueeze", net.op("Gather", shape, 0), [0])
    half = net.op("Div", net.op("Add", net.op("Slice", shape, [1], [2]), [1]), [2])
    check(
        net,
        net.op("Reshape", x, net.op("Concat", size, [-1], axis=0)),
        net.op("Reshape", x, net.op("Concat", net.op("Mul", size, [2]), half, [5], axis=0)),
        net.op("Reshape", x, [-1, 10]),
        net.op("Slice", x, half, [LAST], [1]),
        net.op("Slice", x, [0], [LAST], [0]),
        net.op("Concat", x, x, axis=0),
        net.op("Expand", net.random(1, 4), net.op("Concat", size, [1], axis=0)),
        net.op("Div", x, net.op("Cast", size, to=TensorProto.FLOAT)),
        net.op("ReduceMean", x, [0]),
    )


def test_expand_as_pytorch_spells_it(check):
    """`token.expand(batch, -1, -1)` replaces each -1 by comparing shapes."""
    net = Net(batch=3)
    x = net.input("batch", 4, 7)
    wanted = net.op("Concat", net.op("Shape", x, end=1), [-1, -1], axis=0)
    ones = net.op("ConstantOfShape", net.op("Shape", wanted), value=numpy_helper.from_array(np.int64([1])))
    shape = net.op("Where", net.op("Equal", wanted, net.op("Mul", ones, -1)), ones, wanted)
    check(net, net.op("Concat", net.op("Expand", net.random(1, 1, 7), shape), x, axis=1))


def test_a_backward_slice_to_the_largest_integer_goes_to_the_beginning(agree):
    net = Net(n=4)
    x, end = net.input("n"), net.input(values=np.array([2**63 - 1]))
    outputs = [net.op("Slice", x, [-1], each, [0], [-1]) for each in (end, [2**63 - 1], [2**31 - 1], [2**62])]
    agree(net, *outputs, others=[{end: np.array([number])} for number in (2**31 - 1, 2**62, 1)])
