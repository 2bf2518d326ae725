import json
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

from support.tensor_files import NUMPY_TYPES, SEEDS, assert_same_bits, random_tensors, read_with_planish

SMALL_FLOATS = {
    "F8_E4M3": (ml_dtypes.float8_e4m3fn, 8),
    "F8_E5M2": (ml_dtypes.float8_e5m2, 8),
    "F8_E4M3FNUZ": (ml_dtypes.float8_e4m3fnuz, 8),
    "F8_E5M2FNUZ": (ml_dtypes.float8_e5m2fnuz, 8),
    "F8_E8M0": (ml_dtypes.float8_e8m0fnu, 8),
    "F6_E2M3": (ml_dtypes.float6_e2m3fn, 6),
    "F6_E3M2": (ml_dtypes.float6_e3m2fn, 6),
    "F4": (ml_dtypes.float4_e2m1fn, 4),
}


def write_raw(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_index(folder, weight_map):
    folder.mkdir(exist_ok=True, parents=True)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


@pytest.mark.parametrize("seed", SEEDS)
def test_round_trip_with_metadata(planish, tmp_path, seed):
    tensors = random_tensors(seed, NUMPY_TYPES[:-1])
    metadata = {"format": "pt", 'k"ey\n': "väl\\ue\0", "": ""}
    save_file(tensors, tmp_path / "in", metadata)
    assert_same_bits(read_with_planish(planish, "in"), tensors)
    assert planish("convert", "in", "out.safetensors").stderr == ""
    assert_same_bits(load_file(tmp_path / "out.safetensors"), tensors)
    assert safetensors.safe_open(tmp_path / "out.safetensors", "np").metadata() == metadata


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_every_code_of_the_small_floats(planish, tmp_path, name):
    dtype, bits = SMALL_FLOATS[name]
    codes = np.arange(1 << bits, dtype="u1")
    data = np.packbits(np.unpackbits(codes[:, None], 1, bits, "little"), bitorder="little").tobytes()
    write_raw(tmp_path / "in", {"x": {"dtype": name, "shape": [len(codes)], "data_offsets": [0, len(data)]}}, data)
    np.testing.assert_array_equal(read_with_planish(planish, "in")["x"], codes.view(dtype).astype("f4"), strict=True)
    planish("convert", "in", "out.safetensors")
    [(_, written)] = safetensors.deserialize((tmp_path / "out.safetensors").read_bytes())
    assert (written["dtype"], written["data"]) == (name, data)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("f16", "f2"),
        ("bf16", ml_dtypes.bfloat16),
        ("f8e4m3", ml_dtypes.float8_e4m3fn),
        ("f8e5m2", ml_dtypes.float8_e5m2),
    ],
)
def test_casts_round_as_numpy_does(planish, tmp_path, name, dtype):
    # Every value of the target, every midpoint between two, and their neighbours.
    bits = (np.arange(1 << 20, dtype="u4")[:, None] << 12) + np.array([0, 1, 0xFFF], "u4")
    values = bits.view("f4")[~np.isnan(bits.view("f4"))]
    with np.errstate(over="ignore", invalid="ignore"):
        values = values[np.isfinite(values.astype(dtype))]  # The others are refused.
    save_file({"x": values, "n": np.arange(3)}, tmp_path / "in")
    planish("convert", "in", "out.safetensors", "--dtype", name)
    written = dict(safetensors.deserialize((tmp_path / "out.safetensors").read_bytes()))
    assert np.array_equal(np.frombuffer(written["x"]["data"], "u1"), values.astype(dtype).view("u1"))
    assert written["n"]["dtype"] == "I64"


