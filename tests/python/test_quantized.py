"""Quantised arrays against MLX's bits, and their products against float64."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planish as pl
from support.array_layers import LAYOUTS, compiled_kernels, from_mlx, laid_out, to_mlx
from support.arrays import assert_near, assert_same, lazy, sample, shapes, widened

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
layouts, seeds = st.sampled_from(LAYOUTS), st.integers(0, 1000)

# Each width, with the groups and the types spread over them.
FORMATS = [
    (1, 128, "float32"),
    (2, 32, "bfloat16"),
    (3, 64, "float16"),
    (4, 64, "float32"),
    (5, 32, "float32"),
    (6, 128, "bfloat16"),
    (8, 32, "float16"),
]


def weights(shape, dtype, seed):
    """Among normal values are rows that are constant, tiny, of one sign, or halfway between two codes."""
    w = sample(shape, "float32", seed)
    rows = w.reshape(-1, shape[-1]) if w.size else w
    for row, kind in zip(rows, np.random.default_rng(seed).integers(0, 8, len(rows)), strict=True):
        row[...] = [row * 0, row * 0 + 3, row * 1e-8, abs(row) + 5, np.round(row * 2) / 2, row, row, row][kind]
    return w.astype(dtype)


def parts_from_mlx(shape, dtype="float32", seed=0, group_size=64, bits=4):
    return [from_mlx(part) for part in mx.quantize(to_mlx(sample(shape, dtype, seed)), group_size, bits)]


def exact_weights(words, scales, biases, group_size=64, bits=4):
    stream = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1, bitorder="little")
    codes = stream.reshape(*scales.shape, group_size, bits) @ (1 << np.arange(bits))
    values = codes * widened(scales)[..., None] + widened(biases)[..., None]
    return values.reshape(*scales.shape[:-1], scales.shape[-1] * group_size)


def assert_product(actual, x, w):
    """Sums in float32 or wider, and one rounding of the result."""
    exact, largest = widened(x) @ w, np.nan_to_num(abs(widened(x)) @ abs(w)).max(initial=0)
    is_half = np.asarray(actual).itemsize == 2
    assert_near(actual, exact, ulps=1 if is_half else 4, scale=largest / 1024 if is_half else largest)


@pytest.mark.parametrize(("bits", "group_size", "dtype"), FORMATS)
@given(rows=shapes(min_dims=1, max_dims=2), groups=st.sampled_from([3, 1, 0]), layout=layouts, seed=seeds)
def test_the_bits_are_those_of_mlx(bits, group_size, dtype, rows, groups, layout, seed):
    w, given_w = laid_out(weights((*rows, groups * group_size), dtype, seed), layout if bits == 4 else "dense")
    parts = pl.quantize(given_w, group_size, bits)
    expected = mx.quantize(to_mlx(w), group_size, bits)
    for part, theirs in zip(parts, expected, strict=True):
        assert_same(part, from_mlx(theirs))
    values = pl.dequantize(*parts, group_size, bits)
    assert_same(values, from_mlx(mx.dequantize(*expected, group_size, bits)) if w.size else w)
    assert_near(values, exact_weights(*map(np.asarray, parts), group_size, bits), ulps=1, scale=16)


def test_a_nan_spoils_its_own_group():
    w = sample((2, 128), "float32")
    clean = np.asarray(pl.dequantize(*pl.quantize(w))).copy()
    w[1, 70], clean[1, 64:] = np.nan, np.nan
    np.testing.assert_array_equal(pl.dequantize(*pl.quantize(w)), clean)


def test_dequantize_to_another_type():
    parts = parts_from_mlx((3, 128))
    expected = mx.dequantize(*map(to_mlx, parts), dtype=mx.float16)
    assert_same(pl.dequantize(*parts, dtype=pl.float16), from_mlx(expected))


@pytest.mark.parametrize(("bits", "group_size", "dtype"), FORMATS)
def test_a_product_has_exactly_the_dequantised_weights(bits, group_size, dtype):
    """A row of the identity picks one weight from each row, so nothing rounds but dequantising."""
    words, scales, biases = parts_from_mlx((37, 256), dtype, bits, group_size, bits)
    expected = mx.dequantize(to_mlx(words), *(to_mlx(x.astype("f")) for x in (scales, biases)), group_size, bits)
    parts, identity = [lazy(x) for x in (words, scales, biases)], np.eye(256, dtype="f")
    for rows in (slice(None), 0, 133, 255):
        actual = pl.quantized_matmul(identity[rows], *parts, group_size=group_size, bits=bits)
        np.testing.assert_array_equal(actual, from_mlx(expected).T[rows])


@pytest.mark.parametrize(
    ("dtype", "scale_type", "stack", "transpose"),
    [
        ("float32", "float32", (), True),
        ("bfloat16", "bfloat16", (), True),
        ("float16", "float32", (2, 1), True),
        ("float32", "float32", (), False),
        ("float64", "float32", (2, 1), True),
    ],
)
@given(rows=st.sampled_from([(1,), (17,), (), (3, 2), (0,)]), layout=layouts, seed=seeds)
def test_products(dtype, scale_type, stack, transpose, rows, layout, seed):
    parts = parts_from_mlx((*stack, 35, 128), scale_type, seed)
    x = sample((*rows, 128 if transpose else 35), dtype, seed)
    if seed % 3 == 0 and x.size:
        x.flat[seed % x.size] = parts[1].flat[seed % parts[1].size] = np.nan
    x, given_x = laid_out(x, layout)
    parts, given_parts = zip(*[laid_out(part, layout) for part in parts], strict=True)
    actual = pl.quantized_matmul(given_x, *given_parts, transpose)
    w = exact_weights(*parts)
    assert_product(actual, x, w.swapaxes(-1, -2) if transpose else w)
    if x.size and not stack:
        expected = from_mlx(mx.quantized_matmul(to_mlx(x), *map(to_mlx, parts), transpose))
        assert_near(actual, widened(expected), ulps=8, scale=512)
        assert np.asarray(actual).dtype == expected.dtype


@pytest.mark.parametrize(("columns", "depth"), [(0, 64), (3, 0)])
def test_empty_weights(columns, depth):
    parts = pl.quantize(pl.zeros((columns, depth)))
    assert_same(pl.quantized_matmul(pl.ones((2, depth)), *parts), np.zeros((2, columns), "f"))


def test_other_weights_and_other_rows_compile_nothing():
    def multiply(seed, rows):
        parts, x = parts_from_mlx((35, 128), seed=seed), sample((rows, 128), "float32")
        assert_product(pl.quantized_matmul(x, *parts), x, exact_weights(*parts).T)

    multiply(0, 5)
    before = compiled_kernels()
    for seed, rows in enumerate([1, 2, 300], 1):
        multiply(seed, rows)
    assert before
    assert compiled_kernels() == before


def test_the_packed_copy_lives_as_long_as_the_words():
    x, (words, scales, biases) = pl.array(sample((1, 128), "float32")), map(lazy, parts_from_mlx((35, 128)))
    start = pl.get_active_memory()
    pl.eval(pl.quantized_matmul(x, words, scales, biases))
    packed = pl.get_active_memory() - start
    assert packed > words.nbytes
    y = pl.quantized_matmul(x, words, scales, biases)
    pl.eval(y)
    assert pl.get_active_memory() == start + packed + y.nbytes
    freed = words.nbytes
    del words, y
    assert pl.get_active_memory() == start - freed


def test_the_same_words_with_other_scales_biases_or_format():
    words, scales, biases = parts_from_mlx((35, 128))
    x, kept = sample((1, 128), "float32"), [lazy(part) for part in (words, scales, biases)]
    for changed in [None, 1, None, 2]:
        parts, operands = [words, scales, biases], list(kept)
        if changed:
            parts[changed] = parts[changed] * 2
            operands[changed] = lazy(parts[changed])
        assert_product(pl.quantized_matmul(x, *operands), x, exact_weights(*parts).T)
    actual = pl.quantized_matmul(x[:, :64], *kept, group_size=32, bits=8)
    assert_product(actual, x[:, :64], exact_weights(words, scales, biases, 32, 8).T)


def test_weights_that_mlx_saved(tmp_path):
    parts = mx.quantize(to_mlx(sample((35, 128), "bfloat16")))
    mx.save_safetensors(str(tmp_path / "w"), dict(zip(["weight", "scales", "biases"], parts, strict=True)))
    file, x = pl.load(tmp_path / "w.safetensors"), sample((2, 128), "bfloat16")
    actual = pl.quantized_matmul(x, file["weight"], file["scales"], file["biases"])
    assert_product(actual, x, exact_weights(*map(from_mlx, parts)).T)


def test_inside_a_compiled_function():
    stored = parts_from_mlx((2, 35, 128), "bfloat16", group_size=32, bits=3)
    kept = [lazy(part) for part in stored]

    def function(x, w):
        parts = pl.quantize(w)
        return pl.quantized_matmul(x, *kept, group_size=32, bits=3), pl.quantized_matmul(x, *parts), *parts

    x, w = sample((3, 128), "float32"), sample((5, 128), "float32", 1)
    model = pl.compile(function, [x * 0, w * 0])
    first, second, *parts = model(x, w)
    assert "q3_g32_bf16_offset by f32" in model.graph_json
    assert_product(first, x, exact_weights(*stored, 32, 3).swapaxes(1, 2))
    assert_product(second, x, exact_weights(*parts).T)
    for part, expected in zip(parts, parts_from_mlx((5, 128), seed=1), strict=True):
        assert_same(part, expected)


WORDS, SCALES = pl.zeros((3, 16), pl.uint32), pl.ones((3, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.quantize(pl.ones(64)), "needs matrices"),
        (lambda: pl.quantize(pl.ones((1, 64), pl.float64)), "float32, float16 or bfloat16"),
        (lambda: pl.quantize(pl.ones((1, 96))), "not a multiple of group_size=64"),
        (lambda: pl.quantize(pl.ones((1, 64)), 16), "32, 64 or 128"),
        (lambda: pl.quantize(pl.ones((1, 64)), bits=7), "bits is 7"),
        (lambda: pl.quantize(pl.ones((1, 64)), mode="mxfp4"), "only 'affine'"),
        (lambda: pl.dequantize(WORDS, SCALES), "needs biases"),
        (lambda: pl.dequantize(WORDS.astype(pl.int32), SCALES, SCALES), "matrices of uint32"),
        (lambda: pl.dequantize(WORDS, SCALES, SCALES, bits=3), "a multiple of 6 words"),
        (lambda: pl.dequantize(WORDS, SCALES, SCALES, 32), r"floats of \[3,4\]"),
        (lambda: pl.dequantize(WORDS, SCALES, SCALES[:1]), "the biases are"),
        (lambda: pl.dequantize(WORDS, SCALES, SCALES, dtype=pl.int8), "gives floats"),
        (lambda: pl.quantized_matmul(pl.ones(3), WORDS, SCALES, SCALES), "last axis must be 128"),
        (lambda: pl.quantized_matmul(pl.ones(128), WORDS, SCALES, SCALES, False), "last axis must be 3"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pl.Error, match=message):
        call()


def test_a_write_through_numpy_reaches_the_product():
    parts = pl.quantize(pl.array(sample((16, 64), "float32")))
    x = sample((1, 64), "float32", 1)

    def check():
        assert_near(pl.quantized_matmul(x, *parts), x @ np.asarray(pl.dequantize(*parts)).T, scale=200)

    check()
    np.asarray(parts[1])[:] *= 2
    check()
    row = np.asarray(parts[0][3])
    for word in (0, 0x12345678):
        row[:] = word
        check()
