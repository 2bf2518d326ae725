"""Strategies and comparisons for tests of lazy arrays."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import planish as pl

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
REALS = INTEGERS + FLOATS
ALL_TYPES = ["bool", *REALS, "complex64"]


def shapes(min_dims=0, min_side=0, max_dims=3):
    sizes = st.sampled_from([size for size in (7, 1, 2, 17, 33, 0) if size >= min_side])
    return st.lists(sizes, min_size=min_dims, max_size=max_dims).map(tuple)


def sample(shape, dtype, seed=0, special=False):
    """Small values, which no type overflows on. With `special`, the type's extremes are among them."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        values = np.asarray(rng.integers(0 if dtype.kind == "u" else -9, 10, shape), dtype)
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        parts = rng.standard_normal((2, *shape)) * 2
        values = np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
        extremes = [0, -0.0, 1, -1] + [np.inf, -np.inf, np.nan] * (dtype.kind != "c")
    if special:
        chosen = np.asarray(rng.random(shape) < 0.3)
        values[chosen] = rng.choice(np.array(extremes, dtype), chosen.sum())
    return values


def arrays(dtypes=ALL_TYPES, shape=None, special=False):
    return st.builds(
        sample, shapes() if shape is None else shape, st.sampled_from(dtypes), st.integers(0, 1000), st.just(special)
    )


@st.composite
def broadcasting_pairs(draw, dtypes, special=False):
    dtype = draw(st.sampled_from(dtypes))
    both = draw(hnp.mutually_broadcastable_shapes(num_shapes=2, base_shape=draw(shapes()), max_dims=None))
    first = both.result_shape if draw(st.booleans()) else both.input_shapes[0]
    return [draw(arrays([dtype], st.just(shape), special)) for shape in (first, both.input_shapes[1])]


@st.composite
def views(draw, dtypes, shape, special=False):
    """A lazy array and NumPy's with the same elements, which may be transposed, strided, reversed or broadcast."""
    shape = draw(shape)
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1, 0])) for _ in shape]
    stored = [shape[axis] * abs(step) if step else 1 for axis, step in zip(order, steps, strict=True)]
    whole = draw(arrays(dtypes, st.just(tuple(stored)), special))
    index = (*(slice(None, None, step or 1) for step in steps), ...)
    back = np.argsort(order).tolist()
    return tuple(m.broadcast_to(m.transpose(x[index], back), shape) for m, x in [(pl, lazy(whole)), (np, whole)])


def lazy(values):
    return pl.array(values, dtype=values.dtype)


def peak_of(work):
    before = pl.get_active_memory()
    pl.reset_peak_memory()
    pl.eval(work())
    return max(pl.get_peak_memory() - before, 0)


def widened(values):
    """Floats in the precision in which the expected result is worked out."""
    if values.dtype.name in FLOATS:
        return values.astype(np.float64)
    return values.astype(np.complex128) if values.dtype.kind == "c" else values


def assert_same(actual, expected):
    """Type, shape and every bit."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(widened(actual), widened(expected))
    assert actual.tobytes() == expected.tobytes()


def assert_near(actual, expected, ulps=4, scale=0):
    """Integers are equal. Floats are within `ulps` of their own size, or of `scale` where terms may cancel."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    info = ml_dtypes.finfo(actual.dtype)
    tolerance = ulps * float(info.eps)
    with np.errstate(all="ignore"):
        rounded = widened(expected.astype(actual.dtype))
    np.testing.assert_allclose(
        widened(actual), rounded, tolerance, tolerance * scale + 2 * float(info.smallest_subnormal)
    )
