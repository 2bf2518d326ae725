"""A model that LLVM compiles in several parts, with weights that are put in after the link."""

import os
import subprocess

import numpy as np

from support.nets import Net, assert_close, run_onnxruntime, run_planish

MAIN = """
#include "first.h"
#include "second.h"
int main(void) { return first_api() == second_api(); }
"""


def save_model(folder):
    net = Net(n=13)
    x, width = net.input("n", 40), 40
    for columns in (200, 72, 136, 56, 104, 24):
        x, width = net.op("Tanh", net.op("MatMul", x, net.random(width, columns, scale=width**-0.5))), columns
    return net.feeds, net.save(folder / "model.onnx", x)


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


def test_the_library_is_right_and_the_same_on_one_core(planish):
    feeds, path = save_model(planish.folder)
    library = planish.folder / "net.so"
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    output_of(*one_core, planish.binary, "compile", path, "-o", library)
    alone = library.read_bytes()
    planish("compile", path, "-o", library)
    assert library.read_bytes() == alone
    assert "matmul.net_api" in output_of("nm", library), "the model has become too small to be split"

    # Other tools must find the spliced file sound.
    output_of("readelf", "--all", library)
    output_of("strip", library)
    assert_close(run_planish(planish, library, feeds), run_onnxruntime(path, feeds))


def test_two_such_objects_share_a_program(planish):
    _, path = save_model(planish.folder)
    objects = [planish.folder / name for name in ("first.o", "second.a")]
    for each in objects:
        planish("compile", path, "-o", each)
    (planish.folder / "main.c").write_text(MAIN)
    output_of("cc", planish.folder / "main.c", *objects, "-lm", "-o", planish.folder / "main")
    output_of(planish.folder / "main")


def test_kernels_that_differ_only_in_a_size_name_are_shared(planish):
    net = Net()
    rng = np.random.default_rng(0)
    found = [net.op("NonZero", net.input(values=rng.random(50) < share)) for share in (0.2, 0.9)]
    path = net.save(planish.folder / "model.onnx", *(net.op("Neg", each) for each in found))
    planish("compile", path, "-o", "net.so", env={"PLANISH_DUMP": str(planish.folder / "dump")})
    lines = (planish.folder / "dump/kernels.loop").read_text().splitlines()
    assert sum(line.startswith("function") and ".neg(" in line for line in lines) == 1
    assert_close(run_planish(planish, "net.so", net.feeds), run_onnxruntime(path, net.feeds))
