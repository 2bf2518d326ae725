"""Operations that read or write an array where it lies, at sizes at which they do so."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import planish as pl
from support.arrays import ALL_TYPES, assert_near, assert_same, lazy, peak_of, sample, shapes, views

many = settings(max_examples=10 * settings.default.max_examples)
LARGE = st.sampled_from([(131, 257), (3, 70, 129), (40_001,), (9001, 3)])


@many
@given(views(ALL_TYPES, shapes(max_dims=4)), st.data())
def test_views_of_views(pair, data):
    ours, x = pair
    for _ in range(3):
        factors = [n for n in range(1, 8) if x.size % n == 0]
        rows = data.draw(st.sampled_from(factors))
        shape = data.draw(st.sampled_from([(rows, x.size // rows), (x.size // rows, 1, rows), x.shape[::-1]]))
        index = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
        ours, x = ours.reshape(shape)[index].T, x.reshape(shape)[index].T
        if data.draw(st.booleans()):
            pl.eval(ours)
    assert_same(ours, x)


@given(views(["float32", "int16"], LARGE), st.data())
def test_kernels_read_views(pair, data):
    ours, x = pair
    other = sample(x.shape[-1:], x.dtype)
    assert_same(ours * lazy(other), x * other)
    axis = data.draw(st.none() | st.integers(0, x.ndim - 1))
    assert_near(ours.sum(axis), x.sum(axis, "float64" if x.dtype.kind == "f" else "int32"), scale=1)


def test_a_fused_view_is_not_copied():
    x = lazy(sample((300, 400), "float32"))
    assert peak_of(lambda: x[:, 1:] - x[::-1, :-1]) == 300 * 399 * 4
    assert peak_of(lambda: x.T[::2].max()) < 60_000


@many
@given(views(ALL_TYPES, shapes(min_dims=1)), st.data())
def test_assignment_to_slices(pair, data):
    ours, x = pair
    x = x.copy()
    before, original = pl.array(ours), x.copy()
    for seed in range(3):
        index = data.draw(hnp.basic_indices(x.shape, allow_newaxis=True))
        shape = x[index].shape
        values = sample(shape[data.draw(st.integers(0, len(shape))) :], x.dtype, seed)
        ours[index], x[index] = lazy(values), values
    assert_same(ours, x)
    assert_same(before, original)


def test_assignment_writes_in_place_unless_someone_could_see_it():
    x = np.arange(100_000, dtype="int32").reshape(100, -1)
    ours = lazy(x)

    def assign(index, value):
        ours[index] = x[index] = value
        return ours

    assert peak_of(lambda: assign((5, slice(9)), 1)) < 100
    assert peak_of(lambda: assign([7, 2, 7], 3)) < 20_000
    row, exported, expected = ours[5], np.asarray(ours), x.copy()
    pl.eval(assign(5, -1))
    ours[1:], x[1:] = ours[:-1], x[:-1]
    ours[:, ::-1], x[:, ::-1] = ours, x.copy()
    assert_same(ours, x)
    assert_same(row, expected[5])
    assert_same(exported, expected)


def test_large_gathers_and_copies():
    """Threads share these."""
    rng = np.random.default_rng(0)
    x = sample((3, 701, 500), "float32")
    rows, mask = rng.integers(-701, 701, 900), rng.random(x.shape) < 0.9
    for index in [(slice(None), rows), (..., rows % 500), mask, (slice(None, None, -1), rows, slice(None, None, 2))]:
        assert_same(lazy(x)[index], x[index])
    assert_same(lazy(x).T[[3, -1]], x.T[[3, -1]])
    assert_same(lazy(x)[1].T[[3, -1], ::-1], x[1].T[[3, -1], ::-1])
    assert_same(pl.concatenate([lazy(x).T, lazy(x).T[::-1]], 1), np.concatenate([x.T, x.T[::-1]], 1))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint8"])
def test_the_first_position_out_of_range(dtype):
    x = pl.zeros(200)
    assert x[np.array([0, 199], dtype)].shape == (2,)
    for position in (200, np.iinfo(dtype).max, *([-201, np.iinfo(dtype).min] if dtype[0] == "i" else [])):
        with pytest.raises(IndexError, match=str(position)):
            x[np.array([0, position], dtype)]
    with pytest.raises(IndexError):
        x[:0][np.zeros(1, dtype)]


@given(views(["float32", "int32"], shapes(min_dims=2), special=True))
def test_masks(pair):
    ours, x = pair
    for actual, expected in zip(pl.nonzero(ours), np.nonzero(x), strict=True):
        np.testing.assert_array_equal(actual, expected)
    x, rows = x.copy(), sample(x.shape[:1], "bool")
    ours[ours > 0] = x[x > 0] = 7
    ours[rows] = x[rows] = 2
    assert_same(ours, x)


@pytest.mark.parametrize("rows", [5, 500])
@pytest.mark.parametrize("update", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_updates_count_each_repetition(update, rows):
    x, values = sample((rows, 3, 2), "float32", special=True), sample((4, 1), "float32", seed=1)
    index = (np.array([4, 0, -1, 4]), slice(None, None, -2), np.array([1, 0, 1, 1]))
    actual = getattr(lazy(x).at[index], update)(values)
    getattr(np, update).at(x, index, values)
    assert_near(actual, x, scale=1)


def test_small_steps_on_a_large_array_take_little_memory():
    x = np.zeros((300, 1000), "float32")
    ours = lazy(x)

    def steps():
        nonlocal ours
        total = 0
        for i in range(1, 20):
            ours = ours.at[[i, i], 1:3].add(i)
            x[i, 1:3] += 2 * i
            ours[i + 1] = ours[i]
            x[i + 1] = x[i]
            total += ours.T[[2]].sum() + ours[:, 1:].diagonal().sum()
        return total, ours

    assert peak_of(steps) < x.nbytes / 4
    assert_same(ours, x)
    before = pl.get_active_memory()
    last = (ours + 1)[-1, -1]
    assert (last.item(), pl.get_active_memory() - before) == (1, 4)


def test_indices_that_change_after_their_check():
    positions = pl.array([0, 1])
    gathered, assigned = pl.arange(4.0)[positions], pl.arange(4.0)
    assigned[positions] = 1
    np.asarray(positions)[0] = 4
    for result in (gathered, assigned):
        with pytest.raises(IndexError, match="written to"):
            pl.eval(result)


def test_put_along_axis():
    x, positions = sample((4, 5), "float32"), np.array([[0, -1], [3, 1], [2, 0], [0, 4]])
    actual = pl.put_along_axis(x, positions, np.float32([8, 9]), 1)
    np.put_along_axis(x, positions, [8, 9], 1)
    assert_same(actual, x)


def test_assignment_in_a_compiled_function():
    def function(x, rows):
        x = x * 1
        x[::-2, 1] = 5
        x[rows] = x[:2] + 1
        x[1:, rows] = 0
        x[x < 0] = 9
        return x[:, rows]

    x, rows = sample((5, 4), "float32"), np.int32([3, -4])
    assert_same(pl.compile(function, [x, rows])(x, rows), function(x, rows))


def test_changing_sizes_compile_nothing_new(tmp_path):
    program = """
import os, planish as pl
for n in (200, 333, 201, 1000):
    a = pl.ones((n, n + 7))
    pl.eval(a)
    pl.eval(a @ a.T, a[0] @ a.T, a.sum(0), a[:, 1:] * 2, a.argmax(1), a.cumsum(1), pl.sort(a), a[[0, n - 1]])
    pl.eval(pl.conv1d(a[:, :9, None], pl.ones((2, 3, 1))))
    print(len(os.listdir(os.environ["PLANISH_CACHE_DIR"] + "/libraries")))
"""
    counts = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PLANISH_CACHE_DIR": tmp_path})
    assert len(set(counts.split())) == 1
