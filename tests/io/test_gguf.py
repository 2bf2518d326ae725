import json
import struct

import gguf
import numpy as np
import pytest
import safetensors

from support.tensor_files import SEEDS, assert_same_bits, random_tensors, read_gguf, read_with_planish, write_gguf

GGUF_TYPES = ["i1", "i2", "i4", "i8", "f2", "f4", "f8"]
Q = gguf.GGMLQuantizationType


def describe(writer):
    for name, value in {
        "uint8": 255,
        "int8": -128,
        "uint16": 65535,
        "int16": -2,
        "uint32": 1 << 31,
        "int32": -3,
    }.items():
        getattr(writer, f"add_{name}")(name, value)
    writer.add_uint64("uint64", (1 << 64) - 1)
    writer.add_int64("int64", -(1 << 63))
    writer.add_float32("float32", 0.1)
    writer.add_float64("float64", 1e300)
    writer.add_bool("bool", True)
    writer.add_array("strings", ["a", "", "\0ü"])
    writer.add_array("nested", [[1, 2], [3]])


def fields(path):
    return {
        name: (field.types, [bytes(part) for part in field.parts])
        for name, field in gguf.GGUFReader(path).fields.items()
    }


def string(text):
    return struct.pack("<Q", len(text)) + text


def handmade(keys=(), tensors=(), version=3, data=b""):
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys)) + b"".join([*keys, *tensors])
    return header + bytes(-len(header) % 32) + data


def record(name=b"x", extents=(4,), kind=0, offset=0):
    return string(name) + struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, kind, offset)


@pytest.mark.parametrize("seed", SEEDS)
def test_round_trip_in_either_byte_order_and_any_alignment(planish, tmp_path, seed):
    tensors = {name: np.atleast_1d(array) for name, array in random_tensors(seed, GGUF_TYPES).items()}

    def describe_aligned(writer):
        describe(writer)
        writer.add_custom_alignment(8 << seed)

    write_gguf(tmp_path / "little", tensors, describe_aligned)
    write_gguf(tmp_path / "big", tensors, describe_aligned, endianess=gguf.GGUFEndian.BIG)
    for source in ("little", "big"):
        assert_same_bits(read_with_planish(planish, source), tensors)
        assert planish("convert", source, "out.gguf").stderr == ""
        assert (tmp_path / "out.gguf").read_bytes() == (tmp_path / "little").read_bytes()


def test_metadata_is_reported_with_its_types(planish, tmp_path):
    write_gguf(tmp_path / "in", {}, describe)
    report = planish.json("inspect", "in")
    got = {key: (report["metadata_types"][key], value) for key, value in report["metadata"].items()}
    assert got["uint64"] == ("u64", (1 << 64) - 1)
    assert got["int8"] == ("i8", -128)
    assert got["float32"] == ("f32", 0.1)
    assert got["bool"] == ("bool", True)
    assert got["strings"] == ("string[3]", ["a", "", "\0ü"])
    assert got["nested"] == ("array[2]", [[1, 2], [3]])


def test_metadata_survives_where_it_can_and_is_named_where_it_cannot(planish, tmp_path):
    write_gguf(tmp_path / "in", {"x": np.ones(2, "f4")}, describe)
    assert "as JSON text" in planish("convert", "in", "out.safetensors").stderr
    metadata = safetensors.safe_open(tmp_path / "out.safetensors", "np").metadata()
    assert (metadata["general.architecture"], json.loads(metadata["nested"])) == ("test", [[1, 2], [3]])
    planish("convert", "out.safetensors", "back.gguf")
    assert fields(tmp_path / "back.gguf")["general.architecture"] == fields(tmp_path / "in")["general.architecture"]
    notes = planish("convert", "in", "out.npz").stderr
    assert "dropped metadata" in notes
    assert all(key in notes for key in metadata)


def test_split_files_open_from_any_part(planish, tmp_path):
    tensors = {f"t{i}": np.full(3, i, "f4") for i in range(5)}
    write_gguf(tmp_path / "m.gguf", tensors, split_max_tensors=2)
    assert_same_bits(read_with_planish(planish, "m-00002-of-00003.gguf"), tensors)
    assert planish.json("inspect", "m-00003-of-00003.gguf")["metadata"] == {"general.architecture": "test"}
    (tmp_path / "m-00003-of-00003.gguf").unlink()
    assert "'m-00003-of-00003.gguf', which is missing" in planish.error("inspect", "m-00001-of-00003.gguf")


def test_types_that_gguf_lacks_are_widened_exactly_or_refused(planish, tmp_path):
    np.savez(tmp_path / "in.npz", mask=np.array([True, False]), bytes=np.array([255], "u1"))
    assert "wrote u8 as i16" in planish("convert", "in.npz", "out.gguf").stderr
    assert_same_bits(read_gguf(tmp_path / "out.gguf"), {"mask": np.array([1, 0], "i1"), "bytes": np.array([255], "i2")})
    np.savez(tmp_path / "in.npz", z=np.ones(1, "c8"))
    assert "tensor 'z': GGUF cannot hold complex64" in planish.error("convert", "in.npz", "out.gguf")


def test_big_endian_blocks(planish, tmp_path):
    blocks = gguf.quantize(np.linspace(-1, 2, 64, dtype="f4").reshape(2, 32), Q.Q8_0)
    swapped = blocks.copy()
    swapped[:, :2] = blocks[:, 1::-1]
    write_gguf(tmp_path / "in", {"x": (swapped, Q.Q8_0)}, endianess=gguf.GGUFEndian.BIG)
    assert_same_bits(read_with_planish(planish, "in"), {"x": gguf.dequantize(blocks, Q.Q8_0)})


@pytest.mark.parametrize(
    ("length", "size", "dtype"), [(5, 10, "i16"), (256, 512, "i16"), (256, 74, "iq2_xs"), (256, 96, "iq2_xs")]
)
def test_reused_type_ids_are_told_apart(planish, tmp_path, length, size, dtype):
    (tmp_path / "in").write_bytes(handmade(tensors=[record(extents=[length], kind=17)], data=bytes(size)))
    assert planish.json("inspect", "in")["tensors"][0]["dtype"] == dtype


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (handmade(version=4), "unknown version: GGUF 4"),
        (handmade(tensors=[record(kind=99)]), "tensor 'x': unknown element type 99"),
        (handmade(tensors=[record(b"\xc0\xaf")], data=bytes(16)), "tensor '\\xc0\\xaf': the name is not UTF-8"),
        (
            handmade(tensors=[record(), record(b"y", offset=32)], data=bytes(9)),
            "tensor 'y': truncated: 39 bytes are missing",
        ),
        (handmade(tensors=[record(offset=(1 << 64) - 8)], data=bytes(16)), "overflows"),
        (handmade(tensors=[record(extents=[1 << 62, 4])]), "more than 2^63"),
        (handmade(tensors=[record(extents=[33], kind=2)]), "must be a multiple of 32"),
        (handmade(keys=[string(b"general.alignment") + struct.pack("<II", 4, 0)]), "general.alignment is 0"),
        (handmade(keys=[string(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 99]), "levels of nesting"),
        (handmade(keys=[string(b"k") + struct.pack("<IIQ", 9, 10, 1 << 61)]), "over the limit"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0), "tensors is over the limit of 1000000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(planish, tmp_path, content, message):
    (tmp_path / "in").write_bytes(content)
    assert message in planish.error("inspect", "in")
