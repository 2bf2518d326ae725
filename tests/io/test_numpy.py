import io
import zipfile

import ml_dtypes
import numpy as np
import pytest

from support.tensor_files import NUMPY_TYPES, SEEDS, assert_same_bits, random_array, random_tensors, read_with_planish


@pytest.mark.parametrize("seed", SEEDS)
def test_npz_round_trips_in_any_order_and_compression(planish, tmp_path, seed):
    tensors = random_tensors(seed, NUMPY_TYPES)
    stored = {
        name: array.astype(array.dtype.newbyteorder(">" if seed & 1 else "<"), order="F" if seed & 2 else "C")
        for name, array in tensors.items()
    }
    (np.savez_compressed if seed & 4 else np.savez)(tmp_path / "in.npz", **stored)
    got = read_with_planish(planish, "in.npz", *(["--compress"] if seed % 3 else ["--no-mmap"]))
    assert_same_bits(got, tensors)
    assert list(got) == list(tensors)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(planish, tmp_path, version):
    array = np.arange(6, dtype="i2").reshape(2, 3)
    with (tmp_path / "in").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    planish("convert", "in", "out.NPY")
    assert_same_bits({"": np.load(tmp_path / "out.NPY", mmap_mode="r")}, {"": array})


@pytest.mark.parametrize("shape", [(1500, 3001), (2, 4_300_001), (3, 5, 70_001)])
def test_transposes_larger_than_one_piece(planish, tmp_path, shape):
    array = random_array(np.random.default_rng(0), "u8", shape)
    np.save(tmp_path / "in.npy", array.astype(">u8", order="F"))
    assert_same_bits(read_with_planish(planish, "in.npy"), {"arr_0": array})


def test_python_2_header(planish, tmp_path):
    header = b"{u'shape': (2L,), 'fortran_order': False, \"descr\": '<i4'}\n"
    (tmp_path / "in.npy").write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(range(8)))
    assert read_with_planish(planish, "in.npy")["arr_0"].tolist() == [0x03020100, 0x07060504]


def test_bf16_stays_as_mlx_stores_it_unless_cast(planish, tmp_path):
    array = np.array([1.5, -3e38, np.inf], ml_dtypes.bfloat16)
    np.save(tmp_path / "in.npy", array)
    assert "opaque bytes" in planish("convert", "in.npy", "out.npy").stderr
    assert np.load(tmp_path / "out.npy").tobytes() == array.tobytes()
    assert_same_bits(read_with_planish(planish, "in.npy", "--dtype", "f32"), {"arr_0": array.astype("f4")})


def test_more_members_than_a_plain_zip_can_count(planish, tmp_path):
    member = io.BytesIO()
    np.save(member, np.int8(7))
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        for i in range(66_000):
            archive.writestr(f"{i}.npy", member.getvalue())
    planish("convert", "in.npz", "out.npz")
    got = np.load(tmp_path / "out.npz")
    assert (len(got), got["65999"]) == (66_000, 7)


def test_other_zip_members_are_named(planish, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones(2))
    with zipfile.ZipFile(tmp_path / "in.npz", "a") as archive:
        archive.writestr("README.txt", "hello")
        archive.comment = b"a comment moves the directory away from the end"
    assert "README.txt" in planish("inspect", "in.npz").stderr
    assert list(read_with_planish(planish, "in.npz")) == ["x"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_flipped_bit_is_caught(planish, tmp_path, save):
    save(tmp_path / "in.npz", x=np.random.default_rng(0).random(10_000))
    damaged = bytearray((tmp_path / "in.npz").read_bytes())
    damaged[40_000] ^= 1
    (tmp_path / "in.npz").write_bytes(damaged)
    assert "'x.npy' is damaged" in planish.error("convert", "in.npz", "out.npy")
    assert not (tmp_path / "out.npy").exists()


@pytest.mark.parametrize("array", [np.array([{}]), np.array(["text"]), np.zeros(1, "i4,f4"), np.zeros(1, "M8[s]")])
def test_arrays_that_are_not_numbers_are_refused(planish, tmp_path, array):
    np.savez(tmp_path / "in.npz", odd=array)
    assert "in.npz: tensor 'odd': unknown element type" in planish.error("inspect", "in.npz")
