"""What earlier builds wrote still opens, whole. store.py made the files."""

import json
import pickle
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import planish as package
from support.nets import assert_close, load_npz, run_planish

ROOT = Path(__file__).resolve().parents[2]
RELEASES = sorted((Path(__file__).parent / "stored").iterdir())

# It knows only the header that came with the object, and meets today's runtime.
OLD_PROGRAM = """
#include <stdio.h>

#include "linked.h"

const planish_api* planish_system_library(const char* name);

int main(void) {
  static float data[2 * 16 * 12 * 12];
  const int64_t shape[] = {2, 16, 12, 12};
  planish_tensor input = {data, {PLANISH_CPU, 0}, 4, {PLANISH_FLOAT, 32, 1}, shape}, output;
  const planish_api* api = planish_system_library("linked");
  planish_model* model;
  planish_session* session;
  return api != linked_api() || !fread(data, sizeof data, 1, stdin) || api->model_create(NULL, &model) ||
         api->session_create(model, NULL, &session) || api->set_input(session, 0, &input) || api->run(session) ||
         api->get_output(session, 0, &output) || !fwrite(output.data, 2 * 32 * sizeof(float), 1, stdout);
}
"""


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def native(release):
    return release / platform.machine()


@pytest.fixture
def values(release):
    """The input, and what ONNX Runtime made of it."""
    stored = load_npz(release / "values.npz")
    return {"data": stored["data"]}, {"scores": stored["scores"]}


def test_a_library_with_its_graph_and_parameters(planish, native, values):
    feeds, expected = values
    assert_close(
        package.load_module(native / "bare.so", native / "bare.json", native / "bare.params").run(feeds), expected
    )
    assert_close(run_planish(planish, native / "bare.so", feeds, "--params", native / "bare.params"), expected)


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("known_by", ["bare.so", "bare.json"])
def test_pack_writes_the_same_parameters_or_gives_the_upgrade_step(planish, release, machine, known_by, tmp_path):
    command = "pack", release / "model.onnx", "--for", release / machine / known_by, "-o", "new.params"
    if "recipe" in json.loads((release / machine / "bare.json").read_text()):
        planish(*command)
        assert (tmp_path / "new.params").read_bytes() == (release / machine / "bare.params").read_bytes()
    else:
        assert "compile the model once more" in planish.error(*command)
        assert not (tmp_path / "new.params").exists()


def test_a_parameter_file_is_read_and_taken_back(native, values):
    feeds, expected = values
    params = package.load(native / "bare.params")
    assert np.asarray(params["packed"]).tobytes() == (native / "bare.params").read_bytes()
    assert_close(package.load_module(native / "bare.so", params=params).run(feeds), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_a_directory_is_read_and_packed_again(version, tmp_path):
    """The second file holds the weights of a paired product, which are scaled as well as rearranged."""
    folder = Path(__file__).parent / "directories"
    weights, stored = package.load(folder / "model.onnx"), folder / f"{version}.params"
    assert stored.read_bytes()[-16] == version
    assert {name: np.asarray(value).tobytes() for name, value in package.load(stored).items()} == {
        name: np.asarray(value).tobytes() for name, value in weights.items()
    }
    package.pack(weights, folder / f"{version}.json", tmp_path / "new.params")
    assert (tmp_path / "new.params").read_bytes() == stored.read_bytes()


def test_a_recipe_takes_and_gives_weights_by_name(release, native, tmp_path):
    weights = package.load(release / "model.onnx")
    if "recipe" not in json.loads((native / "bare.json").read_text()):
        with pytest.raises(package.Error, match="compile the model once more"):
            package.pack(weights, native / "bare.so", tmp_path / "new.params")
        return
    package.pack(weights, native / "bare.so", tmp_path / "new.params")
    assert (tmp_path / "new.params").read_bytes() == (native / "bare.params").read_bytes()
    read = package.load_module(native / "bare.so", params=native / "bare.params").get_params()
    assert read.keys() == weights.keys()
    assert all(np.array_equal(read[name], weights[name]) for name in read)


def test_a_pickle(native, values):
    feeds, expected = values
    assert_close(pickle.loads((native / "module.pickle").read_bytes()).run(feeds), expected)


def test_an_object_links_beside_a_new_one(planish, release, native, values, tmp_path):
    """The two share one pool of threads, whichever the linker meets first."""
    feeds, expected = values
    planish("compile", release / "model.onnx", "-o", "new.o")
    (tmp_path / "main.c").write_text(OLD_PROGRAM)
    runtime = [f"-L{ROOT}/build/lib", "-lplanish_runtime", f"-Wl,-rpath,{ROOT}/build/lib", "-lm"]
    for objects in (["new.o", native / "linked.o"], [native / "linked.o", "new.o"]):
        subprocess.run(["cc", "main.c", f"-I{native}", *objects, *runtime], cwd=tmp_path, check=True)
        scores = subprocess.check_output("./a.out", cwd=tmp_path, input=feeds["data"].tobytes())
        assert_close({"scores": np.frombuffer(scores, "f4").reshape(2, 32)}, expected)


def test_a_language_model(release, native):
    said = load_npz(release / "llama.npz")
    model = package.load_language_model(native / "llama.so")
    tokens = model.tokenize(str(said["prompt"]))
    assert tokens == said["tokens"].tolist()
    assert model.chat_prompt([{"role": "user", "content": str(said["prompt"])}]) == said["chat"]
    # Those are from f32, and the library rounds activations to 8 bits.
    np.testing.assert_allclose(model.logits(tokens), said["logits"], atol=0.05 * np.abs(said["logits"]).max())


def test_a_tuning_record(planish, release, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(tmp_path / "cache"))
    [stored], source = release.glob("tuning/*.json"), release / "tuning/model.onnx"
    tune = "tune", source, "--inputs", release / "tuning/pixel.npz", "--threads", 1, "--seconds", 0.01
    first = planish.json(*tune)
    assert Path(first["record"]).name == stored.name
    shutil.copyfile(stored, first["record"])
    compiled = json.loads(package.compile(source).graph_json)
    assert compiled["tuning"] == json.loads(stored.read_text())["confirmed"] != {}
    assert planish.json(*tune)["tried"] > first["tried"]
