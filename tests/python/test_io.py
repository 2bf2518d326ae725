"""Saving and loading, against the libraries whose formats they are."""

import io

import gguf
import mlx.core as mx
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import planish as pl
from support.arrays import ALL_TYPES, INTEGERS, assert_same, lazy, sample

SHAPES = [(), (1,), (0, 3), (23,), (4, 6, 3, 1, 2)]
GGUF_TYPES = ["int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def samples(dtype, shapes=SHAPES):
    return {f"t{i}": sample(shape, dtype, i, special=True) for i, shape in enumerate(shapes)}


def all_lazy(arrays):
    return {name: lazy(x) for name, x in arrays.items()}


def assert_all_same(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, x in expected.items():
        assert_same(actual[name], x)


@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_npy_and_npz(tmp_path, dtype):
    arrays = samples(dtype)
    for x in arrays.values():
        pl.save(tmp_path / "ours", lazy(x))
        assert_same(np.load(tmp_path / "ours.npy").view(dtype), x)
        np.save(tmp_path / "theirs", x.T)
        assert_same(pl.load(tmp_path / "theirs.npy"), x.T)
    for ours, theirs in [(pl.savez, np.savez), (pl.savez_compressed, np.savez_compressed)]:
        ours(tmp_path / "ours", lazy(arrays["t3"]), **all_lazy(arrays))
        with np.load(tmp_path / "ours.npz") as read:
            assert_all_same({name: x.view(dtype) for name, x in read.items()}, arrays | {"arr_0": arrays["t3"]})
        theirs(tmp_path / "theirs", **arrays)
        assert_all_same(pl.load(tmp_path / "theirs.npz"), arrays)


@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_safetensors(tmp_path, dtype):
    arrays, metadata = samples(dtype), {"größe": 'a "b"\n', "": ""}
    pl.save_safetensors(tmp_path / "ours", all_lazy(arrays), metadata)
    with safetensors.safe_open(tmp_path / "ours.safetensors", "numpy") as read:
        assert read.metadata() == metadata
        assert_all_same({name: read.get_tensor(name) for name in read.offset_keys()}, arrays)
    safetensors.numpy.save_file(arrays, tmp_path / "theirs", metadata)
    loaded, loaded_metadata = pl.load(tmp_path / "theirs", return_metadata=True)
    assert_all_same(loaded, arrays)
    assert loaded_metadata == metadata


@pytest.mark.parametrize("dtype", GGUF_TYPES)
def test_gguf(tmp_path, dtype):
    arrays = samples(dtype, [(1,), (23,), (4, 6, 3, 2)])
    pl.save_gguf(tmp_path / "ours", all_lazy(arrays))
    assert_all_same({t.name: t.data.view(dtype) for t in gguf.GGUFReader(tmp_path / "ours.gguf").tensors}, arrays)
    loaded, metadata = pl.load(tmp_path / "ours.gguf", return_metadata=True)
    assert_all_same(loaded, arrays)
    assert metadata == {}


def test_gguf_from_its_own_writer(tmp_path):
    x, kind = sample((3, 64), "float32"), gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(tmp_path / "theirs.gguf", "toy")
    writer.add_tensor("plain", x)
    writer.add_tensor("blocks", gguf.quantize(x, kind), raw_dtype=kind)
    writer.add_array("tokens", [b"\xe2\x82", b"ok"])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    loaded, metadata = pl.load(tmp_path / "theirs.gguf", return_metadata=True)
    assert_all_same(loaded, {"plain": x, "blocks": gguf.dequantize(gguf.quantize(x, kind), kind)})
    pl.save_gguf(tmp_path / "again", loaded, metadata)
    assert b"\2\0\0\0\0\0\0\0\xe2\x82" in (tmp_path / "again.gguf").read_bytes()


def test_gguf_metadata_keeps_its_types(tmp_path):
    numbers = {
        f"{dtype}{shape}": sample(shape, dtype)
        for dtype in ["bool", *INTEGERS, "float32"]
        for shape in [(), (1,), (5,)]
    }
    texts = {"one": "data", "several": ["a", "", "ü"]}
    pl.save_gguf(tmp_path / "m.gguf", {"x": pl.ones(4)}, all_lazy(numbers) | texts)
    for module in (pl, mx):
        _, metadata = module.load(str(tmp_path / "m.gguf"), return_metadata=True)
        assert {key: metadata.pop(key) for key in texts} == texts
        assert_all_same(metadata, numbers)


@pytest.mark.parametrize(
    ("save", "metadata", "error"),
    [
        *[(pl.save_safetensors, {"k": value}, ValueError) for value in (0, ["a"], pl.ones(1))],
        (pl.save_safetensors, {0: "v"}, ValueError),
        *[(pl.save_gguf, {"k": pl.array(1, dtype)}, ValueError) for dtype in ("float16", "bfloat16", "complex64")],
        *[(pl.save_gguf, {"k": value}, RuntimeError) for value in (pl.ones((2, 2)), pl.zeros(0))],
        (pl.save_gguf, {"k": 0}, ValueError),
        (pl.save_gguf, {"general.alignment": pl.array(3)}, ValueError),
    ],
)
def test_metadata_that_cannot_be_held(tmp_path, save, metadata, error):
    with pytest.raises(error, match="metadata"):
        save(tmp_path / "file", {"x": pl.ones(1)}, metadata)
    assert not list(tmp_path.iterdir())


SAVERS = {
    "npz": lambda file, arrays: pl.savez(file, **arrays),
    "safetensors": pl.save_safetensors,
    "gguf": pl.save_gguf,
    "params": pl.save_tvm_params,
}


@pytest.mark.parametrize("extension", SAVERS)
def test_views_and_open_files(tmp_path, extension):
    x = sample((2, 3), "float32")
    views = {"t": lazy(x).T, "b": pl.broadcast_to(x[0], (4, 3)), "s": lazy(x)[:, ::-2]}
    expected = {"t": x.T, "b": np.broadcast_to(x[0], (4, 3)), "s": x[:, ::-2]}
    memory = io.BytesIO()
    SAVERS[extension](memory, views)
    SAVERS[extension](str(tmp_path / "file"), views)
    path = tmp_path / f"file.{extension}"
    assert memory.getvalue() == path.read_bytes()
    with path.open("rb") as file:
        loaded = pl.load(file)
    assert_all_same(loaded, expected)


def test_saving_over_a_file_that_is_still_to_be_read(tmp_path):
    path = tmp_path / "x.npy"
    pl.save(path, pl.arange(5))
    pending, other = pl.load(path), pl.load(path)
    pl.save(path, pending + 1)
    assert (other.tolist(), pl.load(path).tolist()) == ([0, 1, 2, 3, 4], [1, 2, 3, 4, 5])


def test_bad_files(tmp_path):
    path = tmp_path / "x.npy"
    with pytest.raises(RuntimeError, match="cannot open"):
        pl.load(path)
    pl.save(path, pl.arange(5000))
    with pytest.raises(ValueError, match="no metadata"):
        pl.load(path, return_metadata=True)
    with path.open() as text, pytest.raises((TypeError, UnicodeDecodeError)):
        pl.load(text)
    path.write_bytes(b"")
    with pytest.raises(pl.Error, match=r"x\.npy"):
        pl.load(path)
    with pytest.raises(ValueError, match="cannot hold"):
        pl.save_gguf(tmp_path / "y", {"x": pl.ones(1, pl.complex64)})
