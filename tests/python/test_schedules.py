"""Random legal schedules never change a result. Inputs are small whole numbers, so no order of summing rounds."""

import os
import random

import numpy as np
import pytest

from planish import te
from support.arrays import assert_same

SEEDS = range(int(os.environ.get("PLANISH_SEEDS", "16")))


def matmul(size):
    m, n, k = size(), size(), size()
    a, b = te.placeholder((m, k), name="a"), te.placeholder((k, n), name="b")
    doubled = te.compute((n, k), lambda j, r: b[r, j] * 2, name="doubled")
    r = te.reduce_axis((0, k), "r")
    product = te.compute((m, n), lambda i, j: te.sum(a[i, r] * doubled[j, r], axis=r), name="product")
    result = te.compute((m, n), lambda i, j: te.max(product[i, j], 0) + j, name="result")
    return [a, b, result], lambda a, b: np.maximum(a @ b * 2, 0) + np.arange(b.shape[1], dtype="f")


def blur(size):
    h, w = size(), size()
    x = te.placeholder((h, w), name="x")
    padded = te.compute(
        (h + 2, w + 2),
        lambda i, j: te.if_then_else((i >= 1) & (i <= h) & (j >= 1) & (j <= w), x[i - 1, j - 1], -1),
        name="padded",
    )
    across = te.compute((h + 2, w), lambda i, j: padded[i, j] + padded[i, j + 2], name="across")
    r = te.reduce_axis((-1, 2), "r")
    result = te.compute((h, w), lambda i, j: te.min(across[i + 1 + r, j], axis=r), name="result")

    def expected(x):
        padded = np.pad(x, 1, constant_values=-1)
        across = padded[:, :-2] + padded[:, 2:]
        return np.minimum.reduce([across[:-2], across[1:-1], across[2:]])

    return [x, result], expected


def scramble(size):
    n, m = size(), size()
    x, picks = te.placeholder((n, m), "int32", "x"), te.placeholder((m,), "int32", "picks")
    flipped = te.compute((n * m,), lambda i: x[n - 1 - i // m, i % m] + 1, name="flipped")

    def look_up(pick):
        return te.if_then_else((pick >= 0) & (pick < n * m), flipped[pick], 0)

    picked = te.compute((n, m), lambda i, j: flipped[i * m + j // 2] * look_up(picks[j]), name="picked")
    r, s = te.reduce_axis((0, n), "r"), te.reduce_axis((0, 3), "s")
    result = te.compute((m,), lambda j: te.sum(picked[r, m - 1 - j] * s, axis=[r, s]), name="result")

    def expected(x, picks):
        flipped = x[::-1] + 1
        chosen = np.where((picks >= 0) & (picks < x.size), flipped.take(picks, mode="clip"), 0)
        return (flipped[:, np.arange(len(picks)) // 2] * chosen).sum(0, dtype="i4")[::-1] * 3

    return [x, picks, result], expected


def reshape_loops(rng, stage, reductions):
    """`reductions` holds the names of the loops that reduce."""
    for _ in range(rng.randrange(5)):
        loops = stage.loops
        place = rng.randrange(len(loops))
        loop, action = loops[place], rng.choice(["factor", "factor", "nparts", "fuse", "reorder"])
        made = []
        if action == "reorder":
            stage.reorder(*rng.sample(loops, len(loops)))
        elif action != "fuse":
            made = stage.split(loop, **{action: rng.choice([1, 2, 3, 4, 8, 11, 16])})
        elif place > 0 and (loop.name in reductions) == (loops[place - 1].name in reductions):
            made = [stage.fuse(loops[place - 1], loop)]
        if loop.name in reductions:
            reductions.update(new.name for new in made)


def schedule_at_random(rng, result):
    """Each tensor is read only by the next."""
    schedule = te.create_schedule(result.op)
    reader, places, may_be_parallel, copies = None, [], True, 1
    for stage in reversed([stage for stage in schedule.stages if stage.loops]):
        reductions = {axis.name for axis in stage.op.reduce_axis}
        placement = rng.choice(["root", "at", "at", "inline"]) if reader else "root"
        if placement == "inline" and not reductions:
            stage.compute_inline()
            continue
        if placement == "at" and places:
            stage.compute_at(reader, rng.choice(places))
        else:
            may_be_parallel, copies = True, 1
        reshape_loops(rng, stage, reductions)
        reader, places, may_be_vector = stage, [], True
        for loop in reversed(stage.loops):
            mark = rng.choice(["serial", "vector", "unroll", "parallel"])
            if mark == "vector" and may_be_vector and loop.name not in reductions:
                stage.vectorize(loop)
                may_be_vector = False
                continue
            if mark == "unroll" and isinstance(loop.extent, int) and copies * loop.extent <= 24:
                stage.unroll(loop)
                copies *= loop.extent
            elif mark == "parallel" and may_be_parallel and loop.name not in reductions:
                stage.parallel(loop)
                may_be_parallel = False
            places.append(loop)
    return schedule


@pytest.mark.parametrize("pipeline", [matmul, blur, scramble])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_schedule_changes_nothing(pipeline, seed, fenced):
    rng = random.Random(seed)
    awkward = [1, 7, 17, 33]
    arguments, expected = pipeline(lambda: rng.choice([te.var(), rng.choice(awkward)]))
    schedule = schedule_at_random(rng, arguments[-1])
    function = te.build(schedule, arguments)
    for call in range(3):
        free = {}
        inputs = []
        for info in function.inputs:
            shape = [
                size if isinstance(size, int) else free.setdefault(size, rng.choice(awkward)) for size in info.shape
            ]
            inputs.append(np.random.default_rng(call).integers(-9, 10, shape).astype(info.dtype.name))
        wanted = expected(*inputs)
        result = fenced(np.full_like(wanted, 99), at_end=call != 1)
        function(*(fenced(x, at_end=call != 1) for x in inputs), result)
        assert_same(result + 0, wanted + 0)
