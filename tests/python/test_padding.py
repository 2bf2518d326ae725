"""Padding, repeating, grids, differences and special values, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planish as pl
from support.arrays import FLOATS, arrays, assert_near, assert_same, lazy, sample, shapes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@given(arrays(["float32"], shapes(1, min_side=1, max_dims=2), special=True), st.data())
def test_padding_with_own_elements(x, data):
    widths = [data.draw(st.tuples(st.integers(0, 20), st.integers(0, 20))) for _ in x.shape]
    for mode in ("edge", "reflect", "symmetric", "wrap"):
        assert_same(pl.pad(lazy(x).T, widths, mode), np.pad(x.T, widths, mode))


@pytest.mark.parametrize(
    "arrange",
    [lambda m, v: v[::-1, 1:], lambda m, v: m.broadcast_to(v[0, :4], (3, 4)), lambda m, v: v[:, :0]],
    ids=["strided", "broadcast", "empty"],
)
def test_rearrangements(arrange):
    x = sample((3, 5), "float32", special=True)
    for move in [
        lambda m, v: m.pad(v, ((2, 4), (0, 0)), "reflect"),
        lambda m, v: m.roll(v, (1, -7), (0, 1)),
        lambda m, v: m.roll(v, 2, (0, -1, 0)),
        lambda m, v: m.roll(v, (1, 2)),
        lambda m, v: m.repeat(v, [2, 0, 3], 0),
        lambda m, v: m.repeat(v, m.arange(v.size) % 3),
        lambda m, v: m.repeat(v, [2], -1),
        lambda m, v: m.diag(v, 1),
        lambda m, v: m.diag(v[0], -2),
        lambda m, v: m.diag(v[0], 1),
        lambda m, v: m.stack(m.meshgrid(v[0], v[1, :2], v[2, :3])),
        lambda m, v: m.meshgrid(v, v[0], sparse=True, indexing="ij")[1],
        lambda m, v: m.broadcast_arrays(v, v[0])[1],
        lambda m, v: m.atleast_3d(v),
        lambda m, v: m.atleast_3d(v[0]),
        lambda m, v: m.atleast_2d(v, v[0])[1],
        lambda m, v: m.atleast_1d(m.ones((), v.dtype)),
    ]:
        assert_same(move(pl, arrange(pl, lazy(x))), move(np, arrange(np, x)))
    for reduce in [
        lambda m, v: m.diff(v),
        lambda m, v: m.diff(v, 2, 0),
        lambda m, v: m.diff(v, 9),
        lambda m, v: m.count_nonzero(v),
        lambda m, v: m.count_nonzero(v, 0, keepdims=True),
    ]:
        assert_near(reduce(pl, arrange(pl, lazy(x))), reduce(np, arrange(np, x)), ulps=0)


def test_triangles_and_unflatten():
    for arguments in [(3,), (4, 2, -1), (2, 5, 9), (0, 3)]:
        assert_same(pl.tri(*arguments), np.tri(*arguments, dtype=np.float32))
    x = sample((2, 12), "int32")
    assert_same(pl.unflatten(lazy(x), -1, (3, -1)), x.reshape(2, 3, 4))
    assert pl.unflatten(lazy(x[:0]), 1, (-1, 2)).shape == (0, 6, 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(dtype):
    x = np.array([np.nan, np.inf, -np.inf, -0.0, 2], dtype)
    largest = ml_dtypes.finfo(dtype).max
    assert_same(pl.nan_to_num(lazy(x)), np.array([0, largest, -largest, -0.0, 2], dtype))
    assert_same(pl.nan_to_num(lazy(x), 1, 3, 5), np.array([1, 3, 5, -0.0, 2], dtype))


def test_infinities_and_complex_special_values():
    x = np.array([np.nan, np.inf, -np.inf, 0], np.float32)
    assert_same(pl.isposinf(lazy(x)), np.isposinf(x))
    assert_same(pl.isneginf(lazy(x)), np.isneginf(x))
    assert_same(pl.nan_to_num(lazy(x.view(np.complex64))), np.nan_to_num(x.view(np.complex64)))


def test_divmod():
    x, y = sample((3, 7), "int32"), sample((7,), "int32", 1)
    for actual in (pl.divmod(lazy(x), lazy(y)), divmod(lazy(x), lazy(y))):
        assert_same(pl.stack(actual), np.stack(np.divmod(x, y)))
    assert [part.item() for part in divmod(-7, pl.array(2))] == [-4, 1]


def test_in_a_compiled_function():
    def function(m, v):
        padded = m.repeat(m.pad(m.nan_to_num(v), 4, "symmetric"), [1, 2] * 5, 0)
        return m.diag(m.diff(m.roll(padded, (1, 2), (0, 1)))[3], 1)

    x = np.array([[1, np.nan, 3], [7, 5, 2]], np.float32)
    assert_same(pl.compile(lambda v: function(pl, v), [x])(x), function(np, x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pl.pad(x, 1, "mean"), "constant, edge, reflect, symmetric, wrap"),
        (lambda x: pl.pad(x[:0], 1, "edge"), "no elements to pad with"),
        (lambda x: pl.pad(x, -1, "wrap"), "cannot be negative"),
        (lambda x: pl.repeat(x, [1, 2], 0), "one integer or 3"),
        (lambda x: pl.repeat(x, 1.5), "one integer"),
        (lambda x: pl.repeat(x, [1, -2, 1], 0), "-2 times"),
        (lambda x: pl.roll(x, (1, 2, 3), (0, 1)), "3 shifts for 2 axes"),
        (lambda x: pl.diag(x[None]), "a vector or a matrix"),
        (lambda x: pl.meshgrid(x, indexing="yx"), "xy, ij"),
        (lambda x: pl.unflatten(x, 1, (3, -1)), "cannot split axis 1"),
        (lambda x: pl.diff(x, -1), "at least 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pl.Error, match=message):
        call(pl.ones((3, 4)))
