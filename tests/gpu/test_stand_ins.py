"""The host's side of CUDA and Metal, in processes that have stand-ins for their drivers."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support import gpus
from support.nets import Net

HERE = Path(__file__).parent

RUNS = """
import sys, numpy, planish

model = planish.compile("model.onnx", target=sys.argv[1])
open("log", "a").write("start\\n")
for seed, batch in enumerate([2, 2, 2, 2, 3, 3]):
    x = numpy.random.default_rng(seed).random((batch, 8), "f")
    numpy.testing.assert_allclose(model(x), numpy.maximum(x @ numpy.load("w.npy"), 0) @ numpy.load("w.npy"), 1e-5, 1e-4)
del model
"""


@pytest.fixture
def model(tmp_path):
    net = Net(n=2)
    weights = net.random(8, 8)
    np.save(tmp_path / "w.npy", weights)
    hidden = net.op("Relu", net.op("MatMul", net.input("n", 8), weights))
    return net.save(tmp_path / "model.onnx", net.op("MatMul", hidden, weights))


def calls_of_six_runs(kind, folder, **settings):
    subprocess.run(
        [sys.executable, "-c", RUNS, kind], cwd=folder, env=gpus.stand_in(kind, folder, **settings), check=True
    )
    calls = (folder / "log").read_text().partition("start\n")[2].splitlines()
    assert [call for call in calls if call.startswith("left ")] == []
    return calls


@pytest.mark.parametrize("kind", ["cuda", "metal"])
def test_what_runs_on_a_device_runs_on_a_stand_in(kind, tmp_path):
    tests = [HERE / "test_schedules.py", HERE / "test_arrays.py"]
    command = [sys.executable, "-m", "pytest", *tests, "-m", "gpu", "-s", f"--basetemp={tmp_path}/inner"]
    environment = gpus.stand_in(kind, tmp_path) | {"PLANISH_STAND_IN": kind}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.usefixtures("model")
def test_cuda_copies_only_inputs_and_outputs_and_replays_a_graph(tmp_path):
    calls = Counter(calls_of_six_runs("cuda", tmp_path))
    assert (calls["cuMemcpyHtoDAsync_v2"], calls["cuMemcpyDtoHAsync_v2"], calls["cuModuleLoadData"]) == (6, 6, 0)
    # The two kernels are launched for the first run of each batch, and again to be captured.
    assert (calls["cuGraphLaunch"], calls["cuStreamEndCapture"], calls["cuLaunchKernelEx"]) == (4, 2, 8)


@pytest.mark.usefixtures("model")
def test_cuda_launches_plainly_when_a_capture_is_broken_and_then_tries_again(tmp_path):
    calls = Counter(calls_of_six_runs("cuda", tmp_path, broken_captures=1))
    assert (calls["cuGraphLaunch"], calls["cuStreamEndCapture"]) == (3, 3)


@pytest.mark.usefixtures("model")
def test_metal_encodes_a_short_run_as_one_command_buffer(tmp_path):
    calls = [call.partition(" ")[2] for call in calls_of_six_runs("metal", tmp_path)]
    last_run = calls[len(calls) - calls[::-1].index("commandBuffer") - 1 :]
    launch = ["setComputePipelineState:", "setBytes:length:atIndex:", "dispatchThreadgroups:threadsPerThreadgroup:"]
    expected = [
        "commandBuffer",
        "computeCommandEncoder",
        *launch,
        *launch,
        "endEncoding",
        "commit",
        "waitUntilCompleted",
    ]
    assert [call for call in last_run if call in expected] == expected
    assert (calls.count("commit"), calls.count("newLibraryWithSource:options:error:")) == (6, 0)


@pytest.mark.parametrize(
    ("architecture", "image"), [(75, "sm_75"), (80, "sm_80"), (87, "ptx"), (89, "sm_80"), (90, "sm_90"), (120, "ptx")]
)
def test_cuda_loads_the_image_that_fits(planish, architecture, image, tmp_path):
    net = Net()
    model = net.save(tmp_path / "model.onnx", net.op("Relu", net.input(2, 8)))
    planish("verify", model, "--target", "cuda", env=gpus.stand_in("cuda", tmp_path, architecture=architecture))
    assert f"image {image}\n" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("cuda", {"devices": 0}, "CUDA's driver finds no device"),
        (
            "cuda",
            {"architecture": 70},
            "cuda:0 is sm_70, and the model needs sm_75 or newer; compile it for cuda-sm_70",
        ),
        ("cuda", {"memory": 100}, "out of device memory: could not allocate 576 bytes on cuda:0"),
        ("cuda", {"launches_fail": 1}, "CUDA failed in cuLaunchKernel"),
        ("metal", {"devices": 0}, "Metal finds no device"),
        ("metal", {"memory": 330}, "out of device memory"),
    ],
)
def test_a_failure_is_explained_and_leaks_nothing(planish, model, kind, settings, message, tmp_path):
    environment = gpus.stand_in(kind, tmp_path, **settings)
    (tmp_path / "log").touch()
    planish("compile", model, "--target", kind, "-o", "model.so", env=environment)
    assert message in planish.error("bench", "model.so", env=environment)
    assert "\nleft " not in (tmp_path / "log").read_text()


def test_without_a_driver_or_a_device(planish, model, tmp_path):
    no_icds = {"OCL_ICD_VENDORS": str(tmp_path / "none"), "CUDA_VISIBLE_DEVICES": ""}
    report = planish.json("devices", env=no_icds)
    assert report["devices"] == []
    assert "OpenCL finds no device; install" in report["unavailable"]["opencl"]
    assert "there is no Metal driver" in report["unavailable"]["metal"]
    for kind, reason in report["unavailable"].items():
        planish("compile", model, "--target", kind, "-o", "model.so", env=no_icds)
        assert reason in planish.error("bench", "model.so", env=no_icds)
        assert reason in planish.error("bench", model, "--target", kind, env=no_icds)
    assert "PLANISH_NVRTC" in planish.error(
        "compile", model, "--target", "cuda", "-o", "a.so", env={"PLANISH_NVRTC": "no"}
    )
    assert planish.json("devices")["devices"][-1]["name"].startswith("opencl:")


def test_the_example_for_a_mac(tmp_path):
    examples = gpus.ROOT / "examples"
    subprocess.run([sys.executable, examples / "try_metal.py", "native"], cwd=tmp_path, check=True)
    build = ["cc", "-I", gpus.ROOT / "include", examples / "try_metal.c", "on_cpu.a", "on_metal.a"]
    subprocess.run(build, cwd=tmp_path, check=True)
    printed = subprocess.check_output("./a.out", cwd=tmp_path, env=gpus.stand_in("metal", tmp_path), text=True)
    assert printed.startswith("0 of 320 results differ")
    log = (tmp_path / "log").read_text()
    assert "MPSGraph runWithMTLCommandQueue" in log
    assert "MPSMatrixMultiplication encodeToCommandBuffer" in log
    assert "\nleft " not in log
