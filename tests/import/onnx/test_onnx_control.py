"""Branches, loops, sequences, functions and sizes that depend on data, each from one library."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime, run_planish

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
STEP = {"i": (INT64, []), "go": (BOOL, [])}


def test_branches_of_different_sizes(agree):
    net = Net(n=5)
    x, choice = net.input("n", 3), net.input(values=np.array(True))
    then, otherwise = net.body(), net.body()
    doubled = then.returning(then.op("Concat", x, then.op("Relu", x), axis=0))
    projected = otherwise.returning(otherwise.op("MatMul", x, otherwise.random(3, 7)))
    y = net.op("Exp", net.op("If", choice, then_branch=doubled, else_branch=projected))
    agree(net, y, others=[{choice: np.array(False)}, {x: net.random(0, 3)}, {x: net.random(40, 3)}])


def growing_loop(net):
    """Appends to a tensor until its sum passes a limit, and stacks the sums."""
    x, trips, limit = net.input("n", values=f32([1, 2])), net.input(values=np.array(50)), net.input(values=f32(99))
    body = net.body(**STEP, grown=(FLOAT, [None]))
    total = body.op("ReduceSum", "grown", keepdims=0)
    longer = body.op("Concat", "grown", body.op("Mul", x, body.op("Cast", "i", to=FLOAT)), axis=0)
    graph = body.returning(body.op("Less", total, limit), longer, total)
    return net.op("Loop", trips, np.array(True), x, body=graph, results=2)


def test_a_loop_that_grows_and_stops_itself(agree):
    net = Net()
    others = [{"x1": np.array(1)}, {"x1": np.array(900), "x2": f32(1e9)}, {"x0": f32([5, 6, 7])}]
    agree(net, *growing_loop(net), others=others)


def test_the_commands_run_and_verify_a_loop(planish):
    net = Net()
    path = net.save(planish.folder / "model.onnx", *growing_loop(net))
    planish("compile", path, "-o", "model.so")
    assert_close(run_planish(planish, "model.so", net.feeds), run_onnxruntime(path, net.feeds))
    planish("verify", path, "--inputs", "inputs.npz")


def test_nested_loops_with_weights(agree):
    net = Net(n=4)
    x, trips = net.input("n", 8), net.input(values=np.array(3))
    outer = net.body(**STEP, state=(FLOAT, [None, 8]))
    inner = outer.body(j=(INT64, []), on=(BOOL, []), value=(FLOAT, [None, 8]))
    step = inner.returning(inner.op("Identity", "on"), inner.op("Tanh", inner.op("MatMul", "value", net.random(8, 8))))
    graph = outer.returning(outer.op("Identity", "go"), outer.op("Loop", "i", None, "state", body=step))
    agree(net, net.op("Loop", trips, None, x, body=graph), others=[{trips: np.array(0)}, {x: net.random(9, 8)}])


@pytest.mark.parametrize("attributes", [{"axis": 0}, {"axis": 1}])
def test_a_sequence_built_in_a_loop(agree, attributes):
    net = Net(n=3)
    x, trips = net.input("n", 2), net.input(values=np.array(4))
    body = net.body(**STEP)
    body.graph.input.append(helper.make_tensor_sequence_value_info("list", FLOAT, None))
    repeats = body.op("Add", body.op("Mul", "i", np.eye(2, dtype=np.int64)[attributes["axis"]]), [1, 1])
    graph = body.returning(body.op("Identity", "go"), body.op("SequenceInsert", "list", body.op("Tile", x, repeats)))
    built = net.op("Loop", trips, None, net.op("SequenceEmpty"), body=graph)
    outputs = net.op("ConcatFromSequence", built, **attributes), net.op("SequenceAt", built, np.array(-1))
    agree(net, *outputs, others=[{trips: np.array(1)}, {x: net.random(7, 2)}])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        ("RNN", 1, {}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"clip": 0.7, "input_forget": 1}),
    ],
)
def test_recurrences_of_any_length(agree, op_type, gates, attributes, direction):
    net = Net(steps=6, batch=3)
    count, width = 1 + (direction == "bidirectional"), 20
    x, lengths = net.input("steps", "batch", 5), net.input("batch", values=np.int32([6, 1, 4]))
    weights = [net.random(count, *shape, scale=0.3) for shape in [(gates * width, 5), (gates * width, width)]]
    bias = net.random(count, 2 * gates * width)
    attributes = attributes | {"hidden_size": width, "direction": direction, "results": 2 + (op_type == "LSTM")}
    outputs = net.op(op_type, x, *weights, bias, lengths, **attributes)
    agree(net, *outputs, others=[{x: net.random(17, 1, 5), lengths: np.int32([17])}])


@pytest.mark.parametrize(("op_type", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_an_empty_sequence_ends_in_zeros(agree, op_type, gates, states):
    net = Net()
    x, lengths = net.input(3, 2, 5), net.input(2, values=np.int32([0, 2]))
    weights = [net.random(2, gates * 4, 5), net.random(2, gates * 4, 4), net.random(2, 2 * gates * 4)]
    initial = [net.input(2, 2, 4) for _ in range(states)]
    outputs = net.op(
        op_type, x, *weights, lengths, *initial, hidden_size=4, direction="bidirectional", results=1 + states
    )
    agree(net, *outputs, others=[{lengths: np.int32([0, 0])}])


def test_sizes_from_data_flow_on(agree):
    net = Net(n=50)
    x = net.input("n", 4)
    rows = net.op("Squeeze", net.op("NonZero", net.op("Greater", net.op("Gather", x, 0, axis=1), f32(0))), [0])
    y = net.op("Softmax", net.op("MatMul", net.op("Gather", x, rows), net.random(4, 9)))
    others = [{x: -np.ones((5, 4), np.float32)}, {x: net.random(5000, 4)}, {x: net.random(0, 4)}]
    agree(net, y, net.op("Shape", y), others=others)


def test_non_max_suppression(agree):
    net = Net()

    def scene(count):
        corners = net.random(2, count, 2)
        return np.concatenate([corners, corners + 1 + net.random(2, count, 2) ** 2], 2), net.random(2, 3, count)

    boxes, scores = net.input(2, "n", 4, values=scene(80)[0]), net.input(2, 3, "n", values=scene(80)[1])
    y = net.op("NonMaxSuppression", boxes, scores, [2**62], f32([0.4]), f32([0.1]))
    agree(net, y, others=[dict(zip((boxes, scores), scene(count), strict=True)) for count in (1, 300)])


def test_a_function_with_attributes(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "local": 1]>
        net (float[n] x) => (float[n] y) { h = local.Leak <slope = 0.25> (x)  y = local.Leak (h) }
        <domain: "local", opset_import: ["": 20]>
        Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
    """)
    model.ir_version = 99
    (y,) = package.InferenceSession(model.SerializeToString()).run(None, {"x": f32([-8, 3])})
    assert y.tolist() == [-1, 3]


