"""The tutorials check their own results."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# The language model needs its weights, so tests/models runs it.
TUTORIALS = sorted(set((ROOT / "examples").glob("*.py")) - {ROOT / "examples/smollm2.py"})


@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda path: path.name)
def test_python(tutorial, tmp_path):
    assert subprocess.run([sys.executable, tutorial], cwd=tmp_path).returncode == 0


def test_cpp_with_another_compiler(tmp_path):
    libraries = ["-L", ROOT / "build/lib", "-lplanish", "-lplanish_runtime", f"-Wl,-rpath,{ROOT}/build/lib"]
    source = [ROOT / "examples/custom_kernel.cpp", "-I", ROOT / "include"]
    subprocess.run(["g++", "-std=c++20", "-Wall", "-Werror", *source, *libraries], cwd=tmp_path, check=True)
    assert subprocess.check_output("./a.out", cwd=tmp_path, text=True).endswith("5 13\n")
