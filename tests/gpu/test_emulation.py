"""CUDA's stand-in must notice each wait or fence that a kernel leaves out, since no other test without a GPU can."""

import subprocess
import sys

import numpy as np
import pytest

from support import gpus

# One warpgroup computes x[:, :16] @ x[:8, :16].T for a 64x64 matrix.
KERNEL = r"""
extern "C" __global__ void __launch_bounds__(128, 1) kernel_0(const unsigned short* x, float* out) {
  extern __shared__ __align__(1024) char memory[];
  const unsigned start = __cvta_generic_to_shared(memory), t = threadIdx.x;
  float sums[4] = {};
  asm volatile("griddepcontrol.wait;");
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
      : : "r"(start + t % 64 * 128 + (t / 64 ^ t % 8) * 16), "l"(x + t % 64 * 64 + t / 64 * 8));
  asm volatile("cp.async.commit_group;");
  asm volatile("cp.async.wait_group 0;");
  asm volatile("fence.proxy.async;");
  __syncthreads();
  const unsigned long matrix = 1ul << 62 | 1024ul / 16 << 32 | start / 16;
  asm volatile("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "l"(matrix));
  asm volatile("wgmma.commit_group.sync.aligned;");
  asm volatile("wgmma.wait_group.sync.aligned 0;");
  for (int i = 0; i < 4; ++i) out[(t / 32 * 16 + t % 32 / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = sums[i];
}
"""

LAUNCH = """
import struct, numpy
from ctypes import CDLL, addressof, byref, c_size_t, c_void_p, create_string_buffer

cuda = CDLL("libcuda.so.1")
context, stream, module, kernel, x, out = (c_void_p() for _ in range(6))
given, result = numpy.load("x.npy"), numpy.empty((64, 8), "f")
cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
cuda.cuCtxPushCurrent_v2(context)
cuda.cuStreamCreate(byref(stream), 0)
cuda.cuModuleLoadData(byref(module), b"\\n.target sm_90a kernel_0")
cuda.cuModuleGetFunction(byref(kernel), module, b"kernel_0")
cuda.cuMemAlloc_v2(byref(x), c_size_t(given.nbytes))
cuda.cuMemAlloc_v2(byref(out), c_size_t(result.nbytes))
cuda.cuMemcpyHtoDAsync_v2(x, c_void_p(given.ctypes.data), c_size_t(given.nbytes), stream)
overlaps = create_string_buffer(struct.pack("i4xi", 6, 1), 72)
config = struct.pack("7IPPI4x", 1, 1, 1, 128, 1, 1, 8192, stream.value, addressof(overlaps), 1)
cuda.cuLaunchKernelEx(config, kernel, struct.pack("PP", addressof(x), addressof(out)), None)
cuda.cuMemcpyDtoHAsync_v2(c_void_p(result.ctypes.data), out, c_size_t(result.nbytes), stream)
cuda.cuStreamSynchronize(stream)
numpy.save("out.npy", result)
"""


def outcome(folder, source):
    (folder / "dump").mkdir()
    (folder / "dump/kernels.cu").write_text(source)
    x = np.random.default_rng(0).integers(-9, 9, (64, 64)).astype("f2")
    np.save(folder / "x.npy", x)
    environment = gpus.stand_in("cuda", folder)
    result = subprocess.run([sys.executable, "-c", LAUNCH], cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        return result.stderr
    return "right" if (np.load(folder / "out.npy") == x[:, :16].astype("f") @ x[:8, :16].T).all() else "wrong"


def test_a_whole_kernel_is_right(tmp_path):
    assert outcome(tmp_path, KERNEL) == "right"


@pytest.mark.parametrize(
    ("left_out", "expected"),
    [
        ("griddepcontrol.wait", "touches a buffer before griddepcontrol.wait"),
        ("cp.async.commit_group", "wrong"),
        ("cp.async.wait_group", "wrong"),
        ("fence.proxy.async", "written after the last fence.proxy.async"),
        ("__syncthreads", "wrong"),
        ("wgmma.fence", "no wgmma.fence"),
        ("wgmma.commit_group", "without waiting for its wgmma"),
        ("wgmma.wait_group", "without waiting for its wgmma"),
    ],
)
def test_a_missing_line_shows(left_out, expected, tmp_path):
    source = "\n".join(line for line in KERNEL.split("\n") if left_out not in line)
    assert expected in outcome(tmp_path, source)
