"""Seeded tensors, and ways to read files back with libraries that we did not write."""

import gguf
import numpy as np

NUMPY_TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
NAMES = ["w", "layers.0.weight", "a/b", "with space", 'quo"te\\', "größe", "模型", "x.npy", "line\nbreak", "{}%s"]
SEEDS = range(8)


def random_shape(random):
    return tuple(
        int(extent) for extent in random.choice([0, 1, 2, 3, 7, 17], random.integers(0, 5), p=[0.05] + [0.19] * 5)
    )


def random_array(random, dtype, shape):
    """Random bits, so floats include NaN, infinities and subnormals."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    return np.frombuffer(random.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)


def random_tensors(seed, dtypes):
    """One tensor of each type."""
    random = np.random.default_rng(seed)
    return {
        f"{random.choice(NAMES)}{i}": random_array(random, dtype, random_shape(random))
        for i, dtype in enumerate(dtypes)
    }


def assert_same_bits(got, expected):
    assert sorted(got) == sorted(expected)
    for name, array in expected.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
        assert got[name].tobytes() == array.tobytes(), name


def read_with_planish(planish, path, *flags):
    planish("convert", path, "read.npz", *flags)
    return dict(np.load(planish.folder / "read.npz"))


def write_gguf(path, tensors, describe=None, **options):
    """A value of `tensors` is an array, or the bytes of quantised rows and their type."""
    writer = gguf.GGUFWriter(path, "test", **options)
    if describe:
        describe(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_gguf(path):
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}
