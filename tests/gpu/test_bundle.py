"""The bundle that is carried to a machine with a GPU, here on OpenCL and on CUDA's stand-in."""

import re
import shutil
import subprocess

from support import gpus

PROGRAMS = gpus.ROOT / "build/tests/bundle"


def make(folder, *arguments):
    subprocess.run([PROGRAMS / "make_bundle", folder, *arguments], check=True)
    shutil.copytree(PROGRAMS / "kit", folder, dirs_exist_ok=True)


def run(folder, env=None):
    return subprocess.run([folder / "run.sh"], stdout=subprocess.PIPE, text=True, env=env)


def test_the_bundle_checks_and_times_without_a_compiler(tmp_path):
    cases = ["bound_loops", "llama_small"]
    make(tmp_path, "--target", "opencl", *cases)
    result = run(tmp_path)
    assert result.returncode == 0, result.stdout
    assert all(f"opencl:0 {name}: passed" in result.stdout for name in cases)
    assert re.search(r"opencl:0 llama_small: [\d.]+ tokens/s from position 128", result.stdout)
    needed = subprocess.check_output(["ldd", tmp_path / "check_bundle"], text=True)
    from_the_system = set(re.findall(r"(\S+)\.so\S* => /(?:usr/)?lib", needed))
    assert from_the_system == {"libc", "libm", "libstdc++", "libgcc_s"}


def test_the_bundle_fails_on_wrong_kernels_and_on_cases_that_do_not_run(tmp_path):
    make(tmp_path, "--target", "cuda-sm_90", "bound_loops")
    case = tmp_path / "cuda/bound_loops"
    environment = gpus.stand_in("cuda", tmp_path) | {"PLANISH_DUMP": str(case)}

    def failure():
        result = run(tmp_path, env=environment)
        assert result.returncode == 1
        assert "1 of 1 failed: cuda:0 bound_loops" in result.stdout
        return result.stdout

    assert "cuda:0 bound_loops: passed" in run(tmp_path, env=environment).stdout
    # The stand-in runs this source in place of the machine code.
    source = (case / "kernels.cu").read_text()
    (case / "kernels.cu").write_text(source.replace("threadIdx.x", "(threadIdx.x & 2)"))
    assert "the error is inf" in failure()
    (case / "0.so").unlink()
    assert "0.so" in failure()


def test_edited_kernels_are_timed_beside_the_library(tmp_path):
    make(tmp_path, "--target", "cuda-sm_90", "bound_loops")
    case = tmp_path / "cuda/bound_loops"
    environment = gpus.stand_in("cuda", tmp_path) | {"PLANISH_DUMP": str(case), "PLANISH_NVRTC": gpus.NVRTC}

    def time(source):
        (case / "edited.cu").write_text(source)
        command = [tmp_path / "check_bundle", tmp_path, "cuda:0", "bound_loops", "time"]
        return subprocess.run(command, env=environment, input="", stdout=subprocess.PIPE, text=True).stdout

    source = (case / "kernels.cu").read_text()
    assert re.search(r"edited.cu: run [\d.]+ ms\n", time(source))
    # The driver gets the edited machine code, in which it cannot find the library's kernel.
    failed = time(source.replace(" kernel_", " renamed"))
    assert re.search(r"as compiled: run [\d.]+ ms\n.*cuModuleGetFunction", failed)
