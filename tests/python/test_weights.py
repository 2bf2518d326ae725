"""Weights by name. The oracle is ONNX Runtime, on a model whose initialisers were edited."""

import contextlib
import itertools
import json
import pickle
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import planish as pl
from support.nets import Net, assert_close, f32, run_onnxruntime

FILTERS, NORM, MATRIX, TIED, SHAPE, FACTOR = "w0", ["w1", "w2", "w3", "w4"], "w6", "w7", "w5", "w8"


class Network:
    """A convolution with a batch norm, a product with a ragged last panel, a tied weight, and constants."""

    def __init__(self, folder):
        net = Net()
        x = net.batch_norm(net.conv(net.input(2, 3, 4, 4, name="data"), 3, 5, (3, 3), bias=False), 5)
        x = net.op("MatMul", net.op("Reshape", net.op("Relu", x), [2, 20]), net.random(20, 83))
        x = net.op("Relu", net.op("Mul", net.op("Add", net.op("Sin", x), net.random(83)), f32(0.5)))
        table = net.op("Constant", value=numpy_helper.from_array(net.random(83)))
        self.path = net.save(folder / "model.onnx", net.op("Add", net.op("Sub", net.op("Abs", x), TIED), table))
        self.folder, self.feeds = folder, net.feeds
        self.initializers = initializers_of(self.path)
        self.constants = {table: numpy_helper.to_array(net.graph.node[-4].attribute[0].t)}
        self.weights = {name: self.initializers[name] for name in [FILTERS, *NORM, MATRIX, TIED]}
        model = pl.compile(self.path)
        model.export(folder / "whole.so", graph=folder / "whole.json")
        model.export(folder / "bare.so", graph=folder / "bare.json", params=folder / "bare.params")

    def changed(self, *names):
        return {name: self.initializers[name] * f32(1.5) + f32(0.25) for name in names}

    def check(self, module, changes=None):
        assert_close(module.run(self.feeds), run_edited(self.path, changes or {}, self.feeds))


def initializers_of(path):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def edited(path, changes):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.name in changes:
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(changes[tensor.name]), tensor.name))
    return model.SerializeToString()


def run_edited(path, changes, feeds):
    return run_onnxruntime(edited(path, changes), feeds)


