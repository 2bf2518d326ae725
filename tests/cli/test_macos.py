"""Libraries for macOS. LLVM's tools read and link them; nothing here can run them."""

import subprocess
from pathlib import Path

import pytest

from support.nets import Net

# Functions that libSystem has had since macOS 10.15 or before.
LIBSYSTEM = """__cxa_atexit aligned_alloc bzero calloc clock_gettime dlerror dlopen dlsym free memcmp memcpy memset
pthread_atfork pthread_cond_broadcast pthread_cond_init pthread_cond_wait pthread_create pthread_getspecific
pthread_join pthread_key_create pthread_key_delete pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock
pthread_setspecific pthread_sigmask sched_yield sigfillset snprintf strchr strcmp strlen sysconf vsnprintf
getentropy sysctlbyname __chkstk_darwin"""

STUB = f"""--- !tapi-tbd
tbd-version: 4
targets: [arm64-macos]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [arm64-macos]
    symbols: [dyld_stub_binder, {", ".join("_" + name for name in LIBSYSTEM.split())}]
...
"""

PROGRAM = """
#include "first.h"
#include "second.h"
int main(void) { return first_api()->version != second_api()->version; }
"""


@pytest.fixture
def model(tmp_path):
    net = Net()
    return net.save(tmp_path / "model.onnx", net.op("Relu", net.conv(net.input(1, 16, 40, 40), 16, 16, (3, 3))))


@pytest.mark.parametrize("second", ["arm64-apple-macos", "arm64-apple-macos,metal"])
def test_an_archive_and_an_object_link_into_one_program(planish, model, second, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    planish("compile", model, "--target", "arm64-apple-macos", "-o", "first.o")
    planish(
        "compile", model, "--target", second, "-o", "second.a", "--params", "second.params", "--graph", "second.json"
    )
    assert "mach-o arm64" in run("llvm-objdump-19", "-h", "first.o")
    exported = run("llvm-nm-19", "--extern-only", "--defined-only", "--just-symbol-name", "first.o")
    assert exported.split() == ["_first_api", "_planish_shared_parallel_for"]

    (tmp_path / "libSystem.tbd").write_text(STUB)
    (tmp_path / "main.c").write_text(PROGRAM)
    run("clang-19", "--target=arm64-apple-macos13", "-ffreestanding", "-nostdlibinc", "-c", "main.c")
    platform = ["-arch", "arm64", "-platform_version", "macos", "13.0", "13.0"]
    run("ld64.lld-19", "-fatal_warnings", *platform, "main.o", "first.o", "second.a", "libSystem.tbd", "-o", "main")
    assert (b"newComputePipelineState" in (tmp_path / "main").read_bytes()) == second.endswith("metal")

    planish("pack", model, "--for", "second.json", "-o", "again.params")
    assert (tmp_path / "again.params").read_bytes() == (tmp_path / "second.params").read_bytes()


def test_what_a_mac_target_cannot_do(planish, model):
    target = ["--target", "arm64-apple-macos"]
    assert "end the output's name in .o or .a" in planish.error("compile", model, *target, "-o", "model.so")
    assert "cannot run on this" in planish.error("bench", model, *target)
    planish("compile", model, *target, "-o", "model.o")
    assert "code for macOS" in planish.error("bench", "model.o")
    assert "macOS has no CUDA" in planish.error("bench", model, "--target", "arm64-apple-macos,cuda", status=2)
    assert "a CPU and a GPU" in planish.error("bench", model, "--target", "cuda,opencl", status=2)


# Answers for a chip that has the arguments' names and counts of cores, fastest first.
CHIP = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static char** levels;
static int num_levels;
long planish_rt_available_cpus(void);
long sysconf(int name) { return 18; }
int sysctlbyname(const char* name, void* value, size_t* size, void* new_value, size_t new_size) {
  int level;
  char fact[32];
  if (sscanf(name, "hw.perflevel%d.%31s", &level, fact) != 2 || level >= num_levels) return -1;
  if (strcmp(fact, "name") == 0) snprintf(value, *size, "%s", levels[2 * level]);
  if (strcmp(fact, "logicalcpu") == 0) *(int*)value = atoi(levels[2 * level + 1]);
  return 0;
}
int main(int count, char** arguments) {
  levels = arguments + 1;
  num_levels = count / 2;
  return planish_rt_available_cpus();
}
"""


def test_efficiency_cores_get_no_threads(tmp_path):
    root = Path(__file__).resolve().parents[2]
    (tmp_path / "chip.c").write_text(CHIP)
    build = ["cc", "-fno-builtin", "-D__APPLE__", "-I", root, root / "runtime/os/macos.c", "chip.c"]
    subprocess.run(build, cwd=tmp_path, check=True)
    chips = {"Performance 14 Efficiency 4": 14, "Super 6 Performance 12": 18, "": 18}
    assert {chip: subprocess.run([tmp_path / "a.out", *chip.split()]).returncode for chip in chips} == chips
