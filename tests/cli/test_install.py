"""Other projects, built against an installation that has been moved."""

import os
import subprocess
from pathlib import Path

import pytest

from support.nets import Net

BUILD = Path(__file__).resolve().parents[2] / "build"

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(User C CXX)
find_package(Planish 0.1 REQUIRED)
planish_add_model(doubler "two times.onnx" OPTIONS --exact)
add_executable(program main.cpp)
planish_add_model(program "two times.onnx")
target_link_libraries(program PRIVATE doubler Planish::planish)
"""
PROGRAM = """
#include <planish/model.h>

#include <cstdio>

#include "doubler.h"
#include "two_times.h"

int main(int, char** argv) {
  const std::vector<float> x{21};
  for (const planish::Module& module :
       {planish::Module(doubler_api()), planish::Module(two_times_api()), planish::Module(planish::compile(argv[1]))})
    std::printf("%g ", *static_cast<const float*>(module({planish::NDArray::view(x, {1})})[0].data));
}
"""


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_a_cmake_project_compiles_its_models_again_when_they_change(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    model = tmp_path / "two times.onnx"
    for factor in (2, 3):
        net = Net()
        net.save(model, net.op("Mul", net.input(1), net.random(1) * 0 + factor))
        output_of("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
        output_of("cmake", "--build", tmp_path / "build")
        assert output_of(tmp_path / "build/program", model).split() == [str(21 * factor)] * 3


def test_pkg_config_finds_the_runtime(prefix, tmp_path):
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    flags = output_of("pkg-config", "--cflags", "--libs", "planish-runtime", env=environment).split()
    source = tmp_path / "main.cpp"
    source.write_text('#include <planish/module.h>\nint main() { return planish::system_lib().contains("none"); }')
    output_of("g++", "-std=c++20", source, *flags, "-o", tmp_path / "program")
    output_of(tmp_path / "program", env=environment)
    assert "_planish" in (prefix / "share/bash-completion/completions/planish").read_text()