def assert_same_weights(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(np.asarray(actual[name]), np.asarray(values), name, strict=True)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return Network(tmp_path_factory.mktemp("weights"))


class OnlyDlpack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


def test_a_model_gives_copies_of_its_own_weights(network):
    model = pl.compile(network.path)
    params = model.get_params()
    assert_same_weights(params, network.weights)
    params[MATRIX][:] = 0
    assert_same_weights(model.get_params(), network.weights)


def test_each_weight_changes_alone_and_changes_add_up(network):
    model, changes = pl.compile(network.path), {}
    for name, kind in zip(network.weights, itertools.cycle([np.copy, pl.array, OnlyDlpack, np.asfortranarray])):
        changes |= network.changed(name)
        model.load_params({name: kind(changes[name])})
        network.check(model, changes)
    assert_same_weights(model.get_params(), changes)


def test_arrays_are_copied(network):
    model, changes = pl.compile(network.path), network.changed(FILTERS)
    model.load_params(changes)
    changes[FILTERS][:] = 0
    model.load_params(network.changed(NORM[0]))
    network.check(model, network.changed(FILTERS, NORM[0]))


@pytest.mark.parametrize("kind", ["model", "library"])
def test_a_mistake_leaves_all_the_old_weights(network, kind):
    module = pl.compile(network.path) if kind == "model" else pl.load_module(network.folder / "whole.so")
    matrix, folded = network.weights[MATRIX], network.changed(FILTERS, *NORM)
    for wrong, error, words in [
        ({"w66": matrix}, pl.Error, "no weight 'w66'.*nearest is 'w6'"),
        ({MATRIX: matrix.T}, pl.Error, r"'w6': expected f32\[20,83\], got f32\[83,20\]"),
        ({MATRIX: matrix.astype("f8")}, pl.Error, r"'w6': expected f32\[20,83\], got f64"),
        ({MATRIX: "text"}, TypeError, "weight 'w6'"),
        ({6: matrix}, TypeError, "name of a weight"),
        ({FACTOR: f32(2)}, pl.Error, "'w8' differs.*give it to compile"),
        ({SHAPE: np.array([-1, 20])}, pl.Error, "'w5' differs"),
        (folded | {NORM[0]: f32([np.inf] * 5)}, pl.Error, "these hold inf"),
        ({"w0@0123456789abcdef.0": matrix}, pl.Error, "packed for another model"),
    ]:
        with pytest.raises(error, match=words):
            module.load_params(network.changed(TIED) | wrong)
    network.check(module)


def test_a_changed_model_is_what_it_exports_pickles_and_inlines(network, tmp_path):
    model, changes, x = pl.compile(network.path), network.changed(FILTERS, TIED), network.feeds["data"]
    pending = model(pl.array(x))
    model.load_params(changes)
    [before], [after] = (run_edited(network.path, each, network.feeds).values() for each in ({}, changes))
    assert_close({"y": np.asarray(pending)}, {"y": before})
    assert_close({"y": pl.compile(lambda x: model(x), [x])(x)}, {"y": after})
    model.export(tmp_path / "changed.so")
    for module in pl.load_module(tmp_path / "changed.so"), pickle.loads(pickle.dumps(model)), model.with_threads(1):
        network.check(module, changes)


def test_a_model_with_packed_weights_does_not_use_its_first_ones(network, tmp_path):
    model, changes = pl.compile(network.path), network.changed(*network.weights)
    pl.pack(changes | network.constants, network.folder / "bare.json", tmp_path / "new.params")
    model.load_params(tmp_path / "new.params")
    assert_same_weights(model.get_params(), pl.load(tmp_path / "new.params"))
    with pytest.raises(pl.Error, match="last given packed"):
        pl.compile(lambda x: model(x), [network.feeds["data"]])
    with pytest.raises(pl.Error, match="packed together with"):
        model.load_params({FILTERS: network.weights[FILTERS]})
    model.export(tmp_path / "new.so", params=tmp_path / "again.params")
    assert (tmp_path / "again.params").read_bytes() == (tmp_path / "new.params").read_bytes()
    model.load_params(changes)
    model.load_params({FILTERS: network.weights[FILTERS]})
    network.check(model, changes | {FILTERS: network.weights[FILTERS]})


def test_threads_lose_no_change(network):
    model, changes = pl.compile(network.path), network.changed(*network.weights)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: model.load_params({name: changes[name]}), changes))
    network.check(model, changes)


def test_a_library_takes_weights_by_name(network):
    module, changes = pl.load_module(network.folder / "whole.so"), network.changed(MATRIX)
    module.load_params(changes)
    network.check(module, changes)
    with pytest.raises(pl.Error, match=r"'w0' is packed together with .*'w1'"):
        module.load_params(network.changed(FILTERS))
    module.load_params(network.changed(FILTERS, *NORM))
    network.check(module, network.changed(FILTERS, *NORM, MATRIX))
    with pytest.raises(pl.Error, match="is missing"):
        pl.load_module(network.folder / "bare.so", params=changes)
    with pytest.raises(pl.Error, match="holds no weights"):
        pl.load_module(network.folder / "bare.so").get_params()


