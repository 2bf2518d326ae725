"""planish.fast against formulas in float64, and against MLX."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planish as pl
from support.array_layers import LAYOUTS, compiled_kernels, from_mlx, laid_out, to_mlx
from support.arrays import FLOATS, assert_near, lazy, sample, shapes, widened

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
attention = pl.fast.scaled_dot_product_attention
layouts, seeds, counts = st.sampled_from(LAYOUTS), st.integers(0, 1000), st.sampled_from([3, 1, 17, 70, 0])


def spoiled(values, seed):
    """For one seed in three, puts a NaN somewhere."""
    if seed % 3 == 0 and values.size:
        values.flat[seed * 7919 % values.size] = np.nan
    return values


def assert_rounded_once(actual, exact, scale):
    """A half is within one of its own ulps. Wider types carry the error of sums whose terms are about `scale`."""
    is_half = np.asarray(actual).itemsize == 2
    assert_near(actual, exact, ulps=1 if is_half else 8, scale=scale / 64 if is_half else scale)


def assert_as_mlx(actual, expected, scale):
    """MLX rounds after each step, and keeps only the precision of float32 in some."""
    actual, expected = np.asarray(actual), from_mlx(expected)
    assert actual.dtype == expected.dtype
    assert_near(actual.astype(np.float32) if actual.itemsize == 8 else actual, widened(expected), ulps=8, scale=scale)


def norm_formula(x, weight, bias, eps, centred):
    x = x - x.sum(-1, keepdims=True) / x.shape[-1] if centred else x
    y = x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + eps)
    return y * (1 if weight is None else widened(weight)) + (0 if bias is None else widened(bias))


@pytest.mark.parametrize(
    ("name", "dtype", "vectors"),
    [
        ("rms_norm", "float32", ["float32"]),
        ("rms_norm", "float16", [None]),
        ("rms_norm", "bfloat16", ["float32"]),
        ("rms_norm", "float64", ["float64"]),
        ("layer_norm", "float32", [None, None]),
        ("layer_norm", "float16", [None, "float32"]),
        ("layer_norm", "bfloat16", ["bfloat16", "bfloat16"]),
        ("layer_norm", "float64", ["float32", None]),
    ],
)
@given(shape=shapes(min_dims=1), layout=layouts, seed=seeds, eps=st.sampled_from([1e-5, 0.5]))
def test_norms(name, dtype, vectors, shape, layout, seed, eps):
    x, given_x = laid_out(spoiled(sample(shape, dtype, seed), seed), layout)
    vectors = [kind and sample(shape[-1:], kind, seed + i + 1) for i, kind in enumerate(vectors)]
    actual = getattr(pl.fast, name)(given_x, *[v if v is None else lazy(v) for v in vectors], eps)
    centred, wide = name == "layer_norm", widened(x)
    # The error of a mean is that of the elements, and dividing by a small deviation magnifies it.
    scale = 8 * np.nanmax(abs(wide) / np.sqrt(wide.var(-1, keepdims=True) + eps), initial=1) if centred else 8
    assert_rounded_once(actual, norm_formula(wide, *[*vectors, None][:2], eps, centred), scale)
    if x.size:
        expected = getattr(mx.fast, name)(to_mlx(x), *[v if v is None else to_mlx(v) for v in vectors], eps)
        assert_as_mlx(actual, expected, scale if x.itemsize > 2 else 8)


def test_a_norm_of_halves_does_not_overflow():
    assert pl.fast.rms_norm(pl.full((2,), 60000, pl.float16), None, 1e-5).tolist() == [1, 1]


def rope_formula(x, dims, traditional, scale, offset, freqs):
    positions = np.reshape(offset, (-1,) + (1,) * (x.ndim - 1)) + np.arange(x.shape[-2])[:, None]
    angles = positions * scale / freqs
    first, second = np.arange(dims).reshape(-1, 2).T if traditional else np.arange(dims).reshape(2, -1)
    y = x.copy()
    y[..., first] = x[..., first] * np.cos(angles) - x[..., second] * np.sin(angles)
    y[..., second] = x[..., first] * np.sin(angles) + x[..., second] * np.cos(angles)
    return y


@pytest.mark.parametrize(
    ("dtype", "features", "dims", "traditional", "each_offset", "base"),
    [
        ("float32", 64, 64, False, False, 10000),
        ("float32", 11, 6, True, True, None),
        ("float16", 34, 34, True, False, 500),
        ("bfloat16", 40, 36, False, True, None),
        ("float64", 2, 2, False, False, 10000),
    ],
)
@given(shape=shapes(min_dims=2), layout=layouts, seed=seeds, scale=st.sampled_from([1, 0.25]))
def test_rope(dtype, features, dims, traditional, each_offset, base, shape, layout, seed, scale):
    x, given_x = laid_out(spoiled(sample((*shape, features), dtype, seed), seed), layout)
    offset = sample(shape[:1], "int32", seed) if each_offset else seed % 20
    freqs = base ** (np.arange(0, dims, 2) / dims) if base else 1 + abs(sample((dims // 2,), "float32", seed))

    def call(module, convert, operand):
        arrays = {"offset": convert(offset) if each_offset else offset, "freqs": None if base else convert(freqs)}
        return module.fast.rope(operand, dims, traditional=traditional, base=base, scale=scale, **arrays)

    actual = call(pl, lazy, given_x)
    # An angle's rounding grows with its size, which is under 64 here.
    assert_rounded_once(actual, rope_formula(widened(x), dims, traditional, scale, offset, widened(freqs)), 64)
    if x.size:
        assert_as_mlx(actual, call(mx, to_mlx, to_mlx(x)), 64 if x.itemsize > 2 else 2)


def attention_formula(q, k, v, scale, mask=None, window_size=-1, sinks=None):
    """Returns the result, and which queries see a key."""
    k, v = (np.repeat(widened(x), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = scale * widened(q) @ k.swapaxes(2, 3)
    ahead = np.arange(k.shape[2]) - np.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None]
    if isinstance(mask, str):
        scores = np.where(ahead <= 0, scores, -np.inf)
    elif mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + widened(mask)
    if window_size > 0:
        scores = np.where(abs(ahead) < window_size, scores, -np.inf)
    sees = (scores != -np.inf).any(-1, keepdims=True)
    peak = np.where(sees, scores.max(-1, keepdims=True, initial=-np.inf), 0)
    powers = np.exp(scores - peak)
    total = powers.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(widened(sinks)[:, None, None] - peak))
    return powers / np.where(sees, total, 1) @ v, sees[..., 0]


# A mask is given as its type and the axes of the scores that it has. Each case is one kernel.
@pytest.mark.parametrize(
    ("dtype", "heads", "depths", "mask", "has_window", "has_sinks"),
    [
        ("float32", (2, 2), (16, 16), None, False, False),
        ("float32", (6, 2), (7, 19), "causal", False, False),
        ("float16", (2, 1), (8, 4), ("bool", "b11k"), False, True),
        ("bfloat16", (4, 2), (8, 8), ("bfloat16", "hqk"), True, False),
        ("float64", (4, 2), (3, 5), "causal", True, True),
    ],
)
@given(batch=st.sampled_from([2, 1, 0]), queries=counts, keys=counts, layout=layouts, seed=seeds)
def test_attention(dtype, heads, depths, mask, has_window, has_sinks, batch, queries, keys, layout, seed):
    sizes = [(heads[0], queries, depths[0]), (heads[1], keys, depths[0]), (heads[1], keys, depths[1])]
    values = [sample((batch, *size), dtype, seed + i) for i, size in enumerate(sizes)]
    spoiled(values[seed // 3 % 3], seed)
    values, operands = zip(*[laid_out(x, layout) for x in values], strict=True)
    if isinstance(mask, tuple):
        extents = {"b": batch, "h": heads[0], "q": queries, "k": keys, "1": 1}
        mask = sample([extents[axis] for axis in mask[1]], mask[0], seed)
    options = {"scale": 1 / (8 << seed % 2), "mask": mask, "window_size": 1 + seed % 20 if has_window else -1}
    options["sinks"] = sample(heads[:1], dtype, seed) if has_sinks else None

    def converted(convert):
        return {key: convert(x) if isinstance(x, np.ndarray) else x for key, x in options.items()}

    actual = attention(*operands, **converted(lazy))
    exact, sees = attention_formula(*values, **options)
    assert_rounded_once(actual, exact, 8)
    # MLX folds a window into an additive mask, through which a NaN in a hidden key then shows.
    if exact.size and keys and not (has_window and np.isnan(widened(values[1])).any()):
        # For a query that sees no key, MLX gives the mean of the values or NaN.
        expected = mx.fast.scaled_dot_product_attention(*map(to_mlx, values), **converted(to_mlx))
        assert_as_mlx(np.asarray(actual)[sees], to_mlx(from_mlx(expected)[sees]), 8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_nan_in_a_hidden_value_spreads_as_in_the_formula(dtype):
    q, k, v = (sample((1, 6, 70, 7), dtype), sample((1, 2, 90, 7), dtype, 1), sample((1, 2, 90, 19), dtype, 2))
    v[0, 1, -1, 3] = np.nan
    exact, _ = attention_formula(q, k, v, 0.1, "causal")
    assert_rounded_once(attention(lazy(q), lazy(k), lazy(v), scale=0.1, mask="causal"), exact, 8)


def test_attention_without_features_takes_the_mean():
    v = sample((1, 1, 5, 2), "float32")
    assert_near(attention(pl.ones((1, 1, 1, 0)), pl.ones((1, 1, 5, 0)), v, scale=1), v.mean(2, keepdims=True), scale=2)


def test_a_decoding_loop_compiles_once():
    def turn(i, batch, queries):
        x = lazy(sample((batch, 6, queries, 7), "float32"))
        k, v = (lazy(sample((batch, 2, queries + i * 40, depth), "float32")) for depth in (7, 19))
        q = pl.fast.rope(pl.fast.rms_norm(x, None, 0.1 / i), 6, base=100 * i, scale=1 / i, offset=i * 40)
        pl.eval(attention(pl.fast.layer_norm(q, None, None, 0.1 / i), k, v, scale=1 / i, mask="causal"))

    turn(1, 1, 5)
    before = compiled_kernels()
    for i, (batch, queries) in enumerate([(1, 1), (1, 1), (3, 2), (1, 33)], 2):
        turn(i, batch, queries)
    assert before
    assert compiled_kernels() == before


def test_inside_a_compiled_function():
    weight, hidden = lazy(sample((8,), "float32")), lazy(sample((3, 5), "bool"))

    def block(x, past, offset):
        q = pl.fast.rope(pl.fast.rms_norm(x, weight, 1e-5), 4, base=100, offset=offset)
        k = pl.fast.rope(pl.fast.layer_norm(past, weight, weight, 0.1), 8, traditional=True, base=10, offset=2)
        causal = attention(q[:, :, :1], k, past, scale=0.1, mask="causal")
        return causal + attention(q, k, past, scale=0.2, mask=hidden, window_size=3, sinks=weight[:2])

    def inputs(seed):
        return [sample((1, 2, 3, 8), "float32", seed), sample((1, 1, 5, 8), "float32", seed), np.array(seed, "int32")]

    model = pl.compile(block, inputs(0))
    assert_near(model(*inputs(7)), block(*map(lazy, inputs(7))), ulps=8, scale=8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_types_promote_as_in_mlx(dtype):
    x, half = np.ones((1, 1, 1, 2), dtype), np.ones((1, 1, 1, 2), "float16")
    for call in [
        lambda fast, a, b: fast.rms_norm(a, b[0, 0, 0], 1),
        lambda fast, a, b: fast.layer_norm(b, b[0, 0, 0], a[0, 0, 0], 1),
        lambda fast, a, b: fast.scaled_dot_product_attention(b, a, b, scale=1),
    ]:
        expected = call(mx.fast, to_mlx(x), to_mlx(half)).dtype
        assert call(pl.fast, lazy(x), lazy(half)).dtype.name == str(expected).rpartition(".")[2]


X = pl.ones((2, 4, 3, 8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.fast.rms_norm(1.0, None, 1), "has none"),
        (lambda: pl.fast.rms_norm(X, pl.ones(1), 1), "must be a vector of 8"),
        (lambda: pl.fast.layer_norm(X, None, pl.ones((1, 8)), 1), "the bias is"),
        (lambda: pl.fast.layer_norm(X.astype(pl.int32), None, None, 1), "needs floats"),
        (lambda: pl.fast.rope(X[0, 0], 8, base=10), "positions, features"),
        (lambda: pl.fast.rope(X, 3, base=10), "must be even"),
        (lambda: pl.fast.rope(X, 10, base=10), "at most the last axis"),
        (lambda: pl.fast.rope(X, 8), "got neither"),
        (lambda: pl.fast.rope(X, 8, base=10, freqs=pl.ones(4)), "got both"),
        (lambda: pl.fast.rope(X, 8, base=0), "must be positive"),
        (lambda: pl.fast.rope(X, 8, freqs=pl.ones(8)), "dims / 2 = 4"),
        (lambda: pl.fast.rope(X, 8, base=10, offset=0.5), "one integer"),
        (lambda: pl.fast.rope(X, 8, base=10, offset=[1, 2, 3]), "batch's 2 entries"),
        (lambda: attention(X[0], X, X, scale=1), "each must be"),
        (lambda: attention(X, X[:1], X[:1], scale=1), "one batch size"),
        (lambda: attention(X, X[..., :4], X, scale=1), "as many features"),
        (lambda: attention(X, X, X[:, :, :2], scale=1), "as many heads and positions"),
        (lambda: attention(X, X[:, :3], X[:, :3], scale=1), "a multiple"),
        (lambda: attention(X, X, X, scale=1, mask="casual"), "no mask named 'casual'"),
        (lambda: attention(X, X, X, scale=1, mask=pl.ones((2, 3))), "does not broadcast"),
        (lambda: attention(X, X, X, scale=1, mask=pl.ones((1, 1, 1, 1, 1))), "does not broadcast"),
        (lambda: attention(*[X.astype(pl.float16)] * 3, scale=1, mask=pl.ones(3)), "cannot hold"),
        (lambda: attention(X, X, X, scale=1, window_size=0), "window_size is 0"),
        (lambda: attention(X, X, X, scale=1, sinks=pl.ones(2)), "each of the 4 heads"),
        (lambda: attention(X.astype(pl.float64), X, X, scale=1, force_fused=True), "no fused kernel"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pl.Error, match=message):
        call()
