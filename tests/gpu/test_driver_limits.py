"""What Metal and OpenCL do not promise, on stand-ins that grant no more than their vendors do."""

import subprocess
import sys

import pytest

from support import gpus
from support.nets import Net


def save_layers(path, count):
    """Each layer is one kernel, with weights of 256 bytes."""
    net = Net()
    x = net.input(2, 8)
    for _ in range(count):
        x = net.op("MatMul", x, net.random(8, 8, scale=0.35))
    return net.save(path, x)


def log_of_no_leaks(folder):
    log = (folder / "log").read_text()
    assert "\nleft " not in log
    return log


@pytest.mark.parametrize("kind", ["metal", "opencl"])
def test_weights_are_split_among_buffers(planish, kind, tmp_path):
    model = save_layers(tmp_path / "model.onnx", 12)
    planish("verify", model, "--target", kind, env=gpus.stand_in(kind, tmp_path, largest_buffer=2000))
    message = planish.error("bench", model, "--target", kind, env=gpus.stand_in(kind, tmp_path, largest_buffer=200))
    assert f"a weight has 256 bytes, and a buffer on {kind}:0 holds at most 192" in message


def test_an_opencl_kernel_takes_more_tensors_than_fit_its_arguments(planish, tmp_path):
    net = Net(n=3)
    terms = [net.input("n", 4) if i % 10 == 0 else net.random(4) for i in range(70)]
    model = net.save(tmp_path / "model.onnx", net.op("Sum", *terms))
    planish("verify", model, "--target", "opencl", env=gpus.stand_in("opencl", tmp_path))
    assert "table[" in (tmp_path / "dump/kernels.cl").read_text()


def test_metal_commits_a_long_run_in_pieces_and_sees_each_fail(planish, tmp_path):
    model = save_layers(tmp_path / "model.onnx", 70)
    planish("verify", model, "--target", "metal", env=gpus.stand_in("metal", tmp_path))
    planish("compile", model, "--target", "metal", "-o", "model.so")
    for piece in (1, 2, 3):
        message = planish.error("bench", "model.so", env=gpus.stand_in("metal", tmp_path, failing_commands=piece))
        assert "Metal failed to run the kernels: timed out" in message
    log_of_no_leaks(tmp_path)


def test_metal_finds_its_device_without_a_display(planish, tmp_path):
    report = planish.json("devices", env=gpus.stand_in("metal", tmp_path, displays=0))
    assert [device["name"] for device in report["devices"] if "metal" in device["name"]] == ["metal:0"]


@pytest.mark.parametrize("order", ["release", "read"])
def test_metal_waits_for_work_that_uses_a_buffer(order, tmp_path):
    runtime = gpus.ROOT / "build/lib/libplanish_runtime_core.a"
    source = gpus.ROOT / "tests/gpu/metal_driver.c"
    subprocess.run(["cc", "-I", gpus.ROOT, "-I", gpus.ROOT / "include", source, runtime], cwd=tmp_path, check=True)
    subprocess.run(["./a.out", order], cwd=tmp_path, env=gpus.stand_in("metal", tmp_path), check=True)
    assert "MTLCommandBuffer waitUntilCompleted" in log_of_no_leaks(tmp_path)


MANY_THREADS = """
import planish
from concurrent.futures import ThreadPoolExecutor

with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda _: planish.compile("model.onnx", target="opencl"), range(4)))
"""


def test_several_threads_may_be_the_first_to_use_opencl(tmp_path):
    net = Net()
    net.save(tmp_path / "model.onnx", net.op("Neg", net.input(3)))
    subprocess.run([sys.executable, "-c", MANY_THREADS], cwd=tmp_path, check=True)