def test_a_parameter_file_is_a_tensor_file(network, planish, tmp_path):
    path = network.folder / "bare.params"
    params = pl.load(path)
    own = {name: values for name, values in params.items() if "@" not in name}
    assert_same_weights(own, {name: network.weights[name] for name in (MATRIX, TIED)})
    assert_same_weights(pl.load_module(network.folder / "whole.so").get_params(), params)
    changes = network.changed(MATRIX)
    network.check(pl.load_module(network.folder / "bare.so", params=params | changes), changes)
    with pytest.raises(pl.Error, match="given both"):
        pl.load_module(network.folder / "bare.so", params=params | network.weights)

    assert {tensor["name"] for tensor in planish.json("inspect", path)["tensors"]} == params.keys()
    planish("convert", path, "params.safetensors")
    planish("pack", "params.safetensors", "--for", network.folder / "bare.so", "-o", "again.params")
    assert (tmp_path / "again.params").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("target", ["x86-64-v4", "aarch64", "opencl"])
def test_matrices_are_unpacked_for_any_target(target, tmp_path):
    net = Net()
    x = net.op("MatMul", net.input(3, 7), net.random(7, 70))
    x = net.op("Gemm", net.op("Relu", x), net.random(64, 70), net.random(64), transB=1)
    path = net.save(tmp_path / "m.onnx", net.op("MatMul", net.op("Cast", x, to=10), net.random(64, 1).astype("f2")))
    pl.compile_library(path, tmp_path / "m.so", params=tmp_path / "m.params", target=target, optimize="size")
    assert_same_weights(pl.load(tmp_path / "m.params"), initializers_of(path))


@pytest.mark.parametrize(("shape", "groups"), [((48, 16, 3, 3), 3), ((20, 1, 3, 3), 20), ((1, 37, 3, 3), 1)])
def test_the_filters_of_depthwise_passes_are_unpacked(shape, groups, tmp_path):
    net = Net()
    filters = net.random(*shape)
    layer = net.op("Conv", net.input(1, shape[1] * groups, 5, 5), filters, group=groups)
    pl.compile(net.save(tmp_path / "model.onnx", layer)).export(tmp_path / "model.so", params=tmp_path / "model.params")
    np.testing.assert_array_equal(pl.load(tmp_path / "model.params")["w0"], filters)


def test_a_damaged_parameter_file_is_refused(network):
    whole = (network.folder / "bare.params").read_bytes()
    start = len(whole) - 24 - struct.unpack("<Q", whole[-24:-16])[0]
    with pytest.raises(pl.Error, match="truncated"):
        pl.load(whole[:-1])
    with pytest.raises(pl.Error, match="truncated"):
        pl.load_module(network.folder / "bare.so", params=whole[:-1])
    for damaged in whole[:8] + b"\3" + whole[9:], whole[:-16] + b"\3" + whole[-15:]:
        with pytest.raises(pl.Error, match="unknown version 3"):
            pl.load(damaged)
    refused = 0
    for at in (at for at in range(start, len(whole) - 24) if whole[at : at + 1].isdigit()):
        try:
            pl.eval(pl.load(whole[:at] + b"9" + whole[at + 1 :]))
        except pl.Error:
            refused += 1
    assert refused > 20


def test_compile_and_pack_take_a_dict_or_a_tensor_file(network, tmp_path):
    changes, bare, new = network.changed(FILTERS, TIED), network.folder / "bare.so", tmp_path / "new.params"
    with_constant = changes | network.changed(FACTOR)
    network.check(pl.compile(network.path, weights=with_constant), with_constant)
    np.savez(tmp_path / "changes.npz", **changes)
    for source, weights in [
        (network.path, changes),
        (network.path, tmp_path / "changes.npz"),
        (network.initializers | network.constants | changes, None),
    ]:
        pl.pack(source, bare, new, weights=weights)
        network.check(pl.load_module(bare, params=new), changes)
        new.unlink()
    pl.pack(network.changed(MATRIX), network.folder / "whole.so", new)
    network.check(pl.load_module(bare, params=new), network.changed(MATRIX))
    for call, words in [
        (lambda: pl.pack(network.path, bare, new, weights=with_constant), "do not fit"),
        (lambda: pl.pack(changes, bare, new), "packed together with"),
        (lambda: pl.compile(network.path, weights={"w66": f32([1, 2])}), "no weight 'w66'"),
        (lambda: pl.compile(network.path, weights={TIED: f32([1, 2])}), r"expected f32\[83\]"),
        (lambda: pl.compile(network.path, weights={}), "empty"),
    ]:
        with pytest.raises(pl.Error, match=words):
            call()


