"""Element-wise operations: values against NumPy, and types against MLX."""

import itertools
import math
import operator

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planish as pl
from support.arrays import (
    ALL_TYPES,
    FLOATS,
    INTEGERS,
    REALS,
    arrays,
    assert_near,
    assert_same,
    broadcasting_pairs,
    lazy,
    sample,
    widened,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NUMBERS = [*REALS, "complex64"]
BINARY = {
    "add multiply equal not_equal logical_and logical_or logical_xor": ALL_TYPES,
    "subtract": NUMBERS,
    "maximum minimum less less_equal greater greater_equal": ["bool", *REALS],
    "remainder": REALS,
    "floor_divide left_shift right_shift": INTEGERS,
    "bitwise_and bitwise_or bitwise_xor": ["bool", *INTEGERS],
    "divide power arctan2 logaddexp": FLOATS,
}
UNARY = {
    "abs negative sign square conjugate real imag isnan isinf isfinite logical_not round": NUMBERS,
    "floor ceil trunc": REALS,
    "bitwise_invert": ["bool", *INTEGERS],
    "reciprocal sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh degrees radians": FLOATS,
    "arcsin arccos arctan arcsinh arccosh arctanh": FLOATS,
}


def cases(table):
    return [pytest.param(name, dtypes, id=name) for names, dtypes in table.items() for name in names.split()]


@pytest.mark.parametrize(("name", "dtypes"), cases(BINARY))
@given(data=st.data())
def test_binary(name, dtypes, data):
    a, b = data.draw(broadcasting_pairs(dtypes, special=True))
    cancels = 8 if name == "logaddexp" or a.dtype.kind == "c" else 0
    assert_near(getattr(pl, name)(lazy(a), lazy(b)), getattr(np, name)(widened(a), widened(b)), scale=cancels)


@pytest.mark.parametrize(("name", "dtypes"), cases(UNARY))
def test_unary(name, dtypes):
    for dtype in dtypes:
        x = sample((3, 37), dtype, special=True)
        assert_near(getattr(pl, name)(lazy(x)), getattr(np, name)(widened(x)))


def test_functions_that_numpy_lacks():
    x = sample((99,), "float32", special=True)
    assert_near(pl.erf(x), [math.erf(value) for value in x])
    assert_near(pl.sigmoid(x), 1 / (1 + np.exp(-widened(x))))
    assert_near(pl.rsqrt(x), 1 / np.sqrt(widened(x)))
    assert_near(pl.erfinv(x / 4), mx.erfinv(mx.array(x / 4)), ulps=16)


def test_complex_functions():
    a, b = sample((50,), "complex64", 1), sample((50,), "complex64", 2)
    for name in ("exp", "log", "sqrt"):
        assert_near(getattr(pl, name)(a), getattr(np, name)(widened(a)), ulps=8, scale=1)
    assert_near(lazy(a * 1e30) / lazy(b * 1e30), widened(a) / widened(b), ulps=8)
    assert_near(lazy(a) ** lazy(b), widened(a) ** widened(b), ulps=64)
    with pytest.raises(ValueError, match="complex64"):
        pl.maximum(a, b)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
def test_integer_powers(dtype):
    base, exponent = sample((70,), dtype), abs(sample((70,), dtype, 1))
    assert_same(lazy(base) ** lazy(exponent), base**exponent)
    assert_same(lazy(base) ** 13, base**13)


@given(arrays(shape=st.just((37,))), st.sampled_from(ALL_TYPES))
def test_casts(x, dtype):
    x = abs(x) if dtype.startswith("u") else x
    assert_same(lazy(x).astype(dtype), (x if dtype in ("bool", "complex64") else x.real).astype(dtype))


@given(broadcasting_pairs(ALL_TYPES))
def test_where(pair):
    a, b = pair
    condition = sample(a.shape, "bool")
    assert_same(pl.where(condition, lazy(a), lazy(b)), np.where(condition, a, b))


def test_clip_round_and_isclose():
    x = sample((40,), "float32", special=True)
    assert_near(pl.clip(x, -1, 0.5), np.clip(x, -1, 0.5))
    assert_near(pl.clip(x, None, 0), np.minimum(x, 0))
    assert_near(pl.round(x, 2), np.round(x, 2))
    assert_near(pl.floor_divide(x, 0.25), np.floor(x / 0.25))
    y = x * np.float32(1 + 1e-5 * np.arange(40) / 20.5)
    assert_same(pl.isclose(x, y, equal_nan=True), np.isclose(x, y, equal_nan=True))
    assert not pl.array_equal(x, x)
    assert pl.array_equal(x, x, equal_nan=True)
    assert not pl.array_equal(pl.ones((2, 1)), pl.ones(2))


def result_type(module, function, *dtypes):
    operands = [module.ones(2, getattr(module, "bool_" if dtype == "bool" else dtype)) for dtype in dtypes]
    return str(function(module, *operands).dtype).rpartition(".")[2]


def test_types_promote_as_in_mlx():
    for function, pair in itertools.product([operator.add, operator.truediv], itertools.product(ALL_TYPES, repeat=2)):
        ours, theirs = (result_type(module, lambda _, a, b, f=function: f(a, b), *pair) for module in (pl, mx))
        assert ours == theirs, (function, pair)
    functions = [lambda _, x, number=number: x + number for number in (True, 1, 1.5, 1j)]
    functions += [
        lambda m, x, name=name: getattr(m, name)(x) for name in ("sum", "prod", "mean", "cumsum", "exp", "abs")
    ]
    for (number, function), dtype in itertools.product(enumerate(functions), ALL_TYPES):
        assert result_type(pl, function, dtype) == result_type(mx, function, dtype), (number, dtype)


@pytest.mark.parametrize(
    "value", [1.5, [1], True, [[1, 2.5]], [True, 2], 1j, [], [2**40], np.zeros(2), np.zeros(2, "i2")]
)
def test_defaults_are_those_of_mlx(value):
    assert_same(pl.array(value), mx.array(value))


def test_operators_reflect_and_assign():
    x = y = pl.array([7, -7])
    assert ((10 - x).tolist(), (x // 2).tolist(), (x % 3).tolist(), (2**x).tolist()) == (
        [3, 17],
        [3, -4],
        [1, 2],
        [128, 0],
    )
    before = x + 0
    x += 1
    assert (y.tolist(), before.tolist()) == ([8, -6], [7, -7])
    assert (x == None) is False  # noqa: E711


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pl.ones(3) + pl.ones(4), r"\[3\] and \[4\] do not broadcast"),
        (lambda: pl.ones(3, pl.int8) + 300, "300 does not fit int8"),
        (lambda: pl.ones(3) & 1, "needs integers or bool"),
        (lambda: pl.array([[1], [2, 3]]), "rectangular"),
        (lambda: pl.array(2**64), "64 bits"),
        (lambda: pl.zeros([1] * 65).tolist(), "64 axes"),
        (lambda: pl.zeros(-1), "negative"),
        (lambda: pl.zeros((2**40, 2**40)), "more than"),
        (lambda: pl.zeros(2, "float128"), "not supported"),
        (lambda: bool(pl.ones(2)), "one element"),
        (lambda: pl.arange(0, 1, 0), "step"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("value", ["text", None, {}, [object()]])
def test_what_is_no_array(value):
    with pytest.raises(TypeError):
        pl.array(value)
