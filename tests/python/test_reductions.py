"""Reductions, products and random numbers."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import planish as pl
from support.arrays import (
    ALL_TYPES,
    FLOATS,
    REALS,
    arrays,
    assert_near,
    assert_same,
    lazy,
    sample,
    shapes,
    views,
    widened,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "all", "any", "max", "min"])
@given(data=st.data(), keepdims=st.booleans())
def test_over_any_axes(name, data, keepdims):
    ordered = name in ("max", "min")
    x = data.draw(arrays(["bool", *REALS] if ordered else ALL_TYPES, shapes(min_side=int(ordered)), special=ordered))
    axis = data.draw(st.none() | hnp.valid_tuple_axes(x.ndim))
    expected = getattr(widened(x), name)(axis, keepdims=keepdims)
    assert_near(getattr(lazy(x), name)(axis, keepdims), expected, scale=0 if ordered else 1)


@pytest.mark.parametrize("name", ["argmax", "argmin", "cumsum", "prod"])
@given(data=st.data())
def test_along_one_axis(name, data):
    finds = name.startswith("arg")
    dtypes = REALS if finds else ["int64", "float32", "float64", "complex64"]
    x = data.draw(arrays(dtypes, shapes(min_dims=1, min_side=int(finds)), special=finds))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    assert_near(getattr(lazy(x), name)(axis), getattr(widened(x), name)(axis), ulps=32, scale=4 * (name == "cumsum"))


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin"])
def test_scans_in_both_directions(name):
    x = sample((3, 7), "int32")
    for options in [{}, {"axis": 1, "reverse": True}, {"axis": 0, "inclusive": False}]:
        assert_same(getattr(pl, name)(x, **options), getattr(mx, name)(mx.array(x), **options))


def test_long_sums_keep_their_digits():
    assert_near(pl.full(30_000_000, 0.1).sum(), 30_000_000 * float(np.float32(0.1)), ulps=1)
    assert_near(pl.ones(100_000, pl.float16).mean(), 1)
    assert_near(pl.full((1_000_000, 2), 0.1).cumsum(0)[-1], [1_000_000 * float(np.float32(0.1))] * 2, ulps=1)


@pytest.mark.parametrize("shape", [(9, 7001), (3, 70_001), (2, 301, 131), (5000, 3)])
def test_long_rows_and_columns(shape):
    x = sample(shape, "float32", special=True)
    x[1:] = sample(x[1:].shape, "int32")
    for axis in (-1, -2):
        for name in ("sum", "max", "argmax", "argmin", "cumsum"):
            assert_near(getattr(lazy(x), name)(axis), getattr(widened(x), name)(axis), ulps=1)


@given(arrays(FLOATS, shapes(min_dims=1, min_side=1)))
def test_softmax_and_logsumexp(x):
    total = np.logaddexp.reduce(widened(x), -1, keepdims=True)
    assert_near(pl.logsumexp(lazy(x), -1, True), total, scale=4)
    assert_near(pl.softmax(lazy(x), -1), np.exp(widened(x) - total), ulps=16)


def test_an_empty_axis_has_no_extreme():
    with pytest.raises(ValueError, match="empty axis"):
        pl.zeros((2, 0)).max(1)


@given(
    hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=19, max_dims=2),
    st.sampled_from(ALL_TYPES),
)
def test_matmul(operands, dtype):
    a, b = (sample(shape, dtype, seed) for seed, shape in enumerate(operands.input_shapes))
    assert_near(lazy(a) @ lazy(b), widened(a) @ widened(b), scale=40)


@given(st.data(), st.sampled_from([(1, 300, 131), (70, 801, 1), (13, 401, 530), (1613, 9, 65), (37, 385, 5)]))
def test_matmul_of_views(data, sizes):
    """The sizes cross the kernels' blocks of rows, depth and columns."""
    m, k, n = sizes
    batches = data.draw(st.sampled_from([((), ()), ((2,), ()), ((2, 1), (3,))]))
    ours, a = data.draw(views(["float32"], st.just((*batches[0], m, k))))
    theirs, b = data.draw(views(["float32", "bfloat16"], st.just((*batches[1], k, n))))
    # The textbook's bound on a sum of k products.
    bound = k * 2.0**-24 * (abs(widened(a)) @ abs(widened(b)))
    np.testing.assert_array_less(abs(np.asarray(ours @ theirs) - widened(a) @ widened(b)), bound)


