"""Bound loops, shared memory and vendors' libraries, against NumPy."""

import ctypes
import os
import random

import numpy as np
import pytest

import planish
from planish import contrib, te

SEEDS = range(int(os.environ.get("PLANISH_SEEDS", "6")))


def numbers(*shape, seed=0):
    """Small and whole, so that no order of summing rounds."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype("f")


def bind(stage, **loops):
    for name, loop in loops.items():
        stage.bind(loop, te.thread_axis(name.replace("_", "Idx.")))


def add_one(size, factor=4):
    a = te.placeholder((size,), name="A")
    b = te.compute(a.shape, lambda *i: a(*i) + 1.0, name="B")
    schedule = te.create_schedule(b.op)
    outer, inner = schedule[b].split(b.op.axis[0], factor=factor)
    bind(schedule[b], block_x=outer, thread_x=inner)
    return schedule, [a, b]


def test_a_bound_kernel_runs_from_a_system_library(target, tmp_path):
    name = f"add_one_on_{target}"
    te.build(*add_one(12), target=target).export(tmp_path / "add.so", name=name, system_lib=True)
    ctypes.CDLL(str(tmp_path / "add.so"))
    a = planish.to_device(numbers(12), target)
    b = planish.DeviceArray.empty((12,), device=target)
    planish.system_lib()[name](a, b)
    np.testing.assert_array_equal(b.numpy(), a.numpy() + 1)


def test_threads_beyond_a_ragged_edge_store_nothing(target):
    function = te.build(*add_one(te.var("n")), target=target)
    for size in (0, 1, 4, 13):
        np.testing.assert_array_equal(function(numbers(size)), numbers(size) + 1)


def test_a_vendors_matmul_feeds_a_bound_stage(target):
    vendor = {"cuda": contrib.cublas, "opencl": contrib.clblast, "metal": contrib.mps}[target]
    a, b = te.placeholder((1024, 128), name="A"), te.placeholder((128, 256), name="B")
    c = vendor.matmul(a, b)
    d = te.compute(c.shape, lambda *i: c(*i) + 1.0, name="D")
    schedule = te.create_schedule(d.op)
    rows, columns, row, column = schedule[d].tile(*d.op.axis, 16, 16)
    bind(schedule[d], block_y=rows, block_x=columns, thread_y=row, thread_x=column)
    rng = np.random.default_rng(0)
    x, y = rng.random((1024, 128), "f"), rng.random((128, 256), "f")
    np.testing.assert_allclose(te.build(schedule, [a, b, d], target=target)(x, y), x @ y + 1, rtol=1e-5)


@pytest.mark.parametrize(("padding", "stride"), [("SAME", (1, 1)), ("SAME", (2, 3)), ("VALID", (2, 1))])
def test_a_vendors_convolution(target, padding, stride):
    data, weight = te.placeholder((te.var("n"), 10, 9, 4), name="data"), te.placeholder((6, 3, 4, 4), name="weight")

    def build(vendor, where):
        result = vendor.conv2d(data, weight, padding, stride)
        return te.build(te.create_schedule(result.op), [data, weight, result], target=where)

    if target == "opencl":
        with pytest.raises(planish.Error, match="runs on cuda, so it cannot be compiled for the target opencl"):
            build(contrib.cudnn, target)
    vendor = {"cuda": contrib.cudnn, "opencl": contrib.clblast, "metal": contrib.mps}[target]
    ours, oracle = build(vendor, target), build(contrib.dnnl, "native")
    for batch in (2, 1, 2):
        operands = numbers(batch, 10, 9, 4), numbers(6, 3, 4, 4, seed=1)
        np.testing.assert_allclose(ours(*operands), oracle(*operands), atol=1e-2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_schedule_changes_nothing(target, seed):
    rng = random.Random(seed)
    awkward = [1, 7, 17, 33]
    sizes = [rng.choice(awkward) for _ in range(3)]
    m, n, depth = (rng.choice([size, te.var()]) for size in sizes)
    a, b = te.placeholder((m, depth), name="a"), te.placeholder((depth, n), name="b")
    left = te.compute((m, depth), lambda i, k: a[i, k] * 2, name="left")
    right = te.compute((n, depth), lambda j, k: b[k, j] - 1, name="right")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((m, n), lambda i, j: te.sum(left[i, k] * right[j, k], axis=k), name="c")

    schedule = te.create_schedule(c.op)
    stage = schedule[c]
    blocks_y, blocks_x, i, j = stage.tile(*c.op.axis, rng.choice([4, 6]), rng.choice([5, 8]))
    threads_y, threads_x, i, j = stage.tile(i, j, rng.choice([1, 2]), rng.choice([1, 2, 4]))
    steps, within = stage.split(k, factor=rng.choice([3, 8]))
    stage.reorder(*rng.choice([[steps, within, i, j], [steps, i, j, within]]))
    bind(stage, block_y=blocks_y, block_x=blocks_x, thread_y=threads_y, thread_x=threads_x)
    if rng.random() < 0.7:
        stage.unroll(i)
        rng.choice([stage.unroll, stage.vectorize])(j)
    for operand in (schedule[left], schedule[right]):
        scope = rng.choice(["shared", "shared", "local", "root"])
        if scope == "root":
            continue
        operand.compute_at(stage, steps)
        operand.set_scope(scope)
        if scope == "shared" and rng.random() < 0.5:
            bind(operand, **{rng.choice(["thread_x", "thread_y"]): rng.choice(operand.loops)})

    x, y = numbers(sizes[0], sizes[2]), numbers(sizes[2], sizes[1], seed=1)
    np.testing.assert_array_equal(te.build(schedule, [a, b, c], target=target)(x, y), x * 2 @ (y - 1))


def test_too_many_threads_in_a_block(target):
    with pytest.raises(planish.Error, match=r"too many threads in a block: 'B' asks for 2048.*smaller factor"):
        te.build(*add_one(4096, factor=2048), target=target)

    a = te.placeholder((te.var("n"),), name="A")
    b = te.compute(a.shape, lambda i: a[i] + 1.0, name="B")
    schedule = te.create_schedule(b.op)
    bind(schedule[b], thread_x=b.op.axis[0])
    function = te.build(schedule, [a, b], target=target)
    with pytest.raises(planish.Error, match=r"too many threads in a block: the kernel asks for 100000 x 1 x 1"):
        function(numbers(100_000))
    np.testing.assert_array_equal(function(numbers(5)), numbers(5) + 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s, b, c: s[c].split(c.op.axis[0], factor=4), "would run on one thread of the GPU"),
        (lambda s, b, c: (s[b].parallel(b.op.axis[0]), bind(s[b], block_x=b.op.axis[1])), "no pool of threads"),
        (lambda s, b, c: [bind(s[b], block_x=axis) for axis in b.op.axis], "has a loop on blockIdx.x already"),
        (lambda s, b, c: s[b].set_scope("texture"), r"choose from \[local, shared\]"),
        (lambda s, b, c: s[b].set_scope("shared"), "when it is computed at a loop"),
        (lambda s, b, c: attach(s, b, c), "a thread would hold 20000 elements"),
        (lambda s, b, c: (attach(s, b, c), s[b].set_scope("shared")), "needs 80000 bytes of shared memory"),
        (lambda s, b, c: (attach(s, b, c), bind(s[b], thread_x=b.op.axis[1])), "after set_scope"),
    ],
)
def test_an_illegal_schedule_says_what_would_work(mistake, message):
    def build():
        a = te.placeholder((8, 20_000), name="a")
        b = te.compute(a.shape, lambda i, j: a[i, j] * 2, name="b")
        k = te.reduce_axis((0, 20_000))
        c = te.compute((8,), lambda i: te.sum(b[i, k], axis=k), name="c")
        schedule = te.create_schedule(c.op)
        mistake(schedule, b, c)
        te.build(schedule, [a, c], target="opencl")

    with pytest.raises(planish.Error, match=message):
        build()


def attach(schedule, inner, outer):
    bind(schedule[outer], block_x=outer.op.axis[0])
    schedule[inner].compute_at(schedule[outer], outer.op.axis[0])


def test_a_kernel_runs_only_where_it_was_scheduled_for():
    a = te.placeholder((4, 4), name="a")
    product = contrib.cblas.matmul(a, a)
    with pytest.raises(planish.Error, match="runs on the CPU, so it cannot be compiled for the target opencl"):
        te.build(te.create_schedule(product.op), [a, product], target="opencl")
    kernel = te.build(*add_one(12), target="opencl")
    with pytest.raises(planish.Error, match="runs on opencl, so it cannot be compiled for the target"):
        planish.compile(lambda x: kernel(x * 2), [numbers(12)])
