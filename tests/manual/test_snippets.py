"""Runs each page's code in order, in a folder of its own."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from support import gpus
from support.manual import PAGES, ROOT, snippets

# tests/cluster runs this one, and tests/install the packages' own commands.
ON_A_CLUSTER = "ray.md"

# The targets take minutes each, so here they only have to exist.
SHELL = f"""
make() {{ command make --dry-run -C '{ROOT}' "$@" >/dev/null; }}
"""
# The names that a page takes for granted.
PYTHON = """
import numpy as np
import planish

x = np.load("in.npz")["data"]
batches, ids = [x, -x], np.array([[1, 2, 3]])
example, weights = np.ones((2, 3), "f"), planish.ones((3, 5))
"""
C = """
#include "resnet18.h"
int main(void) {
  static float pixels[3 * 224 * 224];
  const int64_t shape[] = {1, 3, 224, 224};
  planish_tensor input = {pixels, {PLANISH_CPU, 0}, 4, {PLANISH_FLOAT, 32, 1}, shape}, output = {0};
  planish_model* model;
  planish_session* session;
  SNIPPET
  return output.ndim != 2;
}
"""
CPP = """
int main() {
  const std::vector<float> pixels(3 * 224 * 224);
  SNIPPET
}
"""


def run(*command, **options):
    result = subprocess.run(command, input="Hello\n", capture_output=True, text=True, errors="replace", **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"


def run_shell(text, folder):
    here = [line for line in text.splitlines() if not line.endswith("# on the Mac")]
    run("bash", "-e", "-o", "pipefail", "-c", SHELL + "\n".join(here))


def run_c(text, folder):
    (folder / "snippet.c").write_text(C.replace("SNIPPET", text))
    run("cc", "snippet.c", "./resnet18.so")
    run("./a.out")


def run_cpp(text, folder):
    includes, _, body = text.partition("\n\n")
    (folder / "snippet.cpp").write_text(includes + CPP.replace("SNIPPET", textwrap.indent(body, "  ")))
    libraries = ["-Lbuild/lib", "-lplanish", "-lplanish_runtime", f"-Wl,-rpath,{ROOT}/build/lib"]
    run("g++", "-std=c++20", f"-I{ROOT}/include", "snippet.cpp", *libraries)
    run("./a.out")


def run_cmake(text, folder):
    run("cmake", "--install", ROOT / "build", "--prefix", "installed")
    (folder / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.25)\nproject(Snippet C)\n" + text)
    run("cmake", "-B", "project", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={folder}/installed")
    run("cmake", "--build", "project")
    assert (folder / "project/classify").is_file()


RUNNERS = {"sh": run_shell, "c": run_c, "cpp": run_cpp, "cmake": run_cmake}


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page) and page != ON_A_CLUSTER])
def test_page(page, desk, hub, planish_binary, tmp_path, monkeypatch):
    folder = shutil.copytree(desk, tmp_path / "desk", symlinks=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(planish_binary.parent), prepend=os.pathsep)
    for name, value in {"HF_HUB_CACHE": hub, "HF_HUB_OFFLINE": 1, "PLANISH_NVRTC": gpus.NVRTC}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(tmp_path / "cache"))  # Tuning records are kept there.

    for language, text in snippets(page):
        if language != "python":
            RUNNERS[language](text, folder)
    if program := [text for language, text in snippets(page) if language == "python"]:
        environment = gpus.stand_in("cuda", tmp_path) if page == "gpus.md" else None
        run(sys.executable, "-c", "".join([PYTHON, *program]), env=environment)
