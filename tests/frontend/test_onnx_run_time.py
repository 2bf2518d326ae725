"""What goes wrong during a run is an error that leaves the library usable, and empty tensors are nothing wrong."""

import numpy as np
import pytest

import planish as package
from support.nets import Net, assert_close, f32


def assert_fails_and_recovers(model, feeds, bad, message):
    before = model.run(feeds)
    with pytest.raises(package.Error, match=message):
        model.run(feeds | bad)
    assert_close(model.run(feeds), before, 0)


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
@pytest.mark.parametrize("op_type", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_an_index_out_of_range(agree, op_type, index):
    net = Net()
    x, indices = net.input(4, 1), net.input(values=np.array([[3], [-4]]))
    y = net.op(op_type, x, indices, *[f32([[1], [2]])] * op_type.startswith("Scatter"), name="lookup")
    assert_fails_and_recovers(agree(net, y), net.feeds, {indices: np.array([[0], [index]])}, "'lookup'.*out of range")


def test_sizes_that_contradict_each_other(agree):
    net = Net(a=3, b=3)
    x, y = net.input("a", 2), net.input("b", 2)
    model = agree(net, net.op("Add", x, y, name="sum"))
    assert_fails_and_recovers(model, net.feeds, {y: net.random(5, 2)}, "'sum'.*do not match")


def test_a_shape_from_data_that_does_not_fit(agree):
    net = Net()
    x, shape = net.input(4, 6), net.input(values=np.array([-1, 8]))
    model = agree(net, net.op("Reshape", x, shape), others=[{shape: np.array([0, -1])}])
    assert_fails_and_recovers(model, net.feeds, {shape: np.array([5, 5])}, "cannot reshape")


@pytest.mark.parametrize("size", [2**24, 2**31, 2**62])
def test_an_allocation_that_fails(agree, size):
    net = Net()
    shape = net.input(values=np.array([2, 3]))
    model = agree(net, net.op("Expand", net.input(1), shape))
    assert_fails_and_recovers(model, net.feeds, {shape: np.array([size, size])}, "could not allocate")


def attention(net, x):
    scores = net.op("MatMul", x, net.op("Transpose", x, perm=[0, 2, 1]))
    return net.op("MatMul", net.op("Softmax", scores), x)


EMPTY = {
    "attention": attention,
    "concat": lambda net, x: net.op("Concat", x, x, axis=1),
    "cumulative": lambda net, x: net.op("CumSum", x, 1),
    "matmul": lambda net, x: net.op("MatMul", x, net.random(8, 5)),
    "no terms": lambda net, x: net.op("MatMul", net.op("Transpose", x, perm=[0, 2, 1]), x),
    "norm": lambda net, x: net.op("LayerNormalization", x, net.random(8)),
    "pad": lambda net, x: net.op("Pad", x, [0, 0, 1, 0, 0, 2]),
    "slice": lambda net, x: net.op("Slice", x, [-2], [99], [1]),
    "sum": lambda net, x: net.op("ReduceSum", x, [1]),
}


@pytest.mark.parametrize("pinned", [False, True], ids=["free", "pinned"])
@pytest.mark.parametrize("name", EMPTY)
def test_empty_tensors(agree, name, pinned):
    net = Net(batch=2, length=0)
    x = net.input(2, 0, 8) if pinned else net.input("batch", "length", 8)
    agree(net, EMPTY[name](net, x), others=[] if pinned else [{x: net.random(0, 3, 8)}, {x: net.random(2, 3, 8)}])


def test_the_last_element_of_a_free_axis_broadcasts(agree):
    net = Net(n=5)
    x = net.input("n", 3)
    y = net.op("Div", x, net.op("Slice", x, [-1], [2**62], [0]))
    agree(net, y, others=[{x: net.random(1, 3)}, {x: net.random(0, 3)}])
