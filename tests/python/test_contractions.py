"""Einstein sums, the products that are cases of them, and norms, against NumPy and MLX."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planish as pl
from support.arrays import assert_near, assert_same, lazy, sample, widened

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def whole(shape, seed=0):
    """Floats whose products and sums are exact in any order."""
    return sample(tuple(shape), "int32", seed).astype(np.float32) // 3


@st.composite
def summations(draw):
    sizes = {label: draw(st.sampled_from([3, 2, 5, 1, 4, 7, 0])) for label in "abCd"}
    terms, operands = [], []
    for seed in range(draw(st.integers(1, 4))):
        labels = draw(st.lists(st.sampled_from("abCd"), max_size=3))
        broadcast = draw(st.sampled_from("-abCd"))
        shape = [1 if label == broadcast else sizes[label] for label in labels]
        if draw(st.booleans()):
            place = draw(st.integers(0, len(labels)))
            labels.insert(place, "...")
            shape[place:place] = draw(st.sampled_from([(2, 3), (3,), (2, 1), ()]))
        terms.append("".join(labels))
        operands.append(whole(shape, seed))
    subscripts = ",".join(terms)
    if draw(st.booleans()):
        kept = [label for label in "abCd" if label in subscripts and draw(st.booleans())]
        subscripts += " -> " + "".join(draw(st.permutations([*kept, "..."])))
    return subscripts, operands


@given(summations())
def test_any_summation(summation):
    subscripts, operands = summation
    assert_near(pl.einsum(subscripts, *map(lazy, operands)), np.einsum(subscripts, *operands), ulps=0)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("iji->j", [(3, 2, 3)]),
        ("Ba,ac", [(2, 3), (3, 4)]),
        ("ij,jk->ki", [(2, 1), (3, 4)]),
        ("ij,jk", [(2, 0), (0, 4)]),
        ("...i,...i", [(2, 1, 4), (3, 4)]),
        ("ij,ij,jk->ik", [(2, 3), (2, 3), (3, 4)]),
    ],
)
def test_common_summations(subscripts, shapes):
    operands = [whole(shape, seed) for seed, shape in enumerate(shapes)]
    assert_near(pl.einsum(subscripts, *map(lazy, operands)), np.einsum(subscripts, *operands), ulps=0)


def test_the_order_keeps_intermediate_results_small():
    a, b, c = whole((3000, 2)), whole((2, 3000), 1), whole((3000, 2), 2)
    pl.reset_peak_memory()
    before = pl.get_active_memory()
    assert_near(pl.einsum("ij,jk,kl->il", lazy(a), lazy(b), lazy(c)), a @ (b @ c), ulps=0)
    assert pl.get_peak_memory() - before < 3000 * 3000


@pytest.mark.parametrize("dtypes", [("bool", "bool"), ("int8", "int32"), ("float16", "float16"), ("complex64", "int8")])
def test_types_of_summations(dtypes):
    a, b = (sample((5,), dtype, seed) for seed, dtype in enumerate(dtypes))
    actual = pl.einsum("i,i", lazy(a), lazy(b))
    assert actual.dtype == (lazy(a) * lazy(b)).dtype
    assert_near(actual, np.einsum("i,i", widened(a), widened(b)), scale=4)


def test_a_single_operand_is_summed_in_the_type_of_mlx():
    x = np.full((2, 3), 100, np.int8)
    assert_same(pl.einsum("ij->i", lazy(x)), mx.einsum("ij->i", mx.array(x)))


def test_products():
    x, y = whole((3, 4, 5)), whole((4, 5, 3), 1)
    x[0, 0, 0] = np.nan
    for product in [
        lambda m, a, b: m.tensordot(a, b),
        lambda m, a, b: m.tensordot(a, b, ([0, -1], [2, 1])),
        lambda m, a, b: m.tensordot(a, b[::-1], (1, 0)),
        lambda m, a, b: m.tensordot(a[0], b[0, 0], 0),
        lambda m, a, b: m.inner(a, b[0].T),
        lambda m, a, b: m.inner(a, b[0, 0, 0]),
        lambda m, a, b: m.kron(a, b[0]),
        lambda m, a, b: m.kron(a[0, 0], b[:0]),
        lambda m, a, b: m.trace(a),
        lambda m, a, b: m.trace(b, -1, 2, 0),
    ]:
        assert_near(product(pl, lazy(x), lazy(y)), product(np, x, y), ulps=0)
    assert_same(pl.trace(lazy(y), dtype=pl.int8), np.trace(y, dtype=np.int8))


def test_addmm():
    operands = whole((3,)), whole((4, 5), 1), whole((5, 3), 2)
    assert_near(pl.addmm(*map(lazy, operands), 2, 0.5), mx.addmm(*map(mx.array, operands), 2, 0.5), ulps=0)
    assert_near(pl.addmm(pl.nan, *map(lazy, operands[1:]), beta=0), operands[1] @ operands[2], ulps=0)


@pytest.mark.parametrize(
    ("order", "axis"),
    [
        (None, None),
        (2, 0),
        (0, 1),
        (1, 1),
        (-1.5, 2),
        (np.inf, 1),
        (-np.inf, 1),
        ("fro", (2, 0)),
        (1, (2, 1)),
        (-np.inf, (1, 2)),
    ],
)
def test_norms(order, axis):
    x = sample((3, 4, 5), "float32") * 1e30  # Its squares are beyond float32.
    x[1, 2, 3] = 0 if axis is None else np.nan
    for keepdims in (False, True):
        actual = pl.linalg.norm(lazy(x), order, axis, keepdims)
        assert actual.dtype == pl.float32
        assert_near(actual, np.linalg.norm(widened(x), order, axis, keepdims))


def test_norms_of_complex_and_empty_vectors():
    z = sample((7,), "complex64")
    assert_near(pl.linalg.norm(lazy(z)), np.linalg.norm(widened(z)))
    assert pl.linalg.norm(pl.zeros((0,)), np.inf).item() == 0


def test_in_a_compiled_function():
    def function(m, v):
        return m.einsum("ii,ij,kj->k", v, v, m.kron(v[:2, :2], v[:2, :2])) + m.trace(v) + m.linalg.norm(v, 1)

    x = whole((4, 4))
    assert_near(pl.compile(lambda v: function(pl, v), [x])(x), function(np, x), ulps=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pl.einsum("ij,jk", x), "2 operands, but got 1"),
        (lambda x: pl.einsum("i", x), "labels 1 axes"),
        (lambda x: pl.einsum("ijk...", x), "labels 3 axes"),
        (lambda x: pl.einsum("i1", x), "not the letters"),
        (lambda x: pl.einsum("......", x), "at most one"),
        (lambda x: pl.einsum("ii", x), "differ in size"),
        (lambda x: pl.einsum("ij,jk", x, x), "'j' the sizes 4 and 3"),
        (lambda x: pl.einsum("ij->k", x), "in no operand"),
        (lambda x: pl.einsum("ij->ii", x), "twice"),
        (lambda x: pl.einsum("...j->j", x), "in its output"),
        (lambda x: pl.tensordot(x, x, 1), "sizes must be equal"),
        (lambda x: pl.tensordot(x, x, 3), "that many"),
        (lambda x: pl.addmm(x, x, x.T), "broadcast"),
        (lambda x: pl.linalg.norm(x, 2), "no matrix norm of order 2"),
        (lambda x: pl.linalg.norm(x, "nuc"), "a number or 'fro'"),
        (lambda x: pl.linalg.norm(x, "fro", 0), "two axes"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pl.Error, match=message):
        call(pl.ones((3, 4)))
