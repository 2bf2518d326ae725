"""Random operators repeat if they have a seed, and only then."""

import os

import numpy as np
import pytest

import planish as package
from support.nets import Net, f32, run_planish


def draws(net, **seed):
    x = net.input(values=np.full((1, 200), 0.5, np.float32))
    outputs = [net.op(name, x, **seed) for name in ("RandomNormalLike", "RandomUniformLike", "Bernoulli")]
    outputs += [net.op(name, shape=[200], **seed) for name in ("RandomNormal", "RandomUniform")]
    return [*outputs, net.op("Multinomial", x, sample_size=200, **seed)]


def same(first, second):
    return {np.array_equal(first[name], second[name]) for name in first}


@pytest.mark.parametrize("seed", [{}, {"seed": 0.0}], ids=["unseeded", "seeded"])
def test_sessions_and_processes(planish, seed):
    net = Net()
    path = net.save(planish.folder / "model.onnx", *draws(net, **seed))
    first, second = package.compile(path), package.compile(path)
    assert same(first.run(net.feeds), second.run(net.feeds)) == {bool(seed)}
    assert same(first.run(net.feeds), first.run(net.feeds)) == {False}

    for name in "one.so", "two.so":
        planish("compile", path, "-o", "model.so")
        (planish.folder / name).write_bytes((planish.folder / "model.so").read_bytes())
    assert (planish.folder / "one.so").read_bytes() == (planish.folder / "two.so").read_bytes()
    assert same(*(run_planish(planish, "model.so", net.feeds) for _ in range(2))) == {bool(seed)}
    planish("verify", path)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_children_of_a_fork_differ(tmp_path):
    net = Net()
    model = package.compile(net.save(tmp_path / "model.onnx", y := net.op("RandomUniform", shape=[8])), threads=1)
    model.run({})
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, model.run({})[y].tobytes())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == 32
    assert theirs != model.run({})[y].tobytes()


def test_nodes_of_one_name_differ(tmp_path):
    net = Net()
    outputs = [net.op("RandomUniform", shape=[8], name="twin") for _ in range(2)]
    assert not np.array_equal(*package.compile(net.save(tmp_path / "model.onnx", *outputs)).run({}).values())


def test_a_model_inside_a_compiled_function_still_draws(tmp_path):
    net = Net()
    model = package.compile(net.save(tmp_path / "model.onnx", net.op("RandomUniformLike", net.input(8))))
    function = package.compile(lambda x: model(x) + 1)
    x = package.array(f32(np.zeros(8)))
    assert not np.array_equal(np.asarray(function(x)), np.asarray(function(x)))
