"""TopK and NonMaxSuppression, at the sizes where their kernels change method, and on the rows that are hardest."""

import numpy as np
import pytest

import planish as package
from support.nets import Net, f32


def hard_rows(length, dtype):
    """Rows that are random, full of ties, sorted either way, constant at either extreme, periodic and special."""
    rng = np.random.default_rng(length)
    if np.dtype(dtype).kind == "f":
        least, greatest, plain = -np.inf, np.nan, rng.standard_normal(length).astype(dtype)
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal]
    else:
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
        plain, special = rng.integers(least, greatest, length, dtype), [least, greatest, least + 1, greatest - 1, 0]
    rows = [plain, rng.integers(0, 5, length), np.sort(plain), np.sort(plain)[::-1], np.arange(length) % 16]
    rows += [
        np.full(length, least, dtype),
        np.full(length, greatest, dtype),
        rng.choice(np.array(special, dtype), length),
    ]
    return np.stack([row.astype(dtype) for row in rows])


def best_positions(rows, k, largest):
    """NumPy's stable sort puts NaN last, so sorting a reversed row and reversing again keeps ties in order."""
    if not largest:
        return np.argsort(rows, 1, kind="stable")[:, :k]
    return (rows.shape[1] - 1 - np.argsort(rows[:, ::-1], 1, kind="stable")[:, ::-1])[:, :k]


@pytest.mark.parametrize(("dtype", "largest"), [("f4", 1), ("f4", 0), ("f8", 1), ("i1", 0), ("u4", 1), ("i8", 0)])
def test_top_k_of_any_length_and_k(tmp_path, dtype, largest):
    net = Net()
    x, k = net.input("rows", "n", values=hard_rows(1, dtype)), net.input(values=np.array([1]))
    outputs = net.op("TopK", x, k, largest=largest, results=2)
    model = package.compile(net.save(tmp_path / "model.onnx", *outputs))
    for length in (0, 1, 15, 33, 64, 193, 1000, 5003):
        rows = hard_rows(length, dtype)
        order = best_positions(rows, length, largest)
        for count in {min(count, length) for count in (0, 1, 2, 9, 100, 1000, length)}:
            values, positions = model(rows, np.array([count]))
            np.testing.assert_array_equal(positions, order[:, :count], strict=True)
            assert values.tobytes() == np.take_along_axis(rows, positions, 1).tobytes()


@pytest.mark.parametrize(("dtype", "k"), [("f4", 1), ("i8", 8), ("f4", 9)])
def test_top_k_along_an_inner_axis(tmp_path, dtype, k):
    net = Net()
    x = net.input(2, "n", "columns", values=np.zeros((2, 9, 1), dtype))
    model = package.compile(net.save(tmp_path / "model.onnx", net.op("TopK", x, [k], axis=1, results=2)[1]))
    for length, columns in [(9, 1), (70, 19)]:
        rows = np.resize(hard_rows(length, dtype), (2 * columns, length))
        positions = model(rows.reshape(2, columns, length).transpose(0, 2, 1).copy())
        np.testing.assert_array_equal(positions.transpose(0, 2, 1).reshape(-1, k), best_positions(rows, k, True))


@pytest.mark.parametrize("centres", [0, 1])
def test_suppression_of_crowded_boxes(agree, centres):
    """Most boxes are hidden, so the picks come from several rounds of sorting."""
    net = Net()

    def scene(count, objects, most, iou, least_score):
        places = net.rng.random((objects, 2))[net.rng.integers(0, objects, (2, count))] * 99 + net.random(2, count, 2)
        sides = 9 + net.random(2, count, 2)
        boxes = np.concatenate([places, sides if centres else places + sides * net.rng.choice([-1, 1], 2)], 2)
        scores = np.round(net.random(2, 3, count), 1)
        return f32(boxes), f32(scores), np.array([most]), f32([iou]), f32([least_score])

    first = scene(2001, 3, 5, 0.2, -9)
    shapes = [(2, "n", 4), (2, 3, "n"), (), (), ()]
    inputs = [net.input(*shape, values=values) for shape, values in zip(shapes, first, strict=True)]
    scenes = [(1, 1, 1, 0.5, -9), (0, 1, 9, 0.5, 0), (50, 9, 0, 0.5, 0), (700, 300, 2**62, 0.5, 0.5), (90, 9, 9, 0, 9)]
    scenes += [(900, 40, 33, 0, -np.inf), (40, 2, 40, 1, 0)]
    others = [dict(zip(inputs, scene(*each), strict=True)) for each in scenes]
    agree(net, net.op("NonMaxSuppression", *inputs, center_point_box=centres), others=others)


def test_suppression_skips_a_score_of_nan_and_a_box_of_nan_hides_none(tmp_path):
    net = Net()
    boxes = net.input(values=f32([[[0, 0, 1, 1], [0, 0, 1, np.nan], [0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]]]))
    scores = net.input(values=f32([[[np.nan, 3, 2, 1, -np.inf]]]))
    model = package.compile(net.save(tmp_path / "model.onnx", net.op("NonMaxSuppression", boxes, scores, [9])))
    assert model(*net.feeds.values())[:, 2].tolist() == [1, 2, 4]