def test_the_parts_load_back_in_every_combination(network):
    def forms(path):
        return [path, str(path), path.read_bytes(), files.enter_context(path.open("rb"))]

    expected = run_edited(network.path, {}, network.feeds)
    params = network.folder / "bare.params"
    with contextlib.ExitStack() as files:
        for name in ("whole", "bare"):
            library, graph = network.folder / f"{name}.so", network.folder / f"{name}.json"
            graphs = [None, *forms(graph), graph.read_text(), network.folder / "bare.json"]
            weights = [
                *forms(params),
                pl.load(params),
                pl.load(network.path),
                *[None] * (name == "whole"),
            ]
            for *parts, is_later in itertools.product(forms(library), graphs, weights, [False, True]):
                for part in parts:
                    getattr(part, "seek", lambda _: None)(0)
                module = pl.load_module(*parts[:2], None if is_later else parts[2], threads=1)
                if is_later and parts[2] is not None:
                    module.load_params(parts[2])
                assert_close(module.run(network.feeds), expected)
    for source, given in itertools.product([network.folder / "bare.so", network.path], [params, pl.load(params)]):
        network.check(pl.load_model(source, params=given))
    network.check(pl.load_model(network.path, params=network.changed(FILTERS)), network.changed(FILTERS))


def test_the_runtime_package_takes_a_dict_or_says_what_it_needs(network):
    program = f"""
import sys, planish_runtime
module = planish_runtime.load_module({str(network.folder / "whole.so")!r})
sys.modules["planish"] = None
try:
    module.load_params({{}})
except planish_runtime.Error as error:
    print(error)
del sys.modules["planish"]
print(module.get_params()["w7"].shape)
"""
    refusal, shape = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert "need libplanish" in refusal
    assert shape == "(83,)"


def test_pack_survives_a_change_of_importer(network, tmp_path):
    """Another hash of the imported graph stands for a release that spelt the operators differently."""
    description = json.loads((network.folder / "bare.json").read_text())
    description["recipe"]["model"] = "0" * 16
    layout = 0xCBF29CE484222325
    for byte in json.dumps(description["recipe"], sort_keys=True, separators=(",", ":")).encode():
        layout = (layout ^ byte) * 0x100000001B3 % 2**64
    (tmp_path / "old.json").write_text(json.dumps(description | {"layout": f"{layout:016x}"}))
    changes = network.changed(FILTERS, MATRIX)
    (tmp_path / "new.onnx").write_bytes(edited(network.path, changes))
    pl.pack(tmp_path / "new.onnx", tmp_path / "old.json", tmp_path / "new.params")
    header = (network.folder / "bare.params").read_bytes()[:24]
    params = header + (tmp_path / "new.params").read_bytes()[24:]
    network.check(pl.load_module(network.folder / "bare.so", params=params), changes)

    other_operator = onnx.load(network.path)
    other_operator.graph.node[2].op_type = "Tanh"
    for other in edited(network.path, network.changed(FACTOR)), other_operator.SerializeToString():
        (tmp_path / "other.onnx").write_bytes(other)
        with pytest.raises(pl.Error, match="do not fit"):
            pl.pack(tmp_path / "other.onnx", tmp_path / "old.json", tmp_path / "other.params")


def test_a_weight_that_also_decides_the_graph_is_a_constant(tmp_path):
    net = Net()
    resized = net.op("Resize", net.input(1, 1, 2, 2), None, f32([1, 1, 2, 2]))
    model = pl.compile(net.save(tmp_path / "m.onnx", net.op("Mul", resized, "w0")))
    model.load_params(model.get_params())
    with pytest.raises(pl.Error, match="constant that the code was compiled for"):
        model.load_params({"w0": f32([1, 1, 3, 2])})
    assert_close(model.run(net.feeds), run_onnxruntime(tmp_path / "m.onnx", net.feeds))


