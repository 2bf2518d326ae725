"""What a run asks of CUDA's driver, by the log of its stand-in."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from bench.language_models import gguf_file
from support import gpus
from support import small_models as small
from support.nets import Net

PRELUDE = """
import ctypes, numpy as np, planish
from ctypes import byref, c_size_t, c_void_p

def mark():
    open("log", "a").write("mark\\n")

def enter_cuda():
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    cuda.cuCtxPushCurrent_v2(context)
    return cuda
"""
ONE_GRAPH = {"cuGraphLaunch": 1, "cuStreamSynchronize": 1}
ONE_TOKEN = ONE_GRAPH | {"cuMemcpyHtoDAsync_v2": 1, "cuMemcpyDtoHAsync_v2": 2}


def parts_of_log(folder):
    """The calls from each mark to the next."""
    return [Counter(part.splitlines()) for part in (folder / "log").read_text().split("mark\n")[1:-1]]


def calls_of(script, folder, **settings):
    environment = gpus.stand_in("cuda", folder, **settings)
    subprocess.run([sys.executable, "-c", PRELUDE + script], cwd=folder, env=environment, check=True)
    return parts_of_log(folder)


STAGING = """
model = planish.compile("model.onnx", target="cuda-sm_90")
pinned = c_void_p()
enter_cuda().cuMemHostAlloc(byref(pinned), c_size_t(600_000), 0)
arrays = [np.empty(count, "f") for count in (8, 150_000, 1_000_000)]
for a in [*arrays, np.ctypeslib.as_array((ctypes.c_float * 150_000).from_address(pinned.value))]:
    for number in range(3):
        a[:] = np.arange(len(a)) + number
        picks = np.linspace(number, len(a) - 1, 8).astype("i8")
        mark()
        np.testing.assert_array_equal(model(a, picks), [a[picks], -picks])
mark()
"""


def test_a_run_with_host_arrays_waits_once(tmp_path):
    net = Net(n=8)
    a, picks = net.input("n"), net.input(8, values=np.arange(8))
    net.save(tmp_path / "model.onnx", net.op("Gather", a, picks), net.op("Neg", picks))
    runs = calls_of(STAGING, tmp_path)
    small_inputs, image, large, pinned = runs[2::3]
    # The outputs come back with the verdict on the indices.
    steady = ONE_GRAPH | {"cuMemcpyDtoHAsync_v2": 3}
    assert small_inputs == steady | {"cuMemcpyHtoDAsync_v2": 1}
    assert large == steady | {"cuMemcpyHtoDAsync_v2": 2}
    assert image == steady | {"cuMemcpyHtoDAsync_v2": 3, "cuPointerGetAttributes": 1}
    assert pinned == steady | {"cuMemcpyHtoDAsync_v2": 2, "cuPointerGetAttributes": 1}
    assert max(int(call.split()[1]) for run in runs for call in run if call.startswith("pinned ")) == 1 << 20


DEVICE_ARRAYS = """
host = np.arange(8, dtype="f")
model, x = planish.compile(lambda a: a + 1, [host], target="cuda-sm_90"), planish.to_device(host, "cuda")
for _ in range(6):
    mark()
    y = model(x)
for stream in (1, 77):
    mark()
    model(x).__dlpack__(stream=stream)
mark()

class Producer:
    # Like PyTorch, it orders its side stream only before a stream that it is given.
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=-1, **options):
        if stream != -1:
            cuda.cuEventRecord(event, side)
            cuda.cuStreamWaitEvent(c_void_p(stream or 1), event, 0)
        return x.__dlpack__(**options)

cuda, side, event, later = enter_cuda(), c_void_p(), c_void_p(), host * 10
cuda.cuStreamCreate(byref(side), 1)
cuda.cuEventCreate(byref(event), 0)
get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
capsule = x.__dlpack__()
address = c_void_p.from_address(get_pointer(capsule, b"dltensor"))
cuda.cuMemcpyHtoDAsync_v2(address, c_void_p(later.ctypes.data), c_size_t(later.nbytes), side)
np.testing.assert_array_equal(model(Producer()).numpy(), later + 1)

class Shifted(Producer):
    def __dlpack__(self, **options):
        capsule = longer.__dlpack__()
        words = (ctypes.c_uint64 * 6).from_address(get_pointer(capsule, b"dltensor"))
        words[0] += 4
        ctypes.c_int64.from_address(words[3]).value = 8
        return capsule

longer = planish.to_device(np.arange(9, dtype="f"), "cuda")
mark()
model(Shifted())
model(x, Shifted())
mark()
"""


def test_a_loop_with_device_arrays_allocates_nothing_and_respects_other_streams(tmp_path):
    *loop, on_legacy_stream, on_side_stream, _, misaligned = calls_of(DEVICE_ARRAYS, tmp_path)
    assert loop[4:] == [ONE_GRAPH | {"cuPointerGetAttributes": 2}] * 2
    assert (on_legacy_stream["cuMemFree_v2"], on_side_stream["cuMemFree_v2"]) == (0, 1)
    assert misaligned["cuMemcpyDtoDAsync_v2"] == 2


def decode(planish, target, *arguments, model="llama", **settings):
    """What decode_tokens.c prints."""
    folder = planish.folder
    environment = gpus.stand_in("cuda", folder, **settings)
    library, program = folder / target / "model.so", folder / target / "decode_tokens"
    if not program.exists():
        program.parent.mkdir()
        planish("compile", model, "--context=1024", "--target", target, "-o", library, env=environment)
        source = Path(__file__).with_name("decode_tokens.c")
        subprocess.run(["cc", source, "-I", gpus.ROOT / "include", library, "-o", program], check=True)
    (folder / "log").write_text("")
    return subprocess.check_output([program, *arguments], cwd=folder, env=environment, text=True).splitlines()


SPREADING = """
model = planish.compile("model.onnx", target="cuda-sm_90")
for count in (600, 6000):
    mark()
    np.testing.assert_array_equal(model(np.ones(count, "f")), -np.ones(count))
