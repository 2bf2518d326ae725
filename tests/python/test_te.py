"""Tensor expressions, vendor calls, and what is refused."""

import math

import numpy as np
import pytest

import planish as pl
from planish import te
from support.arrays import REALS, assert_near, assert_same, sample, widened
from support.nets import Net, run_onnxruntime


def build(*arguments, results=1):
    return te.build(te.create_schedule(list(arguments[-results:])), list(arguments))


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_scalar_functions(vectorized):
    names = ["abs", "sqrt", "exp", "log", "tanh", "sin", "cos", "floor", "ceil"]
    cases = [(getattr(te, name), getattr(np, name)) for name in names]
    cases += [(te.erf, np.vectorize(math.erf)), (te.sigmoid, lambda v: 1 / (1 + np.exp(-v)))]
    cases += [(f, f) for f in (lambda v: 1 / v, lambda v: 2**v, lambda v: -v % 2, lambda v: ~(v < 1) | (v == -1))]
    a = te.placeholder(te.var("n"))
    results = [te.compute(a.shape, lambda i, f=f: f(a[i])) for f, _ in cases]
    schedule = te.create_schedule(results)
    for result in results if vectorized else []:
        schedule[result].vectorize(result.op.axis[0])
    x = sample((37,), "float32")
    for actual, (_, reference) in zip(te.build(schedule, [a, *results])(x), cases, strict=True):
        assert_near(actual, reference(widened(x)))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_an_integer_does_not_wrap_inside_a_function_of_floats(dtype):
    x = np.array([0, 3, 128]).astype(dtype)
    a = te.placeholder(x.shape, dtype)
    results = [te.compute(a.shape, lambda i, f=f: f(a[i])) for f in (te.ceil, te.sigmoid)]
    ceiling, share = build(a, *results, results=2)(x)
    assert_same(ceiling, x.astype("float32"))
    assert_near(share, 1 / (1 + np.exp(-x.astype("float64"))))


