"""The other forms that a compiled model takes: archives and objects, separate weights, the cache."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support.nets import Net, assert_close, load_npz, run_onnxruntime

ROOT = Path(__file__).resolve().parents[2]

FIND_BY_NAME = """
#include <planish/runtime.h>
#include <stdio.h>

int main(void) { return puts(planish_system_library("net")->info->outputs[0]->name) < 0; }
"""

RUN_BOTH = """
#include <stdio.h>
#include "first.h"
#include "second.h"

static float first_output(const planish_api* api) {
  static const int64_t shape[] = {300000};
  static float values[300000] = {3};
  planish_tensor tensor = {values, {PLANISH_CPU, 0}, 1, {PLANISH_FLOAT, 32, 1}, shape};
  const planish_session_options options = {sizeof options, 2};
  planish_model* model;
  planish_session* session;
  if (api->model_create(NULL, &model) || api->session_create(model, &options, &session) ||
      api->set_input(session, 0, &tensor) || api->run(session) || api->get_output(session, 0, &tensor)) {
    puts(api->last_error());
  }
  return *(float*)tensor.data;
}

int main(void) {
  const float first = first_output(first_api());
  const float second = first_output(second_api());
  FILE* status = fopen("/proc/self/status", "r");
  char line[256];
  int threads = 0;
  while (fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &threads);
  printf("%g %g %d", first, second, threads);
  return 0;
}
"""


def dense_layer(path, seed, width=17):
    net = Net(seed=seed)
    x = net.input(values=np.ones((3, 33), np.float32), name="x")
    net.save(path, net.op("Relu", net.op("Gemm", x, net.random(33, width), net.random(width)), outputs=["y"]))
    np.savez(path.parent / "in.npz", **net.feeds)
    return run_onnxruntime(path, net.feeds)


def run(planish, *arguments, output="out.npz", **options):
    planish("run", *arguments, "--inputs", "in.npz", "-o", output, **options)
    return load_npz(planish.folder / output)


@pytest.mark.parametrize("extension", ["a", "o", "so"])
def test_two_models_link_with_nothing_else_and_share_a_pool(planish, extension):
    for name, factor in [("first", 2), ("second", 5)]:
        net = Net()
        path = net.save(planish.folder / "model.onnx", net.op("Mul", net.input(300000), np.full(300000, factor, "f")))
        planish("compile", path, "-o", f"{name}.{extension}")
    (planish.folder / "both.c").write_text(RUN_BOTH)
    subprocess.run(["cc", "both.c", f"./first.{extension}", f"./second.{extension}"], cwd=planish.folder, check=True)
    assert subprocess.check_output("./a.out", cwd=planish.folder, text=True) == "6 15 2"


def test_a_c_program_finds_a_system_library_in_an_archive(planish, classifier):
    planish("compile", classifier.path, "-o", "net.a", "--system-lib")
    (planish.folder / "find.c").write_text(FIND_BY_NAME)
    runtime = [ROOT / "build/lib/libplanish_runtime.so", f"-Wl,-rpath,{ROOT}/build/lib", "-I", ROOT / "include"]
    subprocess.run(["cc", "find.c", "-Wl,-u,net_api", "net.a", *runtime], cwd=planish.folder, check=True)
    assert subprocess.check_output("./a.out", cwd=planish.folder, text=True) == "scores\n"


@pytest.mark.parametrize("extension", ["a", "o"])
def test_what_can_only_be_linked_says_so(planish, classifier, extension):
    planish("compile", classifier.path, "-o", f"model.{extension}")
    assert ".so" in planish.error("bench", f"model.{extension}")


@pytest.mark.parametrize("described_by", ["model.so", "model.json"])
def test_new_weights_are_packed_without_compiling(planish, described_by):
    old = dense_layer(planish.folder / "old.onnx", seed=1)
    new = dense_layer(planish.folder / "new.onnx", seed=2)
    planish("compile", "old.onnx", "-o", "model.so", "--graph", "model.json", "--params", "old.params")
    assert json.loads((planish.folder / "model.json").read_text())["format_version"] == 1
    planish("pack", "new.onnx", "--for", described_by, "-o", "new.params")
    assert_close(run(planish, "model.so", "--params", "old.params"), old)
    assert_close(run(planish, "model.so", "--params", "new.params"), new)


def test_weights_of_another_graph_are_not_packed(planish):
    dense_layer(planish.folder / "old.onnx", seed=1)
    dense_layer(planish.folder / "wider.onnx", seed=1, width=18)
    planish("compile", "old.onnx", "-o", "model.so")
    assert "do not fit" in planish.error("pack", "wider.onnx", "--for", "model.so", "-o", "wider.params")
    assert not (planish.folder / "wider.params").exists()


@pytest.mark.parametrize("options", [["--opt-level", level] for level in "0123"] + [["--libs", "cblas"]])
def test_options_that_change_only_the_code(planish, classifier, options):
    planish("verify", classifier.path, *options)
    planish("compile", classifier.path, "-o", "model.so", *options)
    algorithms = {step["algorithm"] for step in planish.json("inspect", "model.so")["steps"]}
    assert ("cblas_sgemm" in algorithms) == (options[1] == "cblas")
    assert (algorithms == {"loops"}) == (options[1] in "01")


def test_the_cache_goes_by_content_and_survives_damage_and_races(planish):
    env = {"PLANISH_CACHE_DIR": str(planish.folder / "cache")}
    entries = planish.folder / "cache/libraries"
    expected = dense_layer(planish.folder / "model.onnx", seed=1)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda i: run(planish, "model.onnx", output=f"{i}.npz", env=env), range(4)):
            assert_close(result, expected)
    [entry] = entries.iterdir()
    written = entry.stat().st_ino
    assert_close(run(planish, "model.onnx", env=env), expected)
    assert entry.stat().st_ino == written

    entry.write_bytes(entry.read_bytes().replace(b"\0" * 64, b"\1" * 64))
    assert_close(run(planish, "model.onnx", env=env), expected)

    expected = dense_layer(planish.folder / "model.onnx", seed=2)
    assert_close(run(planish, "model.onnx", env=env), expected)
    assert len(list(entries.iterdir())) == 2


def test_the_cache_keeps_to_its_size(planish):
    env = {"PLANISH_CACHE_DIR": str(planish.folder / "cache"), "PLANISH_CACHE_SIZE": "100K"}
    for seed in range(6):
        dense_layer(planish.folder / "model.onnx", seed)
        run(planish, "model.onnx", env=env)
    assert 0 < sum(entry.stat().st_size for entry in (planish.folder / "cache/libraries").iterdir()) <= 100_000
    assert "500M" in planish.error("bench", "model.onnx", env={"PLANISH_CACHE_SIZE": "lots"})
