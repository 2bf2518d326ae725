"""No command or export loses a file: not an input, not one that the user did not name, and not to a loss of power."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import planish as package


@pytest.fixture
def folder(tmp_path):
    """m.onnx, e.onnx with e.data, and tensor files for them."""
    text = '<ir_version: 10, opset_import: ["": 21]> g(float[2,32] x) => (float[2,32] y) { y = MatMul(x, w) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype="f4"), "w"))
    onnx.save(model, tmp_path / "m.onnx")
    onnx.save(model, tmp_path / "e.onnx", save_as_external_data=True, location="e.data")
    x = np.ones((2, 32), "f4")
    np.savez(tmp_path / "in.npz", x=x)
    np.savez(tmp_path / "expected.npz", y=x)
    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "samples/x.npy", x)
    (tmp_path / "soft.npz").symlink_to("in.npz")
    os.link(tmp_path / "in.npz", tmp_path / "hard.npz")
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "dangling").symlink_to("new.so")
    return tmp_path


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "compile m.onnx -o new.so --params m.onnx",
        "compile m.onnx -o new.so --graph here/m.onnx",
        "compile e.onnx -o new.so --params e.data",
        "compile m.onnx -o new.so --precision int8 --calibrate samples --params samples/x.npy",
        "compile m.onnx -o new.so --graph here/new.so",
        "compile m.onnx -o new.so --graph dangling",
        "compile m.onnx -o new.so --params new.h",
        "compile m.onnx -o new.h",
        "run m.onnx --inputs in.npz -o in.npz",
        "run m.onnx --inputs in.npz -o soft.npz",
        "run m.onnx --inputs soft.npz -o hard.npz",
        "run m.onnx --input x=samples/x.npy -o samples/../samples/x.npy",
        "verify m.onnx --report m.onnx",
        "verify e.onnx --report e.data",
        "verify m.onnx --inputs in.npz --expect expected.npz --report expected.npz",
        "convert in.npz in.npz --dtype f16",
        "convert soft.npz hard.npz",
    ],
)
def test_a_command_refuses_to_write_over_a_file_that_it_uses(planish, folder, command):
    before = contents(folder)
    assert "would be overwritten" in planish.error(*command.split(), status=2)
    assert contents(folder) == before


def test_an_export_refuses_too(folder, monkeypatch):
    monkeypatch.chdir(folder)
    model = package.compile("e.onnx", precision="int8", calibrate="samples")
    monkeypatch.chdir("samples")
    (folder / "e.onnx").rename(folder / "moved.onnx")
    before = contents(folder)
    for params in ("../e.data", "../moved.onnx", "x.npy", "new.so"):
        with pytest.raises(package.Error, match="would be overwritten"):
            model.export("new.so", params=params)
    assert contents(folder) == before


def test_a_traced_function_is_not_exported_over_its_weights(tmp_path):
    package.save_tvm_params(tmp_path / "model.params", {"w": np.ones(4, "f4")})
    weights = package.load(tmp_path / "model.params")["w"]
    model = package.compile(lambda x: x * weights, [package.ones(4)])
    before = contents(tmp_path)
    with pytest.raises(package.Error, match="is an input too"):
        model.export(tmp_path / "model.so", params=tmp_path / "model.params")
    assert contents(tmp_path) == before


def test_only_our_own_header_is_replaced(planish, folder):
    header = folder / "model.h"
    header.write_text("/* The model of a bridge. */\n")
    before = contents(folder)
    assert "model.h would be overwritten" in planish.error("compile", "m.onnx", "-o", "model.so", status=2)
    with pytest.raises(package.Error, match="Planish did not write it"):
        package.compile(folder / "m.onnx").export(folder / "model.so")
    assert contents(folder) == before

    header.write_text("/* The model other, compiled by Planish 0.1.0.\n */\n")
    for output in ("model.so", "model.a"):
        planish("compile", "m.onnx", "-o", output)
    assert "model_api" in header.read_text()


def test_only_our_own_dumps_are_replaced(planish, folder):
    for model in ("m.onnx", "e.onnx"):
        planish("compile", model, "-o", f"{model}.so", env={"PLANISH_DUMP": "."})
    (folder / "kernels.s").write_text("nop\n")
    message = planish.error("compile", "m.onnx", "-o", "m.so", env={"PLANISH_DUMP": "."}, status=2)
    assert "kernels.s would be overwritten" in message
    assert (folder / "kernels.s").read_text() == "nop\n"


@pytest.fixture
def out(tmp_path):
    save_file({name: np.ones(100, "u1") for name in "abcd"}, tmp_path / "in")
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def names_for(shards):
    if shards == 1:
        return {"model.safetensors"}
    return {"model.safetensors.index.json"} | {f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)}


def convert(planish, shards, source="in", **options):
    return planish("convert", source, "out/model.safetensors", "--shard-size", 400 // shards, **options)


def test_saving_again_leaves_nothing_stale(planish, out):
    others = {"model-00001-of-00009.safetensors", "model.json", "other-00001-of-00002.safetensors"}
    for name in others:
        (out / name).write_text("mine")
    for shards in (1, 4, 4, 2, 4, 1, 2):
        convert(planish, shards)
        assert set(contents(out)) == names_for(shards) | others
        planish("diff", "in", "out", "--strict")
    package.save_safetensors(out / "model", package.load(out))
    assert set(contents(out)) == names_for(1) | others
    planish("diff", "in", "out", "--strict")


@pytest.mark.parametrize("shards", [1, 2, 4])
def test_the_shards_of_another_program_stay(planish, out, shards):
    convert(planish, 2)
    index = out / "model.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()), indent=2))
    before = contents(out)
    assert "give the output another name" in convert(planish, shards, status=2).stderr
    assert contents(out) == before


def test_a_shard_that_the_user_has_replaced_stays(planish, out):
    convert(planish, 2)
    mine = out / "model-00002-of-00002.safetensors"
    save_file({"mine": np.ones(1)}, mine)
    before = mine.read_bytes()
    assert "would be overwritten" in convert(planish, 2, status=2).stderr
    convert(planish, 4)
    assert set(contents(out)) == names_for(4) | {mine.name}
    assert mine.read_bytes() == before


def test_shards_that_are_the_input_stay(planish, out):
    convert(planish, 2)
    before = contents(out)
    assert "is an input too" in convert(planish, 4, "out", status=2).stderr
    assert contents(out) == before
    assert "which are the input" in convert(planish, 1, "out").stderr
    assert before.items() < contents(out).items()
    assert "is an input too" in convert(planish, 4, "out", status=2).stderr


SPY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/stat.h>
int fsync(int file) {
  struct stat status;
  fstat(file, &status);
  fputs(S_ISDIR(status.st_mode) ? "folder " : "file ", stderr);
  return ((int (*)(int))dlsym(RTLD_NEXT, "fsync"))(file);
}
int rename(const char* from, const char* to) {
  fputs("rename ", stderr);
  return ((int (*)(const char*, const char*))dlsym(RTLD_NEXT, "rename"))(from, to);
}
"""


def test_outputs_reach_the_disk_before_their_names(planish, folder):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "spy.so"], input=SPY.encode(), check=True)
    env = {"LD_PRELOAD": str(folder / "spy.so"), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    shutil.copy(folder / "in.npz", folder / "out.npz")
    assert planish("convert", "in.npz", "out.npz", env=env).stderr == "file rename folder "
    assert planish("compile", "m.onnx", "-o", "m.so", env=env).stderr == "file file " + "rename folder " * 2


@pytest.mark.parametrize("victim", ["e.onnx", "e.data", "e.so", "samples/x.npy"])
def test_pack_refuses_too(planish, folder, victim):
    planish("compile", "e.onnx", "-o", "e.so", "--precision=int8", "--calibrate=samples")
    before = contents(folder)
    command = "pack", "e.onnx", "--for=e.so", "--calibrate=samples", "-o", victim
    assert "would be overwritten" in planish.error(*command, status=2)
    with pytest.raises(package.Error, match="would be overwritten"):
        package.pack(folder / "e.onnx", folder / "e.so", folder / victim, calibrate=folder / "samples")
    assert contents(folder) == before
