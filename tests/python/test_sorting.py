"""Sorting, partitioning and medians, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planish as pl
from support.arrays import REALS, assert_near, assert_same, lazy, sample, shapes, views, widened

# Sorting compiles nothing, so it can afford more.
many = settings(max_examples=10 * settings.default.max_examples)
ORDERED = ["bool", *REALS]


def assert_equal(actual, expected):
    """Unlike assert_same, this takes the two zeros for equal, whose order a sort may choose."""
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(widened(actual), widened(expected))


def in_order(x, axis):
    return np.sort(widened(x), axis).astype(x.dtype)


def assert_partitioned(parted, x, kth, axis):
    expected = in_order(x, axis)
    cuts = [kth % x.shape[axis], kth % x.shape[axis] + 1]
    for part, sorted_part in zip(np.split(np.asarray(parted), cuts, axis), np.split(expected, cuts, axis), strict=True):
        assert_equal(in_order(part, axis), sorted_part)


@many
@given(views(ORDERED, shapes(min_dims=1), special=True), st.data())
def test_sort(pair, data):
    ours, x = pair
    axis = data.draw(st.none() | st.integers(-x.ndim, x.ndim - 1))
    assert_equal(pl.sort(ours, axis), in_order(x, axis))
    assert_same(pl.argsort(ours, axis), np.argsort(widened(x), axis, kind="stable").astype("uint32"))


@many
@given(views(ORDERED, shapes(min_dims=1, min_side=1), special=True), st.data())
def test_partition(pair, data):
    ours, x = pair
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    kth = data.draw(st.integers(-x.shape[axis], x.shape[axis] - 1))
    assert_partitioned(pl.partition(ours, kth, axis), x, kth, axis)
    assert_partitioned(np.take_along_axis(x, np.asarray(pl.argpartition(ours, kth, axis)), axis), x, kth, axis)
    assert_equal(pl.topk(ours, abs(kth), axis), np.split(in_order(x, axis), [x.shape[axis] - abs(kth)], axis)[1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int32", "uint64"])
def test_long_rows(dtype):
    """Long rows are partitioned around a sample, which patterns must not mislead."""
    rng = np.random.default_rng(0)
    length = 1500
    ramp = np.arange(length)
    rows = [ramp, ramp[::-1], ramp % 23, ramp * 0, abs(ramp - 700), *rng.integers(0, 2000, (60, length))]
    x = np.concatenate([np.array(rows).astype(dtype), sample((3, length), dtype, special=True)])
    assert_equal(pl.sort(lazy(x)), in_order(x, -1))
    assert_same(pl.argsort(lazy(x)), np.argsort(widened(x), kind="stable").astype("uint32"))
    for k in (1, 20, 700):
        assert_equal(pl.topk(lazy(x), k), in_order(x, -1)[:, -k:])
    for kth in (0, 3, 700, -1):
        assert_partitioned(pl.partition(lazy(x), kth), x, kth, -1)
        assert_partitioned(np.take_along_axis(x, np.asarray(pl.argpartition(lazy(x), kth)), -1), x, kth, -1)


def test_a_sort_keeps_every_bit_and_its_operand():
    bits = np.random.default_rng(0).permutation(1 << 16).astype("uint16")
    x = lazy(bits.view("float16"))
    result = np.asarray(pl.sort(x))
    assert_equal(result, np.sort(bits.view("float16")))
    assert_same(np.sort(result.view("uint16")), np.sort(bits))
    assert_same(np.asarray(x).view("uint16"), bits)
    for kth in (-1, -900, -1500, -2047):  # Among the NaNs, of both signs.
        assert_partitioned(pl.partition(x, kth), bits.view("float16"), kth, 0)


@given(views(["float32", "int32"], shapes(min_dims=2, min_side=1), special=True), st.sampled_from([None, 0, (-1, 0)]))
@pytest.mark.filterwarnings("ignore:invalid value")
def test_median(pair, axis):
    ours, x = pair
    assert_near(pl.median(ours, axis, keepdims=True), np.median(x.astype("float64"), axis, keepdims=True))


def test_in_a_compiled_function():
    def function(x):
        return pl.sort(x, 0), pl.argsort(x), pl.topk(x, 3), pl.median(x, 1), pl.argmin(x, 0), pl.cumsum(x, 1)

    x = sample((5, 218), "float32", special=True)
    for compiled, eager in zip(pl.compile(function, [x])(x), function(lazy(x)), strict=True):
        assert_equal(compiled, np.asarray(eager))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: pl.partition(x, 3), "kth is 3"),
        (lambda x: pl.argpartition(x, -4), "kth is -4"),
        (lambda x: pl.topk(x, 4), "k is 4"),
        (lambda x: pl.sort(x, 1), "no axis 1"),
        (lambda x: pl.sort(x * 1j), "complex|c64"),
        (lambda x: pl.median(x[:0]), "no median"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pl.Error, match=message):
        mistake(pl.zeros(3))