@given(st.data())
def test_matmul_of_broadcast_batches(data):
    ours, a = data.draw(views(["int32"], st.just((3, 2, 4))))
    theirs, b = data.draw(views(["int32"], st.just((2, 3, 4, 5))))
    assert_same(ours @ theirs, a @ b)
    assert_same(pl.broadcast_to(ours[0], a.shape) @ theirs[:, :1], np.broadcast_to(a[0], a.shape) @ b[:, :1])


@given(st.data(), st.integers(1, 3), st.sampled_from([1, 2]))
def test_convolution(data, rank, groups):
    def each_axis(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * rank))

    kernel, stride, padding, dilation = each_axis(1, 3), each_axis(1, 2), each_axis(0, 2), each_axis(1, 2)
    x = sample((2, *each_axis(5, 9), 3 * groups), "float32")
    weight = sample((5 * groups, *kernel, 3), "float32", 1)
    actual = getattr(pl, f"conv{rank}d")(x, weight, stride, padding, dilation, groups)

    padded = np.pad(widened(x), [(0, 0), *zip(padding, padding, strict=True), (0, 0)])
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, range(1, rank + 1))
    windows = windows[
        :, *(slice(None, None, step) for step in stride), :, *(slice(None, None, step) for step in dilation)
    ]
    windows = windows.reshape(*windows.shape[: rank + 1], groups, 3, -1)
    expected = np.einsum("...gct,gotc->...go", windows, weight.reshape(groups, 5, -1, 3))
    assert_near(actual, expected.reshape(*expected.shape[:-2], -1), ulps=32, scale=np.abs(expected).max())


@pytest.mark.parametrize("shape", [(), (1,), (3, 7), (1000,), (0,)])
def test_a_key_gives_the_numbers_of_mlx(shape):
    ours, theirs = pl.random.key(5 + (7 << 32)), mx.random.key(5 + (7 << 32))
    assert_same(pl.random.split(ours, 3), mx.random.split(theirs, 3))
    assert_near(pl.random.uniform(-1, 3, shape, key=ours), mx.random.uniform(-1, 3, shape, key=theirs), scale=1)
    assert_near(
        pl.random.normal(shape, loc=1, scale=2, key=ours),
        mx.random.normal(shape, loc=1, scale=2, key=theirs),
        ulps=64,
        scale=1,
    )
    assert_same(pl.random.bernoulli(0.3, shape, key=ours), mx.random.bernoulli(0.3, shape, key=theirs))


def test_a_seed_gives_the_sequence_of_mlx():
    pl.random.seed(3)
    mx.random.seed(3)
    for _ in range(3):
        assert_same(pl.random.uniform(shape=(5,)), mx.random.uniform(shape=(5,)))


def test_ranges_of_random_numbers():
    key = pl.random.key(1)
    assert set(pl.random.randint(-2, 3, (500,), key=key).tolist()) == {-2, -1, 0, 1, 2}
    assert set(pl.random.randint(5, 2, (50,), key=key).tolist()) == {5}
    for low, high, dtype in [(-(2**63), 2**63 - 1, pl.int64), (0, 2**64 - 1, pl.uint64), (7, 2**40, pl.int64)]:
        values = pl.random.randint(low, high, (4000,), dtype, key=key).tolist()
        assert len(set(values)) == 4000
        assert len({value % 256 for value in values}) == 256
        quarters = np.bincount([4 * (value - low) // (high - low) for value in values])
        np.testing.assert_allclose(quarters, [1000] * 4, atol=120)
    for dtype in FLOATS:
        values = pl.random.uniform(shape=(20_000,), dtype=dtype, key=key)
        assert 0 <= values.min() < 0.01 < 0.99 < values.max() < 1
    for dtype in [*FLOATS, "complex64"]:
        values = pl.random.normal((20_000,), dtype, key=key)
        assert values.dtype.name == dtype
        assert abs(values.std() - 1) < 0.03
