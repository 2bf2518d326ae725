"""Each cause of FormatError, and each way in that raises one."""

import io
import json
import pickle
import re
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import save, save_file

import planish
from support import ggml_files as ggml
from support import small_models as small
from support.tensor_files import write_gguf

ROOT = Path(__file__).resolve().parents[2]
Cause = planish.FormatError.Cause
GOOD = save({"w": np.ones((2, 3), "f4")})


def safetensors_with(**changes):
    header = json.dumps({"w": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]} | changes}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(4)


def npz_of(array):
    stream = io.BytesIO()
    np.savez(stream, w=array)
    return stream.getvalue()


def npz_with_a_changed_value():
    # The checksum is met only at the end of the data, which is far behind the header.
    return npz_of(np.array([0] * 5000 + [0x41424344], "<i4")).replace(b"DCBA", b"dCBA")


def npz_packed_with_bzip2():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_BZIP2) as archive, archive.open("w.npy", "w") as member:
        np.save(member, np.ones(3))
    return stream.getvalue()


def gguf_with_a_name(name):
    record = struct.pack("<Q", len(name)) + name + struct.pack("<IQIQ", 1, 1, 0, 0)
    return (b"GGUF" + struct.pack("<IQQ", 3, 1, 0) + record).ljust(128, b"\0")


def index_with(shard):
    return json.dumps({"weight_map": {"w": shard}}).encode()


# The file's contents or a function that makes it, the tensor that the error names, and what `get` is asked for.
CASES = {
    "missing_file": (lambda path: None, None),
    "cannot_open": (lambda path: path.symlink_to(path), None),
    "bad_magic": (b"plain text", None),
    "git_lfs_pointer": (b"version https://git-lfs.github.com/spec/v1", None),
    "html_page": (b"<!DOCTYPE html><html>", None),
    "unknown_file_type": (b"\x1c\0\0\0TFL3", None),
    "unknown_version": (b"GGUF\x09\0\0\0", None),
    "unknown_element_type": (safetensors_with(dtype="F128"), "w"),
    "unknown_architecture": (
        ggml.model("ggjt-v3", (ggml.V, ggml.E, 1, ggml.HEADS, 1, 0), {"w": ggml.plain(np.ones(1, "f4"))}),
        None,
    ),
    "unknown_tensor": (GOOD, "v", "v"),
    "wrong_shape": (GOOD, "w", "w", (3, 2)),
    "wrong_size": (safetensors_with(shape=[5]), "w"),
    "bad_name": (gguf_with_a_name(b"w\xff"), "w\udcff"),
    "truncated": (GOOD[:-1], "w"),
    "missing_shard": (index_with("absent"), "w"),
    "unsafe_path": (index_with("../outside"), "w"),
    "over_limit": (b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0), None),
    "malformed": (npz_with_a_changed_value(), "w", "w"),
    "unsupported": (npz_packed_with_bzip2(), None),
}


def error_of(call, *arguments, **options):
    with pytest.raises(planish.FormatError) as raised:
        call(*arguments, **options)
    return raised.value


def facts(error):
    return error.cause, error.path, error.tensor


@pytest.mark.parametrize("cause", Cause, ids=str)
def test_each_cause(tmp_path, cause):
    content, tensor, *wanted = CASES[cause]
    path = tmp_path / "in"
    content(path) if callable(content) else path.write_bytes(content)
    error = error_of(planish.open_tensors(path).get, *wanted) if wanted else error_of(planish.open_tensors, path)
    assert error.cause is cause
    assert (error.path, error.tensor) == (str(path), tensor)
    assert isinstance(error, planish.Error)
    assert str(error).startswith(f"{path}: ")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), facts(copy)) == (planish.FormatError, str(error), facts(error))
    assert copy.cause is cause
    if not wanted:
        assert facts(error_of(planish.load, path)) == facts(error)


def test_c_and_the_manual_have_the_same_causes():
    in_c = re.findall(r"^  PLANISH_CAUSE_(\w+)", (ROOT / "include/planish/tensors.h").read_text(), re.MULTILINE)
    assert [name.lower() for name in in_c] == ["none", *Cause]
    table = (ROOT / "docs/tensor-files.md").read_text().partition("| Cause |")[2]
    assert re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE))) == [*Cause]


