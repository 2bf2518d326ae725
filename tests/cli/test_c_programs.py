"""Compiled libraries, used from C with nothing but their headers."""

import re
import subprocess
from pathlib import Path

import pytest

from support.nets import Net

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/classify.c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]

HOSTILE_NAMES = [
    "*/ #error escaped /*",
    "line\n#error escaped",
    "return\r#error escaped",
    "splice *\\\n/ #error escaped",
    "trigraph ??/",
    'quote" \\',
    "%s%n \x1b[2J \u202e größe",
]

PRINT_NAMES = """
#include <stdio.h>
#include "first.h"
#include "second.h"

int main(void) {
  const planish_model_info* info = first_api()->info;
  for (int i = 0; i < info->num_inputs; ++i) {
    printf("%s%c%s%c", info->inputs[i]->name, 0, info->outputs[i]->name, 0);
  }
  printf("%s", second_api()->info->outputs[0]->name);
  return 0;
}
"""


def build_and_run(folder, compiler, source, *libraries):
    program = folder / "program"
    paths = [folder / library for library in libraries]
    subprocess.run([*compiler, *STRICT, source, "-x", "none", *paths, "-I", folder, "-o", program], check=True)
    return subprocess.check_output([program]).decode()


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["clang++-19", "-x", "c++"]], ids=["c", "c++"])
def test_hostile_names_stay_text_and_two_models_share_a_program(planish, classifier, compiler):
    net = Net(**dict.fromkeys(HOSTILE_NAMES, 2))
    net.graph.name = HOSTILE_NAMES[0]
    outputs = [net.op("Neg", net.input(name, name=name), name=name, outputs=["-" + name]) for name in HOSTILE_NAMES]
    planish("compile", net.save(planish.folder / "hostile.onnx", *outputs), "-o", "first.so")
    planish("compile", classifier.path, "-o", "second.so")
    (planish.folder / "names.c").write_text(PRINT_NAMES)

    printed = build_and_run(planish.folder, compiler, planish.folder / "names.c", "first.so", "second.so")
    assert printed.split("\0") == [prefix + name for name in HOSTILE_NAMES for prefix in ("", "-")] + ["scores"]
    assert [tensor["name"] for tensor in planish.json("inspect", "first.so")["inputs"]] == HOSTILE_NAMES
    for command in (["inspect", "first.so"], ["inspect", "hostile.onnx"], ["bench", "first.so", "--profile"]):
        assert "\x1b" not in planish(*command).stdout


def test_the_example(planish):
    planish("compile", "zoo:resnet18", "-o", "resnet18.so")
    printed = build_and_run(planish.folder, ["cc"], EXAMPLE, "resnet18.so")
    assert re.search(r"class +\d+", printed), printed
