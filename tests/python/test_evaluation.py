"""Laziness, fusion, memory and threads."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import planish as pl
from support.arrays import ALL_TYPES, assert_same, lazy, peak_of, sample

MEGABYTE = 1 << 20


def test_a_chain_allocates_only_its_result():
    x = lazy(np.ones(MEGABYTE, "uint8"))
    before = pl.get_active_memory()
    y = (x * 2 + 1) * x - 3
    assert pl.get_active_memory() == before
    assert peak_of(lambda: y) == MEGABYTE
    assert peak_of(lambda: (x + 1).max()) < MEGABYTE / 16
    assert peak_of(lambda: x.reshape(1024, -1)[5:9]) == 0


def test_a_load_is_lazy_and_donates_its_buffer(tmp_path):
    path = tmp_path / "x.npy"
    pl.save(path, pl.arange(1024.0))
    scale = pl.array(2.0)
    before = pl.get_active_memory()
    held = pl.load(path)
    assert pl.get_active_memory() == before
    assert peak_of(lambda: pl.load(path)) == peak_of(lambda: pl.load(path) * scale) == 4096
    assert peak_of(lambda: held * scale) == 8192
    assert pl.metal.get_peak_memory() == pl.get_peak_memory()
    assert held[-1].item() == 1023


def test_what_someone_can_still_see_is_not_donated():
    def fresh():
        return pl.array([1.0, 2.0])

    source = fresh()
    exported, reshaped, partial = np.asarray(source), source.reshape(2, 1), fresh() + 1
    results = [source * 3, partial * 3]
    del source
    pl.eval(results, reshaped.flatten() * 5)
    assert (exported.tolist(), reshaped.tolist(), partial.tolist()) == ([1, 2], [[1], [2]], [2, 3])


@given(st.randoms(use_true_random=False))
def test_any_order_of_evaluating_and_dropping(random):
    pairs = [(lazy(x), x) for x in (sample(shape, "int32") for shape in [(3, 17), (17,), (3, 1), (3, 17)])]
    operations = [
        lambda a, b: a + b,
        lambda a, b: a * b,
        lambda a, b: a - b.max(-1, keepdims=True),
        lambda a, b: a[::-1] ^ b,
    ]
    for _ in range(30):
        operation = random.choice(operations)
        pairs.append(tuple(map(operation, random.choice(pairs), random.choice(pairs))))
        if random.random() < 0.7:
            del pairs[random.randrange(len(pairs))]
        if random.random() < 0.1:
            pl.eval(random.choice(pairs))
    while pairs:
        assert_same(*pairs.pop(random.randrange(len(pairs))))


def test_long_chains():
    total = dropped = pl.zeros(3)
    for _ in range(100_000):
        total, dropped = total + 1, dropped - 1
    del dropped
    assert total.tolist() == [100_000] * 3
    rest = pl.arange(100_003)
    for _ in range(100_000):
        rest = rest[1:]
    assert rest.tolist() == [100_000, 100_001, 100_002]


def test_kernels_serve_every_size_and_later_processes(tmp_path):
    def evaluate(shape):
        program = f"import planish as pl; pl.eval(pl.exp(pl.ones({shape}) * 2))"
        subprocess.run(
            [sys.executable, "-c", program], env=os.environ | {"PLANISH_CACHE_DIR": str(tmp_path)}, check=True
        )
        return {(entry.name, entry.stat().st_ino) for entry in (tmp_path / "libraries").iterdir()}

    entries = evaluate((5,))
    assert len(entries) == 1
    assert evaluate((300, 7, 1)) == entries


def test_large_blocks_are_reused_up_to_a_limit():
    x = lazy(np.ones(MEGABYTE, "uint8"))
    pl.clear_cache()
    pl.eval(x + 1)
    assert pl.get_cache_memory() == MEGABYTE
    y = np.asarray(x + 2)
    assert pl.get_cache_memory() == 0
    limit = pl.set_cache_limit(MEGABYTE - 1)
    del y
    assert (pl.get_cache_memory(), pl.set_cache_limit(limit)) == (0, MEGABYTE - 1)


def test_threads():
    shared = pl.arange(100_000) * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: (shared + i).max().item(), range(40))) == [199_998 + i for i in range(40)]


def test_conversions():
    for dtype in ALL_TYPES:
        x = sample((2, 3), dtype)
        for y in (pickle.loads(pickle.dumps(lazy(x))), copy.deepcopy(lazy(x)), pl.from_dlpack(lazy(x)), lazy(x.T).T):
            assert_same(y, x)
    assert_same(lazy(np.arange(3, dtype=">i4")), np.arange(3, dtype="i4"))
    assert pl.array([np.array(0.1)], pl.float64).item() == 0.1
    x = pl.array([[1.5, 2], [3, 4]])
    assert np.shares_memory(np.from_dlpack(x), np.asarray(x))
    assert repr(x) == "array([[1.5, 2],\n       [3, 4]], dtype=float32)"
    assert repr(pl.arange(9)) == "array([0, 1, 2, ..., 6, 7, 8], dtype=int32)"
    assert [row.tolist() for row in x] == [[1.5, 2], [3, 4]]
    assert (float(x[0, 0]), int(x[1, 1]), f"{x[0, 0]:.2f}", "abc"[pl.array(1)]) == (1.5, 4, "1.50", "b")