@pytest.mark.parametrize("dtype", REALS)
def test_every_type(dtype):
    a = te.placeholder((5, 7), dtype)
    k = te.reduce_axis((0, 7))
    wide = "float32" if dtype.endswith("float16") else dtype
    scaled = te.compute(a.shape, lambda *i: a(*i) * 3 // 2)
    least = te.compute(5, lambda i: te.min(a[i, k].astype(wide), axis=k))
    greatest = te.compute(5, lambda i: te.max(a[i, k].astype(wide), axis=k))
    x = sample((5, 7), dtype)
    expected = [((x * 3).astype(dtype) // 2).astype(dtype), x.astype(wide).min(1), x.astype(wide).max(1)]
    for actual, wanted in zip(build(a, scaled, least, greatest, results=3)(x), expected, strict=True):
        assert_same(actual, wanted)


def test_sizes_are_checked_at_each_call():
    n = te.var("n")
    a, b = te.placeholder((n,), name="a"), te.placeholder((n + 2,), name="b")
    function = build(a, b, te.compute(n, lambda i: a[i] + b[i + 2] + a[3]))
    x = np.arange(6, dtype="f")
    assert function(x[:4], x).tolist() == [5, 7, 9, 11]
    assert function(x[:0], x[:2]).tolist() == []
    with pytest.raises(ValueError, match=r"must be n \+ 2"):
        function(x, x)
    with pytest.raises(ValueError, match="reads axis 0 of 'a' at 3"):
        function(x[:3], x[:5])


def test_a_kernel_with_free_sizes_is_an_operator():
    a = te.placeholder(te.var("n"))
    reverse = build(a, te.compute(a.shape, lambda i: a[a.shape[0] - 1 - i]))

    def function(x):
        return pl.concatenate([reverse(x * 2), reverse(x[:2])]) + 1

    x = pl.arange(3.0)
    assert function(x).tolist() == pl.compile(function, [x])(x).tolist() == [5, 3, 1, 2, 1]


def test_compute_at_stores_only_what_an_iteration_reads():
    a = te.placeholder((4096,))
    doubled = te.compute(4096, lambda i: a[i] * 2)
    result = te.compute(4094, lambda i: doubled[i] + doubled[i + 2])
    schedule = te.create_schedule(result)
    outer, _ = schedule[result].split(result.op.axis[0], factor=30)
    schedule[doubled].compute_at(schedule[result], outer)
    assert "schedule f32[32]" in te.lower(schedule, [a, result])


def test_a_small_part_of_a_free_size_can_be_unrolled():
    a = te.placeholder(te.var("n"))
    doubled = te.compute(a.shape, lambda i: a[i] * 2)
    result = te.compute(a.shape, lambda i: doubled[i] + 1)
    schedule = te.create_schedule(result)
    schedule[doubled].compute_at(schedule[result], schedule[result].split(result.op.axis[0], factor=4)[0])
    schedule[doubled].unroll(doubled.op.axis[0])
    function = te.build(schedule, [a, result])
    for size in (0, 3, 9):
        assert_same(function(np.arange(size, dtype="f")), np.arange(size, dtype="f") * 2 + 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("transa", [False, True])
@pytest.mark.parametrize("transb", [False, True])
def test_cblas(dtype, transa, transb):
    x, y = sample((2, 7, 33), dtype), sample((2, 33, 17), dtype, 1)
    stored = [x.mT if transa else x, y.mT if transb else y]
    a, b = (te.placeholder(each.shape, dtype) for each in stored)
    product = pl.contrib.cblas.matmul(a, b, transa, transb)
    assert_near(build(a, b, te.compute(product.shape, lambda *i: product(*i) + 1))(*stored), x @ y + 1, scale=60)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (3, 1)])
def test_dnnl(tmp_path, padding, stride):
    net = Net()
    weights = net.random(17, 7, 3, 2)
    convolution = net.op(
        "Conv", net.input(2, 7, 14, 9), weights, strides=stride, auto_pad=padding.replace("SAME", "SAME_UPPER")
    )
    [expected] = run_onnxruntime(net.save(tmp_path / "conv.onnx", convolution), net.feeds).values()

    data, weight = te.placeholder((te.var(), te.var(), 9, 7)), te.placeholder((17, 3, 2, 7))
    features = pl.contrib.dnnl.conv2d(data, weight, padding, stride)
    function = build(data, weight, te.compute(features.shape, lambda *i: features(*i) + 1))
    assert_near(
        function(np.moveaxis(net.feeds["x0"], 1, 3), np.moveaxis(weights, 1, 3)),
        np.moveaxis(expected, 1, 3) + 1,
        scale=40,
    )


def test_extern_passes_floats_by_their_type_and_names_what_is_missing():
    def scaled(library, symbol="cblas_sscal", factor=None):
        a = te.placeholder(4)

        def calls(ins, outs):
            copy = te.call_extern("memcpy", outs[0], ins[0], 16)
            return [copy, te.call_extern(symbol, 4, factor or te.const(1.5, "float32"), outs[0], 1, library=library)]

        return build(a, te.extern(4, [a], calls))(np.ones(4, "f"))

    assert scaled("libopenblas.so.0").tolist() == [1.5] * 4
    with pytest.raises(pl.Error, match=r"needs libabsent\.so"):
        scaled("libabsent.so")
    with pytest.raises(pl.Error, match="cblas_absent"):
        scaled("libopenblas.so.0", "cblas_absent")
    with pytest.raises(pl.Error, match="float or a double"):
        scaled("libopenblas.so.0", factor=1.5)


def test_a_missing_vendor_names_its_package(tmp_path):
    a = te.placeholder((2, 2))
    build(a, pl.contrib.cblas.matmul(a, a)).export(tmp_path / "m.so")
    with pytest.raises(pl.Error, match="install the package libopenblas0"):
        pl.load_module((tmp_path / "m.so").read_bytes().replace(b"libopenblas.so.0", b"libopenblas.so.X"))


class Pipeline:
    def __init__(self):
        self.a = te.placeholder((te.var("n"), 8), name="a")
        self.b = te.compute(self.a.shape, lambda i, j: self.a[i, j] + 1, name="b")
        self.k = te.reduce_axis((0, 8), "k")
        self.c = te.compute(self.a.shape, lambda i, j: te.sum(self.b[i, self.k], axis=self.k), name="c")
        self.d = te.compute(self.a.shape, lambda i, j: self.c[i, j] * 2, name="d")
        self.s = te.create_schedule(self.d)
        self.stage = self.s[self.c]
        self.i, self.j = self.c.op.axis


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: p.stage.vectorize(p.k), r"'k' of 'c' is a reduction.*\[i, j\]"),
        (lambda p: p.stage.parallel(p.k), r"is a reduction.*\[i, j\]"),
        (lambda p: p.stage.unroll(p.i), r"not a constant.*\[j, k\]"),
        (lambda p: [p.stage.split(p.i, 4), p.stage.unroll(p.i)], r"no longer one.*\[i.outer, i.inner, j, k\]"),
        (lambda p: [p.stage.unroll(p.j), p.stage.split(p.j, 2)], r"unrolled already.*\[i, k\]"),
        (lambda p: [p.stage.vectorize(p.i), p.stage.vectorize(p.j)], r"has \[i\]"),
        (lambda p: p.stage.unroll(p.stage.split(p.i, 10**6)[1]), "copies"),
        (lambda p: p.stage.split(p.i, 0), "expected 1 to"),
        (lambda p: p.stage.split(p.i), "factor or nparts"),
        (lambda p: p.stage.fuse(p.j, p.i), r"\[i, j, k\], so reorder"),
        (lambda p: p.stage.fuse(p.j, p.k), r"both from \[i, j\]"),
        (lambda p: p.stage.reorder(p.i, p.i), r"twice.*\[i, j, k\]"),
        (lambda p: p.stage.compute_inline(), "compute_at or compute_root"),
        (lambda p: p.s[p.d].compute_inline(), "is an output"),
        (lambda p: p.s[p.a].split(p.i, 2), "placeholder"),
        (lambda p: p.s[te.placeholder(1)], r"\[a, b, c, d\]"),
        (lambda p: p.s[p.b].compute_at(p.s[p.d], p.d.op.axis[0]), r"read by \[c\]"),
        (lambda p: [p.s[p.b].compute_at(p.stage, p.j), p.stage.vectorize(p.j)], r"\[i, k\]"),
        (
            lambda p: [p.s[p.b].compute_at(p.stage, p.i), p.stage.parallel(p.i), p.s[p.b].parallel(p.b.op.axis[1])],
            "inside the parallel loop 'i'",
        ),
        (lambda p: p.stage.bind(p.i, te.thread_axis("blockIdx.x")), r"\[parallel, vectorize, unroll\]"),
        (lambda p: te.thread_axis("x"), "blockIdx.x"),
        (lambda p: p.a[0], "takes 2 indices"),
        (lambda p: p.a[0.5, 0], "floor division"),
        (lambda p: te.compute(3, lambda i: p.a[i, p.k]), "uses the axis 'k'"),
        (lambda p: te.compute(3, lambda i: te.sum(p.a[i, p.k], p.k) + 1), "whole body"),
        (lambda p: te.compute(3, lambda i: 1 if i > 0 else 2), "if_then_else"),
        (lambda p: build(p.a, te.compute(9, lambda j: p.a[0, j])), "from 0 to 8, but its size is 8"),
        (lambda p: build(p.a, te.compute(te.var("m"), lambda j: j)), "the size 'm'"),
        (lambda p: te.build(p.s, [p.d]), "placeholder 'a'"),
        (lambda p: pl.contrib.cblas.matmul(te.placeholder((2, 3)), te.placeholder((2, 3))), "cannot multiply"),
        (lambda p: pl.contrib.dnnl.conv2d(p.a, p.a, "FULL"), "SAME or VALID"),
    ],
)
def test_what_is_illegal_says_what_is_legal(mistake, message):
    def attempt(pipeline):
        mistake(pipeline)
        te.lower(pipeline.s, [pipeline.a, pipeline.d])

    with pytest.raises(pl.Error, match=message):
        attempt(Pipeline())
