"""Paired products are as right as plain ones, also for the operands that pairing alone would spoil."""

import json

import numpy as np
import pytest

import planish as package
from support.nets import Net, f32

PAIRED, PLAIN = "x86-64-zen4", "x86-64-v4-vnni"
ROWS, DEPTH, COLUMNS = 40, 256, 144

pytestmark = pytest.mark.skipif(not package.is_available(PAIRED), reason="neither this CPU nor qemu has AVX-512")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "f4")


def layer(path, then=None, **attributes):
    net = Net()
    y = net.op("MatMul", net.input(ROWS, DEPTH), normal(DEPTH, COLUMNS))
    return net.save(path, net.op(then, y, **attributes) if then else y)


@pytest.fixture(scope="module")
def multiply(tmp_path_factory):
    """Gives the paired and the plain product. The weights are loaded after compiling, so no code can depend on them."""
    path = layer(tmp_path_factory.mktemp("pairing") / "layer.onnx")
    models = [package.compile(path, target=target) for target in (PAIRED, PLAIN)]

    def run(x, weights):
        for model in models:
            model.load_params({"w0": f32(weights)})
        return [np.asarray(model.run({"x0": f32(x)})["y0_0"]) for model in models]

    return run


def test_ordinary_operands_are_paired(multiply):
    paired, plain = multiply(np.maximum(normal(ROWS, DEPTH), 0), normal(DEPTH, COLUMNS))
    differs = (paired != plain).mean(axis=0) > 0.3
    np.testing.assert_array_equal(differs, np.arange(COLUMNS) % 48 < 32)


def scales(count, low, high):
    return f32(np.random.default_rng(count).permutation(np.geomspace(low, high, count)))


def with_dead_filters_and_channels():
    weights = normal(DEPTH, COLUMNS)
    weights[:, 5], weights[7], weights[:, 50] = 0, 0, weights[:, 50] * 1e-30
    x = normal(ROWS, DEPTH)
    x[:, 7] = 1e30
    return x, weights


def with_neighbouring_outliers():
    x = normal(ROWS, DEPTH)
    x[:, 4:6] = 300
    return x, normal(DEPTH, COLUMNS)


FEATURES = scales(DEPTH, 1e-3, 1e6)
UNEVEN = {
    "features": (normal(ROWS, DEPTH) * FEATURES, normal(DEPTH, COLUMNS) / FEATURES[:, None]),
    "rows": (normal(ROWS, DEPTH) * scales(ROWS, 1e-30, 1e30)[:, None], normal(DEPTH, COLUMNS)),
    "columns": (normal(ROWS, DEPTH), normal(DEPTH, COLUMNS) * scales(COLUMNS, 1e-25, 1e5)),
    "huge weights": (normal(ROWS, DEPTH) * 1e-30, normal(DEPTH, COLUMNS) * 1e35),
    "positive": (np.abs(normal(ROWS, DEPTH)) + 100, np.abs(normal(DEPTH, COLUMNS))),
    "dead": with_dead_filters_and_channels(),
    "outliers": with_neighbouring_outliers(),
}


@pytest.mark.parametrize("name", UNEVEN)
def test_uneven_operands_lose_no_more_than_plain_ones(multiply, name):
    x, weights = (f32(operand).astype("f8") for operand in UNEVEN[name])
    own_terms = np.maximum(np.abs(x) @ np.abs(weights), 1e-300)
    paired, plain = ((np.abs(y - x @ weights) / own_terms).max() for y in multiply(x, weights))
    assert paired <= 3 * plain


def mel_filter_bank():
    edges = 700 * (10 ** np.linspace(0, np.log10(1 + 8000 / 700), COLUMNS + 2) - 1)
    bins = np.linspace(0, 8000, DEPTH)[:, None]
    rising, falling = (bins - edges[:-2]) / np.diff(edges)[:-1], (edges[2:] - bins) / np.diff(edges)[1:]
    return np.maximum(np.minimum(rising, falling), 0)


def integers(*shape, high):
    return np.random.default_rng(high).integers(-high, high, shape)


