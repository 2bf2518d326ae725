"""Compiled models travel to other processes."""

import copy
import ctypes
import multiprocessing
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import planish as pl
from support.nets import Net, assert_close, run_onnxruntime


def save_network(path, seed=0):
    net = Net(seed=seed, batch=2)
    net.save(path, net.op("Relu", net.conv(net.input("batch", 3, 8, 8), 3, 17, [3, 3])))
    return net.feeds, run_onnxruntime(path, net.feeds)


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_network("model.onnx")


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_model_comes_back_as_a_module(network, protocol):
    feeds, expected = network
    module = pickle.loads(pickle.dumps(pl.compile("model.onnx"), protocol))
    assert type(module) is pl.Module
    assert_close(module.run(feeds), expected)
    assert_close(copy.deepcopy(module).run(feeds), expected)


def test_unpickling_needs_neither_the_files_nor_the_compiler(network):
    feeds, expected = network
    pl.compile("model.onnx").export("model.so")
    module = pl.load_module("model.so")
    for path in list(Path().iterdir()):
        path.unlink()
    program = """
import pickle, sys
module, feeds = pickle.load(sys.stdin.buffer)
pickle.dump(module.run(feeds), sys.stdout.buffer)
assert "planish" not in sys.modules
"""
    answer = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps((module, feeds)))
    assert_close(pickle.loads(answer), expected)


def test_the_weights_are_those_last_loaded(network):
    feeds, first = network
    pl.compile("model.onnx").export("model.so", params="first.params")
    save_network("other.onnx", seed=1)
    pl.pack("other.onnx", "model.so", "second.params")
    module = pl.load_module("model.so")
    with pytest.raises(pl.Error, match="holds no weights"):
        copy.copy(module).run(feeds)
    module.load_params("first.params")
    copies = copy.copy(module), module.with_threads(1)
    module.load_params("second.params")
    for earlier in copies:
        assert_close(earlier.run(feeds), first)
    assert_close(copy.copy(module).run(feeds), run_onnxruntime("other.onnx", feeds))


def test_a_function_in_a_pool_of_processes():
    x = np.arange(5, dtype=np.float32)
    function = pl.compile(lambda a: a * 2 + 1, x)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(function, [x]), x * 2 + 1)


def test_threads_are_kept_or_chosen_anew(tmp_path):
    program = """
import copy, os, numpy as np, planish as pl
x = np.ones((256, 256), np.float32)
module = copy.copy(pl.compile(lambda a: a @ a, x, threads=3))
before = len(os.listdir("/proc/self/task"))
for each in module.with_threads(1), module:
    assert (each(x) == 256).all()
    print(len(os.listdir("/proc/self/task")) - before)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["0", "2"]


def test_code_for_another_machine_is_pickled_whole(network):
    other = "x86-64-v3" if platform.machine() == "aarch64" else "aarch64"
    model = pl.compile("model.onnx", target=other)
    with pytest.raises(pl.Error, match="the library is for"):
        pickle.loads(pickle.dumps(model))
    model.export("model.so")
    assert Path("model.so").read_bytes() in pickle.dumps(model, 3)


def test_refusals(network):
    model = pl.compile("model.onnx")
    create, arguments, state = model.__reduce__()
    with pytest.raises(pl.Error, match="newer Planish"):
        create(*arguments).__setstate__((2, *state[1:]))
    with pytest.raises(pl.Error, match="truncated"):
        create(*arguments).__setstate__((1, state[1][:1000], *state[2:]))
    model.export("linked.so", name="not_for_pickling", system_lib=True)
    ctypes.CDLL("./linked.so")
    with pytest.raises(TypeError, match="system library"):
        pickle.dumps(pl.system_lib()["not_for_pickling"])