mark()
"""


def test_blocks_that_are_no_more_than_the_multiprocessors_each_take_their_own(tmp_path):
    net = Net()
    net.save(tmp_path / "model.onnx", net.op("Neg", net.input("n", values=np.ones(3, "f"))))
    few, many = calls_of(SPREADING, tmp_path, architecture=90, multiprocessors=4)
    assert few["room for 1"] == few["cuLaunchKernelEx"] == 1
    assert many["room for 228"] == many["cuLaunchKernelEx"] == 1


def test_a_token_is_one_graph_launch(planish):
    config, weights, _ = small.recorded("llama")
    small.write_folder(planish.folder / "llama", small.changed(config, {"max_position_embeddings": 1024}), weights)
    for entry in ("main", "batch"):
        expected, lines = (decode(planish, target, entry) for target in ("native", "cuda-sm_90"))
        for line, wanted in zip(lines, expected, strict=True):
            if wanted.startswith("failed"):
                assert line == wanted
            else:
                assert np.float64(line.split()) == pytest.approx(np.float64(wanted.split()), abs=1e-3)
        assert sum(line.startswith("failed") for line in lines) == {"main": 2, "batch": 5}[entry]
        runs = parts_of_log(planish.folder)
        # A new page is cleared, and nothing else changes at its border.
        for run in runs[2:8]:
            del run["cuMemsetD8Async"]
            assert run == ONE_TOKEN
        assert runs[-1] == ONE_TOKEN
        # Only six are ahead of the layers: two checks, the embedding, RoPE's two tables and the rows' pages.
        assert runs[0]["cuLaunchKernelEx"] <= 35
        assert "\nleft " not in (planish.folder / "log").read_text()
    assert decode(planish, "cuda-sm_90", "stream") == ["accepted"]
    assert "the stream is not on cuda:0" in decode(planish, "cuda-sm_90", "stream", stream_device=1)[0]


@pytest.mark.models
def test_smollm2_keeps_its_size_and_decodes_with_one_graph_launch(planish):
    file = gguf_file("smollm2-135m", "q4_0")
    lines = decode(planish, "cuda", "main", model=file, most_blocks=1)
    ratio = (planish.folder / "cuda/model.so").stat().st_size / file.stat().st_size
    runs = parts_of_log(planish.folder)
    print(f"The library is {ratio:.3f} times its file, and a token's graph has {runs[0]['cuLaunchKernelEx']} kernels")
    assert ratio <= 1.25
    assert not any(line.startswith("failed") for line in lines[:8])
    for run in runs[2:8]:
        del run["cuMemsetD8Async"]
        assert run == ONE_TOKEN


def test_a_profile_reads_events_and_waits_for_no_step(planish):
    net = Net()
    x = net.input(4, 8)
    for _ in range(3):
        x = net.op("MatMul", x, net.random(8, 8))
    environment = gpus.stand_in("cuda", planish.folder)
    model = net.save(planish.folder / "model.onnx", x)
    report = planish.json("bench", model, "--target=cuda-sm_90", "--profile", "--seconds=0.05", env=environment)
    # By the stand-in's clock, each kernel takes a millisecond.
    assert [step["median_ms"] for step in report["kernels"]] == pytest.approx([1, 1, 1])
    log = (planish.folder / "log").read_text()
    assert "cuEventRecord\ncuLaunchKernelEx\n" * 3 + "cuEventRecord\ncuStreamSynchronize\n" in log
    assert "\nleft " not in log


def test_bf16_takes_a_prompt_to_the_tensor_cores(planish):
    config, weights, _ = small.recorded("llama")
    small.write_folder(planish.folder / "llama", config, weights)
    np.savez(planish.folder / "inputs.npz", tokens=np.arange(20) * 7, logits_at=[19])
    environment = gpus.stand_in("cuda", planish.folder, architecture=80)
    planish("verify", "llama", "--precision=bf16", "--target=cuda-sm_80", "--inputs=inputs.npz", env=environment)
    assert "HMMA" in gpus.instructions(planish.folder / "dump/kernels.sm_80.cubin")
    # Weights that may be rounded to bf16 must not be quantised, as unsupported quantised types are.
    assert "constant u8*" not in (planish.folder / "dump/kernels.loop").read_text()
    (planish.folder / "dump/kernels.sm_80.cubin").unlink()
    tokens = "--prompt-tokens=1", "--new-tokens=0", "--seconds=0"
    planish("bench", "llama", "--precision=bf16", "--target=cuda-sm_80", *tokens, env=environment)
    assert "HMMA" in gpus.instructions(planish.folder / "dump/kernels.sm_80.cubin")
    for target in ("native", "opencl"):
        assert "on CUDA" in planish.error(
            "compile", "llama", "--precision=bf16", "--target", target, "-omodel.so", status=2
        )
