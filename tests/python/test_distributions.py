"""Distributions other than the uniform and the normal. A key gives what it gives in MLX."""

import mlx.core as mx
import numpy as np
import pytest

import planish as pl
from support.arrays import assert_near, assert_same, sample


def both(draw):
    return [draw(m, m.random.key(11 + (3 << 32))) for m in (pl, mx)]


@pytest.mark.parametrize("shape", [(), (3, 7), (1000,), (0,)])
def test_continuous_distributions(shape):
    for draw in [
        lambda m, key: m.random.gumbel(shape, key=key),
        lambda m, key: m.random.laplace(shape, loc=1, scale=2, key=key),
        lambda m, key: m.random.truncated_normal(-1, 2, shape, key=key),
    ]:
        assert_near(*both(draw), ulps=64, scale=1)


def test_bounds_of_a_truncated_normal_broadcast():
    lower, upper = np.float32([[-2], [0]]), np.float32([0.5, 1, 2])
    assert_near(*both(lambda m, key: m.random.truncated_normal(m.array(lower), m.array(upper), key=key)), 64, scale=1)


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"num_samples": 9}, {"axis": 0, "shape": (2, 7)}])
def test_categorical(options):
    logits = sample((5, 7), "float32")
    logits[1, 2] = -np.inf
    assert_same(*both(lambda m, key: m.random.categorical(m.array(logits), key=key, **options)))


def test_samples_of_one_distribution():
    chances = np.float32([0.2, 0, 0.7, 0.1])
    ours, theirs = both(lambda m, key: m.random.categorical(m.log(m.array(chances)), num_samples=10_000, key=key))
    assert_same(ours, theirs)
    np.testing.assert_allclose(np.bincount(ours) / 10_000, chances, 0.1)


@pytest.mark.parametrize(
    "logits", [[[0.5, 1, -1]], [1, 2, 0], [np.inf, 0, np.inf], [-np.inf] * 3, np.sin(np.arange(300))]
)
@pytest.mark.parametrize("options", [{}, {"shape": (1,)}, {"num_samples": 1}, {"shape": (4, 5)}])
def test_each_way_of_drawing_from_one_distribution(logits, options):
    assert_same(*both(lambda m, key: m.random.categorical(m.array(np.float32(logits)), key=key, **options)))


def test_permutation():
    for count in (0, 1, 1001):
        assert_same(*both(lambda m, key, count=count: m.random.permutation(count, key=key)))
    x = sample((3, 7), "float32")
    assert_same(*both(lambda m, key: m.random.permutation(m.array(x), -1, key=key)))


def test_a_key_can_be_an_input_of_a_compiled_function():
    def draw(m, key):
        return m.random.permutation(m.random.categorical(m.zeros((9, 5)), key=key), key=key)

    model = pl.compile(lambda key: draw(pl, key), [pl.random.key(0)])
    assert_same(model(pl.random.key(4)), draw(mx, mx.random.key(4)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.random.categorical(pl.zeros((3, 4)), shape=(1,)), "must broadcast"),
        (lambda: pl.random.categorical(pl.zeros(4), shape=(2,), num_samples=2), "not both"),
        (lambda: pl.random.gumbel((2,), pl.int32), "cannot be int32"),
        (lambda: pl.random.truncated_normal(0, 1, dtype=pl.int32), "not int32"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pl.Error, match=message):
        call()