ONE_HOT = np.eye(DEPTH)[np.arange(ROWS) * 6]
POWER_SPECTRUM = normal(ROWS, DEPTH) ** 2 * np.geomspace(1e4, 1e-8, DEPTH)
STRUCTURED = {
    "mel filter bank": (POWER_SPECTRUM, mel_filter_bank()),
    "long tails": (POWER_SPECTRUM, np.exp(-np.abs(np.arange(DEPTH)[:, None] - 1.7 * np.arange(COLUMNS)) / 30)),
    "selection": (normal(ROWS, DEPTH), np.eye(DEPTH, COLUMNS)),
    "blocks": (POWER_SPECTRUM, normal(DEPTH, COLUMNS) * np.kron(np.eye(2), np.ones((DEPTH // 2, COLUMNS // 2)))),
    "one-hot rows, integer table": (ONE_HOT, integers(DEPTH, COLUMNS, high=50000)),
    "one-hot rows, table of floats": (ONE_HOT, normal(DEPTH, COLUMNS)),
    "counts, integer table": (integers(ROWS, DEPTH, high=3), integers(DEPTH, COLUMNS, high=20000)),
    "fixed point": (integers(ROWS, DEPTH, high=256) / 256, integers(DEPTH, COLUMNS, high=128) / 64),
    "subnormal rows": (normal(ROWS, DEPTH) * 1e-41, np.eye(DEPTH, COLUMNS)),
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_structured_operands_give_the_bits_of_plain_products(multiply, name):
    x, weights = STRUCTURED[name]
    paired, plain = multiply(x, weights)
    assert paired.tobytes() == plain.tobytes()
    if "table" in name:
        np.testing.assert_array_equal(paired, x @ weights)


@pytest.mark.parametrize("special", [0, np.nan, np.inf, -np.inf])
def test_a_special_row_is_plain_and_spoils_no_other(multiply, special):
    x, weights = normal(ROWS, DEPTH), normal(DEPTH, COLUMNS)
    x[11, slice(None) if special == 0 else 3] = special
    paired, plain = multiply(x, weights)
    np.testing.assert_array_equal(paired[11], plain[11])
    assert special != 0 or paired[11].tobytes() == bytes(4 * COLUMNS)
    np.testing.assert_allclose(paired, plain, 0, 1e-4)


@pytest.mark.parametrize("special", [0, np.nan, np.inf])
def test_a_special_column_gives_what_it_does_plainly(multiply, special):
    weights = normal(DEPTH, COLUMNS)
    weights[slice(None) if special == 0 else 9, 20] = special
    paired, plain = multiply(normal(ROWS, DEPTH), weights)
    assert paired[:, 20].tobytes() == plain[:, 20].tobytes()
    np.testing.assert_allclose(paired, plain, 0, 1e-4)


def test_equal_columns_tie(multiply):
    weights = normal(DEPTH, COLUMNS)
    weights[:, 90] = weights[:, 3]  # Only column 3 lies in a paired vector.
    paired, _ = multiply(normal(ROWS, DEPTH), weights)
    np.testing.assert_array_equal(paired[:, 90], paired[:, 3])


@pytest.mark.parametrize(
    ("then", "options", "is_paired"),
    [
        ("LeakyRelu", [], True),
        ("Floor", [], False),
        ("ArgMax", [], False),
        (None, ["--exact"], False),
        (None, ["--optimize=size"], False),
    ],
)
def test_what_is_paired(planish, tmp_path, then, options, is_paired):
    path = layer(tmp_path / "layer.onnx", then)
    planish("compile", path, "-o", "layer.so", "--graph", "layer.json", "--target", PAIRED, *options)
    steps = json.loads((tmp_path / "layer.json").read_text())["steps"]
    assert any("paired" in step["algorithm"] for step in steps) == is_paired


def test_verify_names_the_bound_of_a_paired_layer(planish, tmp_path):
    path = layer(tmp_path / "layer.onnx")
    (paired,), (plain,) = (planish.json("verify", path, "--target", target)["layers"] for target in (PAIRED, PLAIN))
    assert (paired["bound_by"], plain["bound_by"]) == ("norms of the row and the column", None)
    assert paired["share_of_bound"] > 0
    assert paired["bound"] < 3 * plain["bound"]


def test_a_parameter_file_gives_back_balanced_weights(planish, tmp_path):
    planish("compile", layer(tmp_path / "layer.onnx"), "-o", "layer.so", "--params", "a.params", "--target", PAIRED)
    for _, weights in UNEVEN.values():
        package.pack({"w0": f32(weights)}, tmp_path / "layer.so", tmp_path / "b.params")
        found = package.load(tmp_path / "b.params")
        assert list(found) == ["w0"]
        assert np.asarray(found["w0"]).tobytes() == f32(weights).tobytes()


def test_a_paired_core_shares_no_library(planish, tmp_path):
    path = layer(tmp_path / "layer.onnx")
    message = planish.error("compile", path, "-o", "a.so", "--target", f"x86-64-v3,{PAIRED}", status=2)
    assert f"{PAIRED} cannot share a library" in message