def test_random_numbers_have_their_distribution_and_differ_by_run(tmp_path):
    net = Net()
    x = net.input(values=np.full(40000, 0.3, np.float32))
    outputs = [
        net.op("RandomNormalLike", x, mean=2.0, scale=3.0),
        net.op("RandomUniformLike", x, low=-1.0, high=5.0),
        net.op("Bernoulli", x),
        net.op("Multinomial", np.log(f32([[0.2, 0.5, 0.3]])), sample_size=40000),
    ]
    model = package.compile(net.save(tmp_path / "model.onnx", *outputs))
    first, second = model(net.feeds[x]), model(net.feeds[x])
    np.testing.assert_allclose([y.mean() for y in first], [2, 2, 0.3, 1.1], rtol=0.04)
    np.testing.assert_allclose([y.std() for y in first], [3, 3**0.5, 0.21**0.5, 0.7], rtol=0.02)
    assert all(abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.03 for a, b in zip(first, second, strict=True))


def test_a_loop_without_a_condition_may_still_break(agree):
    net = Net()
    body = net.body(**STEP)
    graph = body.returning(body.op("Less", "i", np.array(2)), body.op("Identity", "i"))
    agree(net, net.op("Loop", net.input(values=np.array(5)), None, body=graph))


def test_lists_that_a_loop_slices_from_a_tensor(agree):
    """As in PyTorch's export of EmbeddingBag."""
    net = Net()
    rows, offsets = net.input(6, 2), net.input(values=np.array([0, 2, 6]))
    body = net.body(**STEP, bag=(INT64, [1]))
    first, second = body.op("Add", "bag", [1]), body.op("Add", "bag", [2])
    start, end = body.op("Slice", offsets, "bag", first), body.op("Slice", offsets, first, second)
    ones = body.op("Expand", f32(1), body.op("Concat", end, [2], axis=0))
    total = body.op("ReduceSum", body.op("Concat", body.op("Slice", rows, start, end), ones, axis=0), [0])
    graph = body.returning(body.op("Identity", "go"), first, total)
    agree(net, *net.op("Loop", np.array(2), None, [0], body=graph, results=2), others=[{offsets: np.array([1, 1, 4])}])
