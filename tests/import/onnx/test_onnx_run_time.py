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


def rotary_positions(net, ids):
    return net.op("RotaryEmbedding", net.input(1, 1, 2, 4), net.random(4, 2), net.random(4, 2), ids)


def microsoft_positions(net, ids):
    return net.microsoft("RotaryEmbedding", net.input(1, 1, 2, 4), ids, net.random(4, 2), net.random(4, 2))


def tokens(net, ids):
    tables = net.random(4, 8), net.random(4, 8), None, net.random(8), net.random(8)
    return net.microsoft("EmbedLayerNormalization", net.op("Cast", ids, to=6), None, *tables, results=2)[0]


def steps(net, ids):
    lengths = net.op("Cast", net.op("Reshape", ids, [2]), to=6)
    return net.op("RNN", net.input(3, 2, 2), net.random(1, 2, 2), net.random(1, 2, 2), None, lengths, hidden_size=2)


IDS = {
    "labels": lambda net, ids: net.op("SoftmaxCrossEntropyLoss", net.input(1, 4, 2), ids),
    "microsoft positions": microsoft_positions,
    "positions": rotary_positions,
    "steps": steps,
    "tokens": tokens,
    "unpooling": lambda net, ids: net.op(
        "MaxUnpool", net.input(1, 1, 2), net.op("Unsqueeze", ids, [0]), kernel_shape=[2], strides=[2]
    ),
}


@pytest.mark.parametrize("case", IDS)
def test_an_id_never_counts_from_the_end(agree, case):
    net = Net(opset=23)
    ids = net.input(values=np.array([[1, 3]]))
    model = agree(net, IDS[case](net, ids))
    for bad in -1, 4:
        assert_fails_and_recovers(model, net.feeds, {ids: np.array([[1, bad]])}, "out of range")


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_an_integer_divided_by_zero(agree, op_type):
    net = Net()
    divisor = net.input(values=np.array([2, -3]))
    model = agree(net, net.op(op_type, [7, 8], divisor))
    assert_fails_and_recovers(model, net.feeds, {divisor: np.array([2, 0])}, "divided by zero")


FAILURES = {
    "index": (lambda net, x: net.op("Gather", x, [9]), "out of range"),
    "indices": (lambda net, x: net.op("GatherElements", x, [1, 9]), "out of range"),
    "reshape": (lambda net, x: net.op("Reshape", x, net.op("Add", [4], [5])), "cannot reshape"),
    "sequence": (lambda net, x: net.op("SequenceAt", net.op("SequenceConstruct", x), np.array(3)), "out of range"),
    "window": (
        lambda net, x: net.op("Reshape", net.conv(net.op("Reshape", x, [1, 1, -1]), 1, 64, [90]), [-1]),
        "window spans",
    ),
}


@pytest.mark.parametrize("size", [7, "n"])
@pytest.mark.parametrize("place", ["then_branch", "else_branch", "loop"])
@pytest.mark.parametrize("case", FAILURES)
def test_a_body_fails_only_if_it_runs(tmp_path, case, place, size):
    build, message = FAILURES[case]
    net = Net(n=7)
    x, runs = net.input(size), net.input(values=np.array(False))
    before = net.op("Softmax", x)
    if place == "loop":
        body = net.body(i=(7, []), go=(9, []), value=(1, [None]))
        y = net.op("Loop", np.array(2), runs, x, body=body.returning(body.op("Identity", "go"), build(body, "value")))
    else:
        bad, good = net.body(), net.body()
        branches = dict.fromkeys(["then_branch", "else_branch"], good.returning(good.op("Identity", x)))
        branches[place] = bad.returning(build(bad, x))
        y = net.op("If", runs if place == "then_branch" else net.op("Not", runs), **branches)
    model = package.compile(net.save(tmp_path / "model.onnx", total := net.op("Add", net.op("Softmax", y), before)))
    powers = np.exp(net.feeds[x])
    assert_close(model.run(net.feeds), {total: 2 * powers / powers.sum()})
    assert_fails_and_recovers(model, net.feeds, {runs: np.array(True)}, message)


def test_what_is_not_supported_is_refused_in_any_branch(tmp_path):
    net = Net()
    x, bad, good = net.input(3), net.body(), net.body()
    branches = bad.returning(bad.op("Relu", x, novelty=1)), good.returning(good.op("Neg", x))
    y = net.op("If", net.input(values=np.array(False)), then_branch=branches[0], else_branch=branches[1])
    with pytest.raises(package.Error, match="'novelty'"):
        package.compile(net.save(tmp_path / "model.onnx", y))
