"""Whatever a model calls things, the names stay data in all that is generated from it."""

import json
import re
import subprocess

import numpy as np
import pytest

import planish as package
from support import gpus
from support.nets import Net, assert_close

MARK = "zqz"
# A model can hold any bytes, but its writer takes only text, so these are put in afterwards.
STAND_INS = {b"@@@": b"\xff\xc3(", b"@@!": b"\xed\xa0\x80"}
AWKWARD = [
    f"{name}{MARK}{name}"
    for name in (
        *['"', "'", "\\", "\\\n", "*/", "/*", "//", "\n#error\n", "\r", "??/", "??)", "<%", "\0a", "\0b", "%s%n", "{}"],
        *["{0", "}}", ";", "$(x)", "\1", "\u202e", "\U0001f600", "@@@", "@@!", "x" * 30000],
    )
]
KEYWORDS = ["int", "return", "class", "kernel", "__global__", "threadIdx", "i64", "NULL", "main", "planish_api", "0"]


def save(path, names):
    """Each name serves for an input and its size, and within the names of a weight, a node and an output."""
    net = Net(**dict.fromkeys(names, 3))
    net.graph.name = "".join(names)
    outputs, expected = [], []
    for name in names:
        x, weights = net.input(name, 2, name=name), net.random(2)
        outputs.append(net.op("Mul", x, weights, name=f"node{name}", outputs=[f"out.{name}"]))
        net.graph.initializer[-1].name = net.graph.node[-1].input[1] = f"weight{name}".replace(
            "@", ""
        )  # Must be UTF-8.
        expected.append(net.feeds[name] * weights)
    # A check's message holds the name of its node.
    total = net.op("Add", names[0], names[1], name="".join(names), outputs=["total"])
    content = net.model(*outputs, total).SerializeToString()
    for text, raw in STAND_INS.items():
        content = content.replace(text, raw)
    path.write_bytes(content)
    return list(net.feeds.values()), expected


def as_stored(name):
    raw = name.encode()
    for text, other in STAND_INS.items():
        raw = raw.replace(text, other)
    return raw


@pytest.fixture
def names(planish):
    save(planish.folder / "model.onnx", AWKWARD + KEYWORDS)
    return AWKWARD + KEYWORDS


def symbols_of(path):
    listing = subprocess.check_output(["readelf", "--wide", "--syms", "--sections", "--dynamic", path])
    return listing.decode(errors="replace").replace(str(path), "")


PRINT_NAMES = """
#include <stdio.h>
#include "model.h"

int main(void) {
  const planish_model_info* info = model_api()->info;
  for (int i = 0; i < info->num_inputs; ++i) printf("%s%c", info->inputs[i]->name, 0);
  return 0;
}
"""


@pytest.mark.parametrize("compiler", [["cc"], ["clang++-19", "-x", "c++"]], ids=["c", "c++"])
def test_a_library_may_be_named_planish(planish, compiler):
    save(planish.folder / "model.onnx", ["a", "b"])
    planish("compile", "model.onnx", "-o", "planish.so")
    source = PRINT_NAMES.replace("model.h", "planish.h").replace("model_api", "planish_model_api")
    (planish.folder / "main.c").write_text(source)
    subprocess.run([*compiler, "-Werror", "main.c", "-x", "none", "./planish.so"], cwd=planish.folder, check=True)
    assert subprocess.check_output("./a.out", cwd=planish.folder) == b"a\0b\0"


@pytest.mark.parametrize("suffix", [".so", ".a"])
def test_header_symbols_and_graph(planish, names, suffix):
    folder = planish.folder
    planish("compile", "model.onnx", "-o", f"model{suffix}", "--graph", "graph.json")
    assert MARK not in symbols_of(folder / f"model{suffix}")

    (folder / "names.c").write_text(PRINT_NAMES)
    for compiler in (["cc", "-std=c11", "-trigraphs"], ["clang++-19", "-x", "c++"]):
        strict = [*compiler, "-Wall", "-Wextra", "-Werror", "-pedantic", "names.c"]
        assert MARK not in subprocess.check_output([*strict, "-E"], cwd=folder, text=True)
        subprocess.run([*strict, "-x", "none", f"./model{suffix}", "-lm", "-o", "names"], cwd=folder, check=True)
        printed = subprocess.check_output(["./names"], cwd=folder).split(b"\0")[:-1]
        assert printed == [as_stored(name).partition(b"\0")[0] for name in names]

    graph = json.loads((folder / "graph.json").read_bytes())
    assert [each["name"] for each in graph["inputs"]] == [as_stored(name).decode(errors="replace") for name in names]


def test_the_name_of_the_file_becomes_an_identifier(planish):
    save(planish.folder / "model.onnx", KEYWORDS[:2])
    stem = '1 "*\\\n%s{}??-;'
    planish("compile", "model.onnx", "-o", f"{stem}.so")
    assert re.search(r" _1_+s_+api$", symbols_of(planish.folder / f"{stem}.so"), re.MULTILINE)
    subprocess.run(["cc", "-Werror", "-fsyntax-only", planish.folder / f"{stem}.h"], check=True)


@pytest.mark.parametrize("target", ["cuda", "opencl", "metal"])
@pytest.mark.usefixtures("names")
def test_gpu_source_is_the_same_whatever_the_names(planish, target):
    def source_of(model):
        settings = {"PLANISH_DUMP": f"{model}.dump", "PLANISH_NVRTC": gpus.NVRTC}
        planish(
            "compile", model, "-o", "model.so", "--target", "cuda-sm_80" if target == "cuda" else target, env=settings
        )
        [path] = [
            path for path in (planish.folder / f"{model}.dump").iterdir() if path.suffix in (".cu", ".cl", ".metal")
        ]
        return path.read_text()

    save(planish.folder / "plain.onnx", [f"n{number}" for number in range(len(AWKWARD + KEYWORDS))])
    awkward, plain = source_of("model.onnx"), source_of("plain.onnx")
    # A size lends a few letters to a variable, which always ends in a number of its own.
    variable = re.compile(r"\b[a-z]+_\d+\b")
    assert sorted(variable.sub("v", awkward).splitlines()) == sorted(variable.sub("v", plain).splitlines())


@pytest.mark.parametrize("target", ["native", "opencl"])
def test_sizes_may_be_named_as_the_variables_of_generated_code(planish, target):
    names = [*KEYWORDS, "$session", "session", "$0", "i.6", "block.0", "v_0"]
    inputs, expected = save(planish.folder / "model.onnx", names)
    results = package.compile(planish.folder / "model.onnx", target=target).run(dict(zip(names, inputs, strict=True)))
    wanted = {f"out.{name}": each for name, each in zip(names, expected, strict=True)} | {
        "total": inputs[0] + inputs[1]
    }
    assert_close({name: np.asarray(each) for name, each in results.items()}, wanted)
