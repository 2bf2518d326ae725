"""Decoders with a KV cache: through ONNX's operators and spelled out, with past and present or as state."""

import ctypes
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime

HEADS, KV_HEADS, WIDTH = 4, 2, 16


def with_attention(net, queries, keys, values, past):
    attributes = {"q_num_heads": HEADS, "kv_num_heads": KV_HEADS, "is_causal": 1}
    return net.op("Attention", queries, keys, values, None, *past, results=3, **attributes)


def with_query_groups(net, queries, keys, values, past):
    last, total = net.input(values=np.int32([0]), name="last"), net.input(values=np.array(1, np.int32), name="total")
    operands = queries, keys, values, *past, last, total
    return net.microsoft("GroupQueryAttention", *operands, num_heads=HEADS, kv_num_heads=KV_HEADS, results=3)


def spelled_out(net, queries, keys, values, past):
    def heads(x, count):
        return net.op("Transpose", net.op("Reshape", x, [0, 0, count, WIDTH]), perm=[0, 2, 1, 3])

    def repeated(x):
        wide = net.op("Expand", net.op("Unsqueeze", x, [2]), [1, 1, HEADS // KV_HEADS, 1, 1])
        return net.op("Reshape", wide, [0, HEADS, -1, WIDTH])

    present = [
        net.op("Concat", old, heads(new, KV_HEADS), axis=2) for old, new in zip(past, (keys, values), strict=True)
    ]
    transposed = net.op("Mul", net.op("Transpose", repeated(present[0]), perm=[0, 1, 3, 2]), f32(0.25))
    weights = net.op("Softmax", net.op("MatMul", heads(queries, HEADS), transposed))
    return net.op("MatMul", weights, repeated(present[1])), *present


def open_session(folder, library):
    """Returns a function that runs one session of the library's C interface, and fills an array with its output."""
    source, shim = Path(__file__).with_name("one_session.c"), folder / "one_session.so"
    include = source.parents[3] / "include"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-I", include, library, "-o", shim], check=True)
    code = ctypes.CDLL(shim)
    code.run.restype = ctypes.c_char_p

    def run(feeds, result):
        for name, x in feeds.items():
            assert code.set(name.encode(), x.ctypes.data_as(ctypes.c_void_p), x.ndim, x.ctypes.shape) == 0
        if error := code.run(result.ctypes.data_as(ctypes.c_void_p), result.nbytes):
            raise package.Error(error.decode())
        return result

    return run


@pytest.mark.parametrize(
    ("attend", "length"), [(with_attention, "blocks"), (with_query_groups, "n"), (spelled_out, "sequences")]
)
def test_a_decoder_with_past_and_present_or_with_state(tmp_path, attend, length):
    """The state has sizes and inputs of its own, whose names the model may use too."""
    net = Net(opset=23, batch=1, past=0, **{length: 1})
    heads = {"positions": HEADS, "keys": KV_HEADS, "values": KV_HEADS}
    fresh = [net.input("batch", length, count * WIDTH, name=name) for name, count in heads.items()]
    past = [net.input("batch", KV_HEADS, "past", WIDTH) for _ in range(2)]
    y, *present = attend(net, *fresh, past)
    path = net.save(tmp_path / "model.onnx", y, *present)
    plain, stateful = package.compile(path), package.compile(path, stateful=True)
    stateful.export(tmp_path / "model.so")
    run_with_state = open_session(tmp_path, tmp_path / "model.so")
    assert "entries" not in json.loads(stateful.graph_json)
    assert all("dense keys" in model.graph_json for model in (plain, stateful))
    cache = {name: net.feeds[name] for name in past}
    total = 0
    for count in (290, 1, 7, 1):
        total += count
        feeds = {name: net.random(1, count, net.feeds[name].shape[2]) for name in fresh}
        if "last" in net.feeds:
            feeds |= {"last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        expected = run_onnxruntime(path, feeds | cache)
        assert_close(plain.run(feeds | cache), expected)
        assert_close({y: run_with_state(feeds, np.empty(expected[y].shape, np.float32))}, {y: expected[y]})
        cache = {old: expected[new] for old, new in zip(past, present, strict=True)}
    if "last" in net.feeds:
        with pytest.raises(package.Error, match="must count the positions in the session's state"):
            run_with_state(feeds, np.empty_like(expected[y]))
    with pytest.raises(package.Error, match="remembers nothing between calls"):
        stateful.run(feeds)


@pytest.mark.parametrize("sizes", [("one", 1, 3, 5), (1, "one", 3, 5), ("one", "one", 3, 5)])
def test_a_mask_with_a_free_size_where_the_queries_have_a_fixed_one(agree, sizes):
    net = Net(opset=23, one=1)
    agree(
        net, net.op("Attention", net.input(1, 1, 3, 4), net.input(1, 1, 5, 4), net.input(1, 1, 5, 4), net.input(*sizes))
    )


def test_state_needs_a_cache(tmp_path):
    net = Net()
    with pytest.raises(package.Error, match="needs a KV cache"):
        package.compile(net.save(tmp_path / "model.onnx", net.op("Relu", net.input(3))), stateful=True)


def test_state_refuses_a_chosen_size_with_one_of_its_names(tmp_path):
    net = Net(n=1, past=0)
    past, rows = net.input(1, 1, "past", 4), net.input(1, 1, "n", 4)
    path = net.save(tmp_path / "model.onnx", net.op("Concat", past, rows, axis=2), net.op("Relu", rows))
    with pytest.raises(package.Error, match="a size named 'blocks'"):
        package.compile(path, stateful=True, shape={rows: [1, 1, "blocks", 4]})
    with pytest.raises(package.Error, match="give only one"):
        package.compile(path, stateful=True, context=8)


def test_a_value_that_causality_hides_still_spoils_the_result(tmp_path):
    """The operator is defined with a mask, and zero times NaN is NaN."""
    net = Net(opset=23)
    values = net.random(1, 1, 20, 4)
    values[0, 0, 19, 1] = np.nan
    y = net.op("Attention", net.input(1, 1, 20, 4), net.input(1, 1, 20, 4), net.input(values=values), is_causal=1)
    expected = ReferenceEvaluator(net.model(y)).run(None, net.feeds)[0]
    assert np.isnan(expected[0, 0, 0]).tolist() == [False, True, False, False]
    assert_close(package.compile(net.save(tmp_path / "model.onnx", y)).run(net.feeds), {y: expected})


def test_verify_allows_for_large_scores(check):
    net = Net()
    queries, keys = (net.input(values=net.random(*shape, scale=2)) for shape in [(2, 9, 32), (2, 32, 70)])
    weights = net.op("Softmax", net.op("MatMul", queries, keys))
    check(net, net.op("MatMul", weights, net.input(2, 70, 8)))
