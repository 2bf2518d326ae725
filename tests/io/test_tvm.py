import struct

import ml_dtypes
import numpy as np
import pytest

from support.tensor_files import NUMPY_TYPES, SEEDS, assert_same_bits, random_tensors, read_with_planish


def blob(tensors, types=None):
    """Laid out as TVM's SaveParams does it."""
    content = struct.pack("<3Q", 0xF7E58D4F05049CB7, 0, len(tensors))
    content += b"".join(struct.pack("<Q", len(name.encode())) + name.encode() for name in tensors)
    content += struct.pack("<Q", len(tensors))
    for name, array in tensors.items():
        kind = array.dtype.kind
        code, bits = (
            types[name]
            if types
            else (1, 1)
            if kind == "b"
            else ({"i": 0, "u": 1, "f": 2, "c": 5}[kind], 8 * array.itemsize)
        )
        content += struct.pack("<2Q3i2BH", 0xDD5E40F096B4A13F, 0, 1, 0, array.ndim, code, bits, 1)
        content += struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes) + array.tobytes()
    return content


@pytest.mark.parametrize("seed", SEEDS)
def test_round_trip(planish, tmp_path, seed):
    tensors = random_tensors(seed, NUMPY_TYPES)
    (tmp_path / "in").write_bytes(blob(tensors))
    assert_same_bits(read_with_planish(planish, "in"), tensors)
    planish("convert", "read.npz", "out.params")
    assert (tmp_path / "out.params").read_bytes() == blob(tensors)


@pytest.mark.parametrize(
    ("array", "dtype"), [(np.array([True, False]), "bool"), (np.ones(2, ml_dtypes.float8_e4m3fn), "f8e4m3")]
)
def test_the_type_code_that_changed_its_meaning(planish, tmp_path, array, dtype):
    (tmp_path / "in").write_bytes(blob({"x": array}, {"x": (6, 8)}))
    assert planish.json("inspect", "in")["tensors"][0]["dtype"] == dtype


def test_bad_files(planish, tmp_path):
    (tmp_path / "in").write_bytes(blob({"x": np.ones(4)})[:-5])
    assert "tensor 'x': truncated: 5 bytes are missing" in planish.error("inspect", "in")
    (tmp_path / "in").write_bytes(blob({"x": np.ones(4)}, {"x": (3, 64)}))
    assert "tensor 'x': unknown element type: code 3" in planish.error("inspect", "in")
    (tmp_path / "in").write_bytes(blob({"x": np.ones(4)}, {"x": (2, 32)}))
    assert "tensor 'x': wrong size" in planish.error("inspect", "in")