def test_shards_round_trip(planish, tmp_path):
    tensors = {f"t{i}": np.full(size, i, "u1") for i, size in enumerate([600, 300, 2000, 10, 0, 990])}
    save_file(tensors, tmp_path / "in", {"format": "pt"})
    (tmp_path / "out").mkdir()
    planish("convert", "in", "out/model.safetensors", "--shard-size", "1kB")
    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == 3900
    assert set(index["weight_map"].values()) == {f"model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)}
    assert_same_bits(
        {name: load_file(tmp_path / "out" / file)[name] for name, file in index["weight_map"].items()}, tensors
    )
    planish("diff", "in", "out", "--strict")

    (tmp_path / "out/model-00002-of-00003.safetensors").unlink()
    assert "tensor 't2': needs the file 'out/model-00002-of-00003.safetensors'" in planish.error("inspect", "out")


def test_the_links_of_a_hugging_face_cache_are_followed(planish, tmp_path):
    write_index(tmp_path / "blobs", {"x": "shard.safetensors"})
    save_file({"x": np.ones(2)}, tmp_path / "blobs/2b")
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors.index.json").symlink_to("../../blobs/model.safetensors.index.json")
    (snapshot / "shard.safetensors").symlink_to("../../blobs/2b")
    assert_same_bits(read_with_planish(planish, snapshot), {"x": np.ones(2)})


@pytest.mark.parametrize(
    ("model", "blob", "is_followed"),
    [
        ("hub/models--a--b/snapshots/c", "hub/models--a--b/blobs/2b", True),
        ("hub/models--a--b/snapshots/c/part", "hub/models--a--b/blobs/2b", True),
        ("hub/models--a--b/snapshots/c", "hub/blobs/2b/2b3c", True),
        ("hub/models--a--b/snapshots/c", "hub/models--a--private/blobs/2b", False),
        ("hub/models--a--b/snapshots/c", "blobs/2b", False),
        ("other/models--a--b/snapshots/c", "other/blobs/2b/2b3c", False),
        ("snapshots/c", "blobs/2b", False),
        ("model", "blobs/2b", False),
    ],
)
def test_a_link_leads_only_to_the_blobs_of_its_own_cache(planish, tmp_path, model, blob, is_followed):
    (tmp_path / "hub/blobs").mkdir(parents=True)
    (tmp_path / "hub/blobs/.huggingface-shared-blobs").write_text("1\n")
    (tmp_path / blob).parent.mkdir(parents=True)
    save_file({"x": np.ones(2)}, tmp_path / blob)
    write_index(tmp_path / model, {"x": "shard"})
    (tmp_path / model / "shard").symlink_to(tmp_path / blob)
    message = planish("inspect", model, status=0 if is_followed else 1).stderr
    assert is_followed or "outside the model's folder" in message


@pytest.mark.parametrize("shard", ["../outside", "sub/../../outside", "{folder}/outside", "link", "up/outside"])
def test_a_shard_cannot_leave_the_folder(planish, tmp_path, shard):
    save_file({"x": np.ones(2)}, tmp_path / "outside")
    write_index(tmp_path / "model", {"x": shard.format(folder=tmp_path)})
    (tmp_path / "model/link").symlink_to("../outside")
    (tmp_path / "model/up").symlink_to("..")
    assert "outside the model's folder" in planish.error("inspect", "model")


def test_names_with_json_punctuation_keep_their_order(planish, tmp_path):
    names = ['z":{', "y\\", "}é", "a"]
    write_raw(tmp_path / "in", {name: entry(shape=[1], offsets=[i, i + 1]) for i, name in enumerate(names)}, bytes(4))
    assert [tensor["name"] for tensor in planish.json("inspect", "in")["tensors"]] == names


def test_the_metadata_of_shards_is_merged(planish, tmp_path):
    save_file({"x": np.ones(2)}, tmp_path / "a", {"both": "first", "one": "1"})
    save_file({"y": np.ones(2)}, tmp_path / "b", {"both": "last", "two": "2"})
    write_index(tmp_path, {"x": "a", "y": "b"})
    assert list(planish.json("inspect", ".")["metadata"].items()) == [("both", "last"), ("one", "1"), ("two", "2")]


def test_a_shard_must_hold_what_the_index_says(planish, tmp_path):
    save_file({"weight": np.ones(2)}, tmp_path / "shard")
    write_index(tmp_path, {"weights": "shard"})
    assert "tensor 'weights': unknown tensor; the nearest name is 'weight'" in planish.error("inspect", ".")
    write_index(tmp_path, {"x": "model.safetensors.index.json"})
    assert "bad magic" in planish.error("inspect", ".")


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"x": entry("F128")}, "tensor 'x': unknown element type 'F128'"),
        ({"x": entry(shape=[5])}, "tensor 'x': wrong size: u8[5] takes 5 bytes, but 4 are stored"),
        ({"x": entry(shape=[-4])}, "tensor 'x': wrong size"),
        ({"x": entry(shape=[1 << 32, 1 << 32], offsets=[0, 0])}, "more than 2^63"),
        ({"x": entry(offsets=[4, 0])}, "tensor 'x': wrong size"),
        ({"x": entry(offsets=[(1 << 64) - 4, 1 << 64])}, "tensor 'x': wrong size"),
        ({"x": entry(), "y": entry(shape=[9], offsets=[4, 13])}, "tensor 'y': truncated: 9 bytes are missing"),
        ({"x": entry(), "y": entry(shape=[1], offsets=[1, 2])}, "overlaps"),
        ({"x": entry(shape=[1] * 65)}, "65 dimensions is over the limit of 64"),
        ({"x": 3}, "tensor 'x': it has no 'dtype'"),
        (b'{"x":%s,"x":%s}' % (2 * (json.dumps(entry()).encode(),)), "tensor 'x': two tensors have this name"),
        (b'{"x":%s,"\\u0078" :%s}' % (2 * (json.dumps(entry()).encode(),)), "tensor 'x': two tensors have this name"),
        (b'{"x":1e999}', "a number that is too large"),
        (b'{"x":{}', "damaged at byte 8"),
        (b'{"a\xff":{}}', "'a\\xff' is not UTF-8"),
        (b'{"x":' + b"[" * 1000, "65 levels of nesting is over the limit of 64"),
    ],
)
def test_bad_headers(planish, tmp_path, header, message):
    write_raw(tmp_path / "in", header, bytes(4))
    assert message in planish.error("inspect", "in")


@pytest.mark.parametrize("size", [100_000_001, 1 << 40, 1 << 62, (1 << 64) - 1])
def test_an_absurd_header_length_is_refused(planish, tmp_path, size):
    (tmp_path / "in").write_bytes(struct.pack("<Q", size) + b"{}")
    assert f"{size} bytes of header is over the limit" in planish.error("inspect", "in")
