"""InferenceSession beside ONNX Runtime's, and the ONNX backend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import planish
from planish import onnx_backend
from support.nets import Net, f32


@pytest.fixture
def path(tmp_path):
    net = Net(batch=2)
    x, y = net.input("batch", 3, name="x"), net.input(None, 3, name="y", values=net.random(2, 3))
    outputs = net.op("Add", x, y, outputs=["sum"]), net.op("MatMul", x, net.random(3, 400), outputs=["product"])
    model = net.model(*outputs)
    onnx.helper.set_model_props(model, {"voice": "alto"})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    return tmp_path / "model.onnx"


FEEDS = {"x": f32([[1, 2, 3], [4, 5, 6]]), "y": f32([[1, 0, 1], [0, 1, 0]])}


def test_switching_is_one_line(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, theirs = (
        module.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        for module in (planish, onnxruntime)
    )
    for method in ("get_inputs", "get_outputs"):
        described = [[(a.name, a.type, a.shape) for a in getattr(each, method)()] for each in (ours, theirs)]
        assert described[0] == described[1]
    assert ours.get_modelmeta().custom_metadata_map == theirs.get_modelmeta().custom_metadata_map
    as_lists = {name: value.tolist() for name, value in FEEDS.items()}
    broadcasting = FEEDS | {"y": f32([[7, 8, 9]])}
    for names, feeds in [(None, FEEDS), (["product", "sum"], as_lists), ([], broadcasting)]:
        for actual, expected in zip(ours.run(names, feeds), theirs.run(names, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (["total"], FEEDS, "no output named 'total'; expected 'sum', 'product'"),
        (None, FEEDS | {"z": f32(1)}, "no input named 'z'; expected 'x', 'y'"),
        (None, {"x": FEEDS["x"]}, r"input 'y' is missing; expected tensor\(float\)"),
        (None, FEEDS | {"y": np.ones((2, 3))}, "input 'y': expected f32"),
        (None, FEEDS | {"y": f32(np.ones((2, 4)))}, "input 'y': expected f32"),
        (None, FEEDS | {"y": f32(np.ones((5, 3)))}, "do not match"),
    ],
)
def test_mistakes_leave_it_usable(path, names, feeds, message):
    session = planish.InferenceSession(path)
    with pytest.raises(planish.Error, match=message):
        session.run(names, feeds)
    np.testing.assert_array_equal(session.run(["sum"], FEEDS)[0], FEEDS["x"] + FEEDS["y"])


def test_axes_that_are_inputs_are_compiled_for(tmp_path):
    net = Net()
    x, axes = net.input(2, 3, 4), net.input(values=np.array([0]), name="axes")
    path = net.save(tmp_path / "model.onnx", net.op("ReduceMax", x, axes, keepdims=0))
    with pytest.raises(planish.Error, match="depends on the data of axes; make it a constant, or use InferenceSession"):
        planish.compile(path)
    session = planish.InferenceSession(path)
    assert session.specialized_inputs == ["axes"]
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda axis: session.run(None, net.feeds | {axes: [axis]})[0], [0, 1, 2, -1, 0, 1])
    for axis, y in zip([0, 1, 2, -1, 0, 1], results, strict=True):
        np.testing.assert_array_equal(y, net.feeds[x].max(axis))


def test_an_unknown_operator_is_refused_at_once():
    net = Net()
    model = net.model(net.op("Fold", net.input(2), domain="example", name="paper"))
    with pytest.raises(planish.Error, match=r"example\.Fold: paper"):
        planish.InferenceSession(model.SerializeToString())


def test_the_backend(path):
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA")
    outputs = onnx_backend.run_model(onnx.load(path), list(FEEDS.values()))
    np.testing.assert_array_equal(outputs["sum"], FEEDS["x"] + FEEDS["y"])
    (y,) = onnx_backend.run_node(onnx.helper.make_node("Sub", ["x", "y"], ["z"]), list(FEEDS.values()))
    np.testing.assert_array_equal(y, FEEDS["x"] - FEEDS["y"])