@pytest.mark.parametrize("shape", [(), (6,), (2, 3, 1), (-1, 2), (-2, 3)])
def test_every_other_shape_is_wrong(shape):
    assert error_of(planish.open_tensors(GOOD).get, "w", shape=shape).cause == "wrong_shape"


def test_damage_that_shows_only_in_the_data_names_its_tensor(tmp_path):
    (tmp_path / "in").write_bytes(npz_with_a_changed_value())
    expected = ("malformed", str(tmp_path / "in"), "w")
    assert facts(error_of(planish.open_tensors, tmp_path / "in", preload=True)) == expected
    assert facts(error_of(planish.eval, planish.load(tmp_path / "in"))) == expected


def test_a_vocabulary_at_fault_leaves_the_rest_readable(tmp_path):
    def describe(writer):
        writer.add_token_list(["a", "b"])
        writer.add_token_scores([0.5])

    write_gguf(tmp_path / "in", {"w": np.ones(2, "f4")}, describe)
    file = planish.open_tensors(tmp_path / "in")
    assert error_of(lambda: file.vocabulary).cause == "malformed"
    assert file["w"].shape == (2,)


@pytest.mark.parametrize("call", [planish.compile, planish.load_language_model])
@pytest.mark.parametrize("cause", ["missing_file", "cannot_open", "git_lfs_pointer", "unknown_version", "over_limit"])
def test_a_model_that_cannot_be_read(tmp_path, call, cause):
    content, path = CASES[cause][0], tmp_path / "in"
    content(path) if callable(content) else path.write_bytes(content)
    assert facts(error_of(call, path)) == (cause, str(path), None)


def test_an_onnx_model_without_its_external_data(tmp_path):
    weights = onnx.TensorProto(name="w", data_type=1, dims=[20], data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="absent")
    x, y = (onnx.helper.make_tensor_value_info(name, 1, [20]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weights])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
    (tmp_path / "in").write_bytes(model.SerializeToString())
    assert facts(error_of(planish.compile, tmp_path / "in")) == ("missing_shard", str(tmp_path / "in"), "w")


def test_a_zoo_models_weights(tmp_path):
    save_file({"conv1.weight": np.ones(1, "f4")}, tmp_path / "in")
    error = error_of(planish.compile, "zoo:resnet18", weights=tmp_path / "in")
    assert facts(error) == ("wrong_shape", str(tmp_path / "in"), "conv1.weight")


QUERIES = "model.layers.1.self_attn.q_proj.weight"


@pytest.mark.parametrize("call", [planish.compile, planish.load_language_model])
@pytest.mark.parametrize(
    ("settings", "replacement", "cause", "tensor"),
    [
        ({}, None, "unknown_tensor", QUERIES),
        ({}, np.ones((small.WIDTH, 3), "f4"), "wrong_shape", QUERIES),
        ({}, np.ones((small.WIDTH, small.WIDTH), "i4"), "unknown_element_type", QUERIES),
        ({"hidden_act": "unheard_of"}, None, "unsupported", None),
    ],
)
def test_a_language_model_names_tensors_as_its_checkpoint_does(tmp_path, call, settings, replacement, cause, tensor):
    config, weights, _ = small.recorded("llama")
    weights = {name: array for name, array in (weights | {QUERIES: replacement}).items() if array is not None}
    folder = small.write_folder(tmp_path, config | settings, weights)
    assert facts(error_of(call, folder)) == (cause, str(folder), tensor)


def test_a_file_that_is_no_language_model(tmp_path):
    write_gguf(tmp_path / "unknown", {})
    assert error_of(planish.load_language_model, tmp_path / "unknown").cause == "unknown_architecture"
    (tmp_path / "weights").write_bytes(GOOD)
    assert error_of(planish.load_language_model, tmp_path / "weights").cause == "unknown_file_type"
    assert error_of(planish.load_language_model, tmp_path).cause == "missing_file"
