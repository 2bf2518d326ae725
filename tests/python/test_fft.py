"""Fourier transforms, against NumPy's in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planish as pl
from support.arrays import assert_near, assert_same, lazy, sample, widened

# The kernels serve every size, so examples are cheap.
many = settings(max_examples=2 * settings.default.max_examples)
NAMES = ["fft", "ifft", "rfft", "irfft"]
NORMS = st.sampled_from(["backward", "ortho", "forward"])


def signal(name, shape, seed=0):
    return sample(shape, "float32" if name.startswith("rfft") else "complex64", seed)


def assert_transformed(actual, expected):
    """Each point is within a few roundings of the largest, and so is their root mean square error."""
    actual, eps = np.asarray(actual), np.finfo(np.float32).eps
    assert actual.dtype == (np.complex64 if expected.dtype.kind == "c" else np.float32)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max(initial=0) <= 6 * eps * np.abs(expected).max(initial=0)
    assert np.linalg.norm(actual - expected) <= 4 * eps * np.linalg.norm(expected)


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_length(name):
    # 4099 and 10007 are prime, 3721 is the square of the largest radix, and lengths over 4096 take two sweeps.
    for length in [*range(1, 72), 128, 134, 1000, 1024, 3721, 4096, 4099, 4620, 10007, 61 * 128]:
        for rows in (1, 9):
            x = signal(name, (rows, length), length)
            assert_transformed(getattr(pl.fft, name)(lazy(x), length), getattr(np.fft, name)(widened(x), length))


@pytest.mark.parametrize("length", [120_000, 50_021])
def test_long_transforms_keep_their_digits(length):
    x = signal("fft", (length,))
    assert_transformed(pl.fft.fft(lazy(x)), np.fft.fft(widened(x)))


@pytest.mark.parametrize("name", NAMES)
@many
@given(data=st.data(), norm=NORMS)
def test_along_any_axis(name, data, norm):
    shape = data.draw(st.lists(st.sampled_from([7, 2, 12, 33]), min_size=1, max_size=3))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    n = data.draw(st.none() | st.integers(8, 66))
    x = signal(name, shape)
    assert_transformed(getattr(pl.fft, name)(lazy(x), n, axis, norm), getattr(np.fft, name)(widened(x), n, axis, norm))


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data(), norm=NORMS)
def test_along_several_axes(name, data, norm):
    x = signal(name, (6, 7, 10))
    axes = data.draw(st.permutations([0, 1, -1]))[: data.draw(st.integers(1, 3))]
    s = data.draw(st.none() | st.lists(st.sampled_from([-1, 4, 9, 16]), min_size=len(axes), max_size=len(axes)))
    for suffix, arguments in [("n", (s, axes, norm)), ("n", ()), ("2", ()), ("2", ((5, 8),))]:
        ours, theirs = getattr(pl.fft, name + suffix), getattr(np.fft, name + suffix)
        assert_transformed(ours(lazy(x), *arguments), theirs(widened(x), *arguments))


def test_a_prime_length_along_the_first_axis():
    x = signal("fft", (67, 9))
    assert_transformed(pl.fft.fft(lazy(x), axis=0), np.fft.fft(widened(x), axis=0))


def test_lengths_without_axes_are_those_of_the_last():
    x = signal("fft", (3, 4, 5))
    assert_transformed(pl.fft.fftn(lazy(x), (6, 2)), np.fft.fftn(widened(x), (6, 2), (1, 2)))


def test_strided_broadcast_empty_and_integer_signals():
    x = sample((12, 10), "int32")
    for arrange in [
        lambda m, v: v.T,
        lambda m, v: v[::-2, 1::3],
        lambda m, v: m.broadcast_to(v[0], (3, 10)),
        lambda m, v: v[:0],
        lambda m, v: v[:, :0],
    ]:
        assert_transformed(pl.fft.fft(arrange(pl, lazy(x)), 9), np.fft.fft(arrange(np, x), 9))


@pytest.mark.parametrize("length", [30, 134, 5000])
def test_nan_stays_in_its_row_and_real_bins_stay_real(length):
    x = signal("rfft", (11, length))
    x[4, 3] = np.nan
    bins = np.asarray(pl.fft.rfft(lazy(x)))
    assert np.isnan(bins[4]).all()
    bins, x = np.delete(bins, 4, 0), np.delete(x, 4, 0)
    assert_transformed(bins, np.fft.rfft(widened(x)))
    assert not bins[:, [0, -1]].imag.any()


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(n):
    assert_near(pl.fft.fftfreq(n, 0.3), np.fft.fftfreq(n, 0.3), ulps=0)
    assert_near(pl.fft.rfftfreq(n), np.fft.rfftfreq(n), ulps=0)
    x = sample((n, 5), "float32")
    for axes in (None, 0, (-1,)):
        assert_same(pl.fft.fftshift(lazy(x), axes), np.fft.fftshift(x, axes))
        assert_same(pl.fft.ifftshift(lazy(x), axes), np.fft.ifftshift(x, axes))


def test_in_a_compiled_function():
    x = signal("rfft", (3, 67))
    assert_transformed(pl.compile(lambda v: pl.fft.rfft(v), [x])(x), np.fft.rfft(widened(x)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pl.fft.fft(x, -1), "n of at least 1"),
        (lambda x: pl.fft.fft(x, 2**62), "from 1 to 2"),
        (lambda x: pl.fft.fft(x[:, :0]), "would have 0 points"),
        (lambda x: pl.fft.irfft(x[:, :1]), "would have 0 points"),
        (lambda x: pl.fft.fft(x, axis=2), "no axis 2"),
        (lambda x: pl.fft.fft(x, norm="unit"), "backward, ortho, forward"),
        (lambda x: pl.fft.fftn(x, (2,), (0, 1)), "1 lengths for 2 axes"),
        (lambda x: pl.fft.fftn(x, axes=(0, 0)), "given twice"),
        (lambda x: pl.fft.rfft(x * 1j), "needs a real signal"),
        (lambda x: pl.fft.fftfreq(4, 0), "cannot be zero"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pl.Error, match=message):
        call(pl.ones((3, 4)))
