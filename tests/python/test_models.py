"""Compiling, calling and deploying from Python."""

import ctypes
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planish as pl
from support.arrays import ALL_TYPES, assert_near, assert_same, lazy, sample
from support.nets import Net, assert_close, run_onnxruntime


def save_network(path, seed=0, width=17):
    net = Net(seed=seed, batch=2)
    x = net.op("Relu", net.conv(net.input("batch", 3, 8, 8, name="data"), 3, width, [3, 3]), outputs=["features"])
    net.save(path, net.op("Add", net.op("GlobalAveragePool", x), net.input(1, name="offset"), outputs=["scores"]), x)
    return net.feeds, run_onnxruntime(path, net.feeds)


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_network("model.onnx")


def test_profile_names_the_nodes(network):
    feeds, _ = network
    model = pl.compile("model.onnx", threads=1)
    profile = pl.profile(model, feeds, seconds=0.01)
    conv = next(step for step in profile.steps if step.flops)
    assert [(node.name, node.op_type) for node in conv.nodes] == [("node0", "Conv"), ("node1", "Relu")]
    assert conv.flops == 2 * (2 * 6 * 6 * 17) * (3 * 3 * 3)
    assert [step.seconds for step in profile.steps] == profile.timing.step_seconds
    assert "node0 (Conv) + node1 (Relu)" in str(profile)
    with pytest.raises(pl.Error, match="input 'offset' is missing"):
        pl.profile(model, {"data": feeds["data"]})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"opt_level": 0},
        {"exact": True, "optimize": "size", "libs": "cblas", "threads": 1},
        {"shape": {"data": (2, 3, "h", 8)}},
    ],
    ids=str,
)
def test_compile_export_and_load(network, tmp_path, options):
    feeds, expected = network
    model = pl.compile(tmp_path / "model.onnx", **options)
    assert_close(model.run(feeds), expected)
    model.export("model.so")
    module = pl.load_module("model.so")
    assert_close(module.run(feeds), expected)
    assert module.inputs[0].shape == options.get("shape", {}).get("data", ("batch", 3, 8, 8))
    assert [(output.name, output.dtype) for output in module.outputs] == [
        ("scores", pl.float32),
        ("features", pl.float32),
    ]


@pytest.mark.parametrize("form", ["paths", "bytes", "files"])
def test_three_parts(network, tmp_path, form):
    feeds, expected = network
    pl.compile("model.onnx").export("m.so", graph="m.json", params="m.params")
    paths = [tmp_path / name for name in ("m.so", "m.json", "m.params")]
    with paths[0].open("rb") as library, paths[1].open("rb") as graph, paths[2].open("rb") as params:
        parts = {
            "paths": paths,
            "bytes": [paths[0].read_bytes(), paths[1].read_text(), bytearray(paths[2].read_bytes())],
            "files": [library, graph, params],
        }[form]
        module = pl.load_module(*parts[:2])
        module.set_input("data", feeds["data"])
        module.set_input(offset=feeds["offset"])
        with pytest.raises(pl.Error, match="load_params"):
            module.run()
        module.load_params(parts[2])
    module.run()
    assert_close({"scores": module.get_output(0), "features": module.get_output("features")}, expected)


def test_new_weights_and_foreign_ones(network):
    feeds, expected = save_network("retrained.onnx", seed=1)
    save_network("wider.onnx", width=18)
    pl.compile("model.onnx").export("m.so", graph="m.json", params="m.params")
    pl.compile("wider.onnx").export("w.so", graph="w.json", params="w.params")
    pl.pack("retrained.onnx", "m.json", "new.params")
    module = pl.load_module("m.so", params="new.params")
    for foreign, message in [("w.params", "another model"), ("m.json", "not a Planish"), (b"", "empty")]:
        with pytest.raises(pl.Error, match=message):
            module.load_params(foreign)
    assert_close(module.run(feeds), expected)
    with pytest.raises(pl.Error, match="does not belong"):
        pl.load_module("m.so", "w.json")
    with pytest.raises(pl.Error, match="do not fit"):
        pl.pack("wider.onnx", "m.so", "other.params")


def test_the_runtime_package_holds_no_compiler():
    maps = subprocess.check_output(
        [sys.executable, "-c", "import planish_runtime; print(open('/proc/self/maps').read())"], text=True
    )
    assert "libplanish_runtime" in maps
    assert "LLVM" not in maps


