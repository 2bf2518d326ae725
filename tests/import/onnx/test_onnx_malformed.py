"""Models that no exporter writes either run or are refused with the node's name. None may crash the importer."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.nets import Net, load_npz

LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
Z = np.ones((1, 1, 2), np.complex64)


def lstm(net, peepholes):
    weights = net.random(1, 8, 2)
    return net.op("LSTM", net.input(1, 1, 2), weights, weights, None, None, None, None, peepholes, hidden_size=2)


def rotary(net, angles):
    tables = net.random(4, angles)
    return net.microsoft("RotaryEmbedding", net.input(1, 2, 4), [0], tables, tables)


REFUSED = {
    "short peepholes": (lambda net: lstm(net, net.random(1, 2)), "has no positions"),
    "flat peepholes": (lambda net: lstm(net, net.random(1)), "must have rank 2"),
    "no angles": (lambda net: rotary(net, 0), "no angles"),
    "too many angles": (lambda net: rotary(net, 9), "no room for a head"),
    "no axes to sample": (lambda net: net.op("GridSample", net.input(1, 1), net.input(1, 0)), "no axes to sample"),
    "no largest": (lambda net: net.op("ArgMax", net.input(0, 2)), "an empty axis"),
    "crossed letters": (lambda net: net.op("Einsum", net.input(2, 3), net.input(3, 2), equation="ij,ij->"), "one size"),
    "wide type": (lambda net: net.op("Cast", net.input(1), to=2**32 + 1), "no element type"),
    "negative size": (lambda net: net.op("RandomNormal", shape=[-1, -1]), "must not be negative"),
    "huge pads": (lambda net: net.op("Pad", np.array([1]), [LEAST, MOST]), "over the limit"),
    "repeated pads": (lambda net: net.op("Pad", net.input(2), [1, 2, 0, 1], None, [0, -1]), "the axes [0,-1] repeat"),
    "huge rank": (lambda net: net.op("Reshape", net.input(1), net.op("Expand", [1], [2**39])), "over the limit"),
    "complex choice": (lambda net: net.op("Where", True, Z, Z), "complex"),
    "complex sum": (lambda net: net.op("ReduceSum", Z), "complex64"),
    "complex pool": (lambda net: net.op("MaxPool", Z, kernel_shape=[2]), "complex64"),
    "complex product": (lambda net: net.op("MatMul", Z, Z.reshape(2, 1)), "complex64"),
}


def save(net, output, folder):
    net.graph.output.append(helper.make_empty_tensor_value_info(output))
    onnx.save(helper.make_model(net.graph, opset_imports=[helper.make_opsetid("", 20)]), folder / "model.onnx")


@pytest.mark.parametrize("case", REFUSED)
def test_refused(planish, case):
    build, message = REFUSED[case]
    net = Net(n=2)
    save(net, build(net), planish.folder)
    error = planish.error("compile", "model.onnx", "-o", "model.so")
    assert message in error
    assert net.graph.node[-1].name in error


def result_of(planish, net, output):
    save(net, output, planish.folder)
    np.savez(planish.folder / "in.npz", **net.feeds)
    planish("run", "model.onnx", "--inputs", "in.npz", "-o", "out.npz")
    return load_npz(planish.folder / "out.npz")[output]


def test_an_empty_axis_backwards_is_empty(planish):
    net = Net()
    assert result_of(planish, net, net.op("Slice", net.input(0), [LEAST], [LEAST], [0], [-1])).shape == (0,)


def test_any_byte_is_true(planish):
    net = Net()
    net.graph.initializer.append(helper.make_tensor("odd", TensorProto.BOOL, [2], b"\2\0", raw=True))
    assert result_of(planish, net, net.op("And", "odd", net.input(values=np.ones(2, bool)))).tolist() == [True, False]


@pytest.mark.parametrize("operator", ["Mul", "Abs"])
def test_long_arithmetic_on_a_size_is_left_to_the_run(planish, operator):
    net = Net(n=1)
    size = net.op("Shape", net.input("n"))
    for _ in range(40):
        size = net.op("Mul", size, size) if operator == "Mul" else net.op("Abs", net.op("Sub", size, [2]))
    assert result_of(planish, net, size).tolist() == [1]


def test_a_long_chain_of_slices_of_a_free_axis(planish):
    net = Net(n=25)
    x = net.input("n")
    for _ in range(11):
        x = net.op("Slice", x, [1], [-1])
    np.testing.assert_array_equal(result_of(planish, net, x), net.feeds["x0"][11:-11])