def test_weights_inside_branches(tmp_path):
    """Both branches read an outer weight, and each has one of its own under the same name."""
    net = Net()
    x, sides = net.op("Add", net.input(12, name="x"), net.random(12)), [net.body(), net.body()]
    for side in sides:
        side.graph.initializer.append(numpy_helper.from_array(net.random(12), "own"))
    then, otherwise = (side.returning(side.op("Sub", side.op("Mul", x, "w0"), "own")) for side in sides)
    y = net.op("If", net.input(values=np.array(True), name="flag"), then_branch=then, else_branch=otherwise)
    model = pl.compile(net.save(tmp_path / "m.onnx", y))
    names = [f"node1.{side}_branch.own" for side in ("then", "else")]
    assert_same_weights(model.get_params(), pl.load(tmp_path / "m.onnx"))
    new = {name: net.random(12) for name in ("w0", *names)}
    model.load_params(new)
    compiled = pl.compile(tmp_path / "m.onnx", weights=new)
    for each, (flag, own) in itertools.product([model, compiled], zip([True, False], names, strict=True)):
        expected = (net.feeds["x"] + new["w0"]) * new["w0"] - new[own]
        assert_close(each.run(net.feeds | {"flag": np.array(flag)}), {y: expected})


def test_int8_is_calibrated_again_or_refused(tmp_path):
    net = Net()
    hidden = net.op("Relu", net.op("MatMul", net.input(64, 64), net.random(64, 64)))
    path = net.save(tmp_path / "m.onnx", net.op("MatMul", hidden, net.random(64, 64)))
    model = pl.compile(path, precision="int8", calibrate=net.feeds)
    changes = {"w0": net.random(64, 64, scale=30)}  # With the old ranges, most hidden values would saturate.
    model.load_params(changes)
    expected = run_edited(path, changes, net.feeds)
    assert_close(model.run(net.feeds), expected, 0.05)
    model.export(tmp_path / "m.so", params=tmp_path / "m.params")
    module = pl.load_module(tmp_path / "m.so", params=pl.load(tmp_path / "m.params"))
    with pytest.raises(pl.Error, match="calibrated for other weights"):
        module.load_params(initializers_of(path))
    assert_close(module.run(net.feeds), model.run(net.feeds), 0)


def test_a_language_model(chat_folder, planish, tmp_path):
    planish("convert", chat_folder, "model.gguf", "--quantize", "q8_0")
    path, feeds = tmp_path / "model.gguf", {"tokens": np.array([1, 5, 9]), "logits_at": np.array([2])}
    model = pl.compile(path, optimize="size")
    params, logits = model.get_params(), model.run(feeds)["logits"]
    assert params["blk.0.attn_q+attn_k+attn_v.weight"].dtype == np.uint8
    with pytest.raises(pl.Error, match="reordered"):
        model.load_params({"blk.0.attn_q.weight": params["blk.0.attn_q+attn_k+attn_v.weight"]})
    doubled = {"output_norm.weight": params["output_norm.weight"] * 2}
    model.load_params(params | doubled)
    assert_close(model.run(feeds), {"logits": 2 * logits})

    model.export(tmp_path / "model.so", params=tmp_path / "model.params")
    pl.pack(path, tmp_path / "model.so", tmp_path / "packed.params", weights=doubled)
    assert (tmp_path / "packed.params").read_bytes() == (tmp_path / "model.params").read_bytes()
    assert_close(
        pl.load_module(tmp_path / "model.so", params=pl.load(tmp_path / "model.params")).run(feeds),
        {"logits": 2 * logits},
    )
    for given, factor in (tmp_path / "model.params", 2), (params, 1):
        language = pl.load_language_model(tmp_path / "model.so", params=given)
        assert_close({"logits": language.logits([1, 5, 9])}, {"logits": factor * logits[0]})