def test_system_libraries(network, tmp_path):
    feeds, expected = network
    pl.compile("model.onnx").export("first.so", name="some_network", system_lib=True)
    pl.compile(lambda x: x * 2, [[1.0]], name="some_function").export("second.so", system_lib=True)
    pl.compile(lambda x: x, [[1.0]]).export("ordinary.so")
    with pytest.raises(KeyError, match="some_network"):
        pl.system_lib()["some_network"]
    earlier = list(pl.system_lib())
    for name in ("first.so", "second.so", "ordinary.so"):
        ctypes.CDLL(str(tmp_path / name))
    assert list(pl.system_lib()) == [*earlier, "some_network", "some_function"]
    assert_close(pl.system_lib()["some_network"].run(feeds), expected)
    assert pl.system_lib()["some_function"](np.float32([4])) == 8


class OnlyDlpack:
    def __init__(self, values, device=1):
        self.values, self.device = values, device

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDlpack])
def test_inputs_are_read_in_place_and_outputs_are_kept(wrap):
    x = np.zeros(3, np.float32)
    model = pl.compile(lambda x: x + 1, [x])
    model.set_input(0, wrap(x))
    first = model.run()["output"]
    x += 5
    assert (model.run()["output"].tolist(), first.tolist()) == ([6] * 3, [1] * 3)


@pytest.mark.models
def test_pytorch_tensors():
    import torch

    for dtype in ("float32", "bfloat16", "bool"):
        x = torch.zeros((2, 3), dtype=getattr(torch, dtype), requires_grad=dtype == "float32")
        model = pl.compile(lambda x: x + x, [x])
        model.set_input(x=x)
        x.detach().fill_(1)
        assert_same(model.run()["output"], np.full((2, 3), 2).astype(dtype))
        assert torch.equal(torch.from_dlpack(pl.array(x)), x)


@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_every_type_and_layout(dtype):
    x = sample((3, 5), dtype)
    model = pl.compile(lambda x: x[::-1], [lazy(x)])
    misaligned = np.frombuffer(b"\0" + x.tobytes(), dtype, offset=1).reshape(x.shape)
    for given in (x, np.asfortranarray(x), x[::-1].copy()[::-1], misaligned):
        assert_same(model(given), x[::-1])
    in_place, strided = x.copy(), np.zeros((5, 3), dtype).T
    model(in_place, strided)
    model(in_place, in_place)
    assert_same(strided, x[::-1])
    assert_same(in_place, x[::-1])


