"""Making, moving and indexing, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import planish as pl
from support.arrays import arrays, assert_near, assert_same, lazy, sample, shapes

# Moves compile nothing, so they can afford more.
many = settings(max_examples=10 * settings.default.max_examples)


@many
@given(arrays(shape=shapes(min_dims=2, max_dims=4)), st.data())
def test_moves(x, data):
    axes = st.integers(-x.ndim, x.ndim - 1)
    a, b, order = data.draw(axes), data.draw(axes), data.draw(st.permutations(range(x.ndim)))
    number = data.draw(st.integers(-20, 20))
    for move in [
        lambda m, v: m.transpose(v, order),
        lambda m, v: v.T.reshape(*v.shape),
        lambda m, v: m.swapaxes(v, a, b).flatten(),
        lambda m, v: m.moveaxis(v, a, b),
        lambda m, v: m.expand_dims(v, (0, -1)).squeeze(),
        lambda m, v: m.concatenate([v, m.flip(v, b)], a),
        lambda m, v: m.stack([v, m.flip(v)], a),
        lambda m, v: m.split(v, [1, number], a)[1],
        lambda m, v: m.roll(v, number, a),
        lambda m, v: m.pad(v, (1, 2)),
        lambda m, v: m.diagonal(v, number % 7 - 3, order[0], order[1]),
    ]:
        assert_same(move(pl, lazy(x)), move(np, x))


@given(arrays(shape=shapes(min_dims=2)))
def test_repetitions(x):
    for repeat in [
        lambda m, v: m.broadcast_to(v[..., None, :], (2, *v.shape[:-1], 3, v.shape[-1])),
        lambda m, v: m.tile(v, (2, 3)),
        lambda m, v: m.repeat(v, 3, 1),
        lambda m, v: m.tril(v, 1),
    ]:
        assert_same(repeat(pl, lazy(x)), repeat(np, x))


def test_views_of_other_types():
    x = sample((3, 8), "uint8")
    assert_same(lazy(x).view("int32"), x.view("int32"))
    assert_same(lazy(x).flatten()[1:9].view("uint64"), x.flatten()[1:9].view("uint64"))
    assert_same(pl.array([1.5]).view("uint32"), np.float32([1.5]).view("uint32"))


def test_creation():
    for arguments in [(5,), (2, 11, 3), (5, -5, -2), (3, 3), (4, 1)]:
        assert_same(pl.arange(*arguments), np.arange(*arguments, dtype="int32"))
    assert_same(pl.arange(2**60, 2**60 + 3), np.arange(2**60, 2**60 + 3))
    assert_near(pl.arange(0, 1, 0.1), np.arange(0, 1, 0.1))
    assert_near(pl.linspace(-1, 2, 7), np.linspace(-1, 2, 7))
    assert_same(pl.eye(3, 4, 1), np.eye(3, 4, 1, "float32"))
    assert_same(pl.full((2, 2), [1, 2]), np.full((2, 2), [1, 2], "int32"))
    assert_same(pl.array([pl.ones(2), pl.zeros(2)]), np.float32([[1, 1], [0, 0]]))


@st.composite
def mixed_indices(draw, shape):
    """Integers, slices, arrays, at most one mask, new axes and an ellipsis."""
    index = []
    positions = draw(st.sampled_from([(3,), (2, 1), (1,)]))
    for size in shape:
        kind = draw(st.sampled_from(["slice", "int", "array"]))
        numbers = st.integers(-size, size - 1)
        index.append(
            draw(
                {"slice": st.slices(size), "int": numbers, "array": hnp.arrays("i4", positions, elements=numbers)}[kind]
            )
        )
    if not any(isinstance(each, np.ndarray) for each in index):
        start = draw(st.integers(0, len(shape) - 1))
        end = draw(st.integers(start, len(shape)))
        index[start:end] = [draw(hnp.arrays(bool, shape[start:end]))]
    elif draw(st.booleans()):
        start = draw(st.integers(0, len(index)))
        index[start : start + draw(st.integers(0, 1))] = [...]
    if draw(st.booleans()):
        index.insert(draw(st.integers(0, len(index))), None)
    return tuple(index)


@many
@given(arrays(), st.data())
def test_basic_indexing(x, data):
    index = data.draw(hnp.basic_indices(x.shape, allow_newaxis=True))
    assert_same(lazy(x)[index], x[index])


@many
@given(arrays(shape=shapes(min_dims=1, min_side=1, max_dims=4)), st.data())
def test_advanced_indexing_and_assignment(x, data):
    index = data.draw(mixed_indices(x.shape))
    y = lazy(x)
    before = y[index]
    values = sample(x[index].shape, x.dtype, seed=5)
    y[index] = values
    assert_same(before, x[index])
    x[index] = values
    assert_same(y, x)


def test_take():
    x, positions = sample((4, 5), "float32"), np.array([[0, -1], [3, 1], [2, 2], [0, 4]])
    assert_same(pl.take(x, positions), np.take(x, positions))
    assert_same(pl.take(x, positions, 1), np.take(x, positions, 1))
    assert_same(pl.take_along_axis(x, positions, 1), np.take_along_axis(x, positions, 1))


@pytest.mark.parametrize(
    "index",
    [3, -4, 2**70, (0, 0, 0), [0, 3], np.uint64([2**64 - 1]), (..., ...), np.ones(2, bool), pl.array([0.5])],
    ids=range(9),
)
def test_bad_indices(index):
    with pytest.raises(IndexError):
        pl.zeros((3, 2))[index]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.reshape(4, -1),
        lambda x: x.reshape(-1, -1),
        lambda x: x.transpose(0, 0),
        lambda x: x.squeeze(0),
        lambda x: x.sum(2),
        lambda x: x.split(2),
        lambda x: x[::0],
        lambda x: pl.concatenate([x, x.T]),
        lambda x: pl.concatenate([]),
        lambda x: pl.broadcast_to(x, (2,)),
        lambda x: pl.pad(x, -1),
        lambda x: x @ x,
    ],
)
def test_bad_shapes(mistake):
    with pytest.raises(pl.Error):
        mistake(pl.zeros((3, 2)))