def test_wrong_arguments(network):
    feeds, expected = network
    model = pl.compile("model.onnx")
    data, offset = feeds.values()
    for mistake, error, message in [
        (lambda: model.run(feeds | {"data": data.astype("f8")}), ValueError, r"expected f32\[batch,3,8,8\], got f64"),
        (lambda: model.run(feeds | {"data": data[0]}), ValueError, r"got f32\[3,8,8\]"),
        (lambda: model.run(feeds | {"data": data.astype(object)}), ValueError, "input 'data'.*object"),
        (lambda: model.run(feeds | {"data": OnlyDlpack(data, device=2)}), ValueError, "another device"),
        (lambda: model.run(feeds | {"data": "text"}), TypeError, "input 'data'"),
        (lambda: model.run(feeds | {"data": None}), TypeError, "input 'data'"),
        (lambda: model.run(feeds | {"image": data}), ValueError, "expected 'data', 'offset'"),
        (lambda: model.run({"data": data}), ValueError, "'offset' is missing"),
        (lambda: model.run(), ValueError, "not been set"),
        (lambda: model(data), ValueError, "1 were given"),
        (lambda: model(data, offset, expected["scores"][:1], expected["features"]), ValueError, "output 'scores'"),
        (
            lambda: model(data, offset, np.broadcast_to(offset, (2, 17, 1, 1)), expected["features"]),
            ValueError,
            "writable",
        ),
        (lambda: model.set_input(2, data), ValueError, "no input 2"),
        (lambda: model.get_output(0), ValueError, "after run"),
        (lambda: model.export("model.onnx"), ValueError, "overwritten"),
        (lambda: pl.load_module("model.onnx"), ValueError, "neither a library"),
        (lambda: pl.compile("model.onnx", opt_level=4), ValueError, "0 to 3"),
        (lambda: pl.compile("model.onnx", target="z80"), ValueError, "x86-64-v3"),
        (lambda: pl.compile("model.onnx", shape={"data": (-1, 3, 8, 8)}), ValueError, "a name"),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    assert_close(model.run(feeds), expected)


def test_another_architecture_exports_but_does_not_run(network):
    target = "x86-64-v3" if platform.machine() == "aarch64" else "aarch64"
    assert not pl.is_available(target)
    model = pl.compile("model.onnx", target=target)
    assert model.inputs[0].shape == ("batch", 3, 8, 8)
    with pytest.raises(pl.Error, match="cannot run code"):
        model.run(network[0])
    model.export("foreign.so")
    with pytest.raises(pl.Error, match="this machine is"):
        pl.load_module("foreign.so")


def test_threads_share_a_model(network):
    feeds, _ = network
    model = pl.compile("model.onnx")
    batches = [feeds | {"data": sample((1 + i % 5, 3, 8, 8), "float32", i)} for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for batch, outputs in zip(batches, pool.map(model.run, batches), strict=True):
            assert_close(outputs, model.run(batch), 0)


def test_the_gil_is_released_during_a_run():
    # The kernel waits for a semaphore that only Python code, in another thread, will post.
    libc, semaphore = ctypes.CDLL(None), np.zeros(64, np.uint8)
    address = ctypes.c_void_p(semaphore.ctypes.data)
    libc.sem_init(address, 0, 0)
    deadline = np.array([libc.time(None) + 20, 0])
    inputs = [pl.te.placeholder((64,), "uint8"), pl.te.placeholder((2,), "int64")]
    seen = pl.te.extern(
        (1,),
        inputs,
        lambda ins, outs: [pl.te.call_extern("sem_timedwait", *ins), pl.te.call_extern("time", outs[0])],
        dtype="int64",
    )
    wait = pl.te.build(pl.te.create_schedule(seen), [*inputs, seen])
    threading.Timer(0.05, libc.sem_post, [address]).start()
    assert wait(semaphore, deadline) < deadline[0]


def test_a_function_compiles_to_what_it_evaluates_to():
    table, filters = pl.array(sample((9, 4), "float32")), pl.array(sample((6, 3, 4), "float32", 1))

    def function(tokens, z, key):
        x = pl.conv1d(table[tokens], filters, padding=1)
        x[:, 0] = 1
        noise = pl.random.normal((3,), key=key)
        return {
            "x": pl.softmax(x, -1).cumsum(1),
            "best": x.argmax(1),
            "z": (z * z + 1j).sum(),
            "noise": noise,
            "fixed": table * 2,
            "same": z,
        }

    inputs = {"tokens": pl.array([[1, -1, 3, 0, 8]]), "z": lazy(sample((5,), "complex64")), "key": pl.random.key(2)}
    examples = {name: pl.zeros_like(x) for name, x in inputs.items()}
    outputs, expected = pl.compile(function, examples).run(inputs), function(**inputs)
    assert list(outputs) == list(expected)
    for name, x in expected.items():
        assert_near(outputs[name], x, ulps=16, scale=1)


def test_new_weights_for_a_function(tmp_path):
    def layer(seed):
        weights = sample((5, 7), "float32", seed)
        return lambda x: x @ weights

    x = sample((3, 5), "float32")
    pl.compile(layer(1), [x]).export(tmp_path / "layer.so")
    pl.pack(layer(2), tmp_path / "layer.so", tmp_path / "new.params", inputs=[x])
    assert_near(pl.load_module(tmp_path / "layer.so", params=tmp_path / "new.params")(x), layer(2)(x), scale=8)


def test_a_model_is_an_operator(network):
    feeds, expected = network
    model = pl.compile("model.onnx")

    def function(data):
        scores, features = model(data * 0.5, feeds["offset"])
        return scores + 1, features

    doubled = pl.array(feeds["data"] * 2)
    for scores, features in (function(doubled), pl.compile(function, [doubled])(feeds["data"] * 2)):
        assert_close({"scores": np.asarray(scores) - 1, "features": np.asarray(features)}, expected)


def test_what_a_function_cannot_do():
    kept = []
    pl.compile(lambda x: kept.append(x) or x, [1.0])
    for function, error, message in [
        (lambda x: x if x > 0 else -x, pl.Error, "being compiled"),
        (lambda x: x + kept[0], pl.Error, "kept from compiling another"),
        (lambda x: 3, TypeError, "result"),
        (lambda x: 1 // 0, ZeroDivisionError, "zero"),
    ]:
        with pytest.raises(error, match=message):
            pl.compile(function, [1.0])
