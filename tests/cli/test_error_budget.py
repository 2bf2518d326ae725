"""int8's error budget, its scales at run time and its tables, against ONNX Runtime in f32."""

import platform

import numpy as np
import pytest

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime, run_planish

# Each output is the small difference of two large channels, which 8 bits cannot hold.
DIFFERENCES = np.eye(64, dtype="f") - np.roll(np.eye(64, dtype="f"), 1, 0)


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 33, 64), "f")


def two_layers(net, count=33, loudness=1000):
    """The second layer reads channels that all carry one loud signal, with alternating signs."""
    signs = np.resize(np.float32([1, -1]), 64)
    x = net.op("MatMul", net.input(count, 64, name="x"), net.random(64, 64, scale=0.1), name="first")
    signal = net.op("Mul", net.op("ReduceMax", x, [1]), signs * loudness)
    return net.op("MatMul", net.op("Add", x, signal), DIFFERENCES * signs[:, None], name="fragile")


def three_layers(path, seed=0, loudness=1000):
    net = Net(seed=seed)
    x = two_layers(net, loudness=loudness)
    return net.save(path, net.op("MatMul", x, net.random(64, 20), name="last", outputs=["y"]))


def weights_of(path):
    return {name: np.array(weight) for name, weight in package.load(path).items()}


def is_within_budget(actual, path, feeds, least=0.99):
    return least <= cosine(actual["y"], run_onnxruntime(path, feeds)["y"]) < 1 - 1e-7


@pytest.mark.parametrize("calibration", [["--calibrate=samples.npz"], []], ids=["calibrated", "dynamic"])
def test_only_the_fragile_layer_stays_wide_and_other_weights_follow(planish, tmp_path, calibration):
    np.savez(tmp_path / "samples.npz", x=rows(5))
    path, feeds = three_layers(tmp_path / "m.onnx"), {"x": rows(1, seed=1)[0]}
    report = planish.json("compile", path, "-o", "m.so", "--precision=int8", *calibration)["error"]
    assert report["wide_layers"] == [{"name": "fragile", "precision": "f32"}]
    assert (report["narrow_products"], report["min_cosine"]) == (2, 0.99)
    assert (report["samples"], report["held_out_samples"]) == ((5, 1) if calibration else (0, 0))
    assert is_within_budget(run_planish(planish, "m.so", feeds), path, feeds)

    retrained = three_layers(tmp_path / "retrained.onnx", seed=1)
    planish("pack", retrained, "--for=m.so", "-o", "new.params", *calibration)
    assert is_within_budget(run_planish(planish, "m.so", feeds, "--params=new.params"), retrained, feeds)


def test_the_budget_is_the_users_and_holds_for_later_weights(tmp_path):
    path, feeds = three_layers(tmp_path / "m.onnx", loudness=0.01), {"x": rows(1)[0]}
    strict = package.compile(path, precision="int8", min_cosine=1)
    assert [layer.name for layer in strict.wide_layers()] == ["first", "fragile", "last"]
    assert cosine(strict(feeds["x"]), run_onnxruntime(path, feeds)["y"]) > 1 - 1e-6

    model = package.compile(path, precision="int8")
    assert model.wide_layers() == []
    model.export(tmp_path / "m.so")
    loud = three_layers(tmp_path / "loud.onnx")
    with pytest.raises(package.Error, match="do not suit the layers that are in int8"):
        model.load_params(weights_of(loud))
    assert is_within_budget(model.run(feeds), path, feeds)
    with pytest.raises(package.Error, match="on generated inputs, output 'y' has a cosine of 0"):
        package.pack(loud, tmp_path / "m.so", tmp_path / "loud.params")
    assert not (tmp_path / "loud.params").exists()

    retrained = three_layers(tmp_path / "retrained.onnx", seed=1, loudness=0.01)
    for each in (model, package.load_module(tmp_path / "m.so")):
        each.load_params(weights_of(retrained))
        assert is_within_budget(each.run(feeds), retrained, feeds)


def test_a_wide_layer_is_in_bf16_if_that_is_fast_and_close_enough(planish, tmp_path):
    def wide(path):
        options = ["--precision=int8", "--target=aarch64-bf16"]
        return planish.json("compile", path, "-o", "m.so", *options)["error"]["wide_layers"]

    # One loud channel that the weights ignore costs the others their bits in int8, but not in bf16.
    net = Net()
    gains = np.float32([1000] + [1] * 63)
    x = net.op("Mul", net.input(33, 64), gains)
    path = net.save(tmp_path / "outlier.onnx", net.op("MatMul", x, net.random(64, 20) / gains[:, None], name="layer"))
    assert wide(path) == [{"name": "layer", "precision": "bf16"}]
    assert wide(three_layers(tmp_path / "m.onnx")) == [{"name": "fragile", "precision": "f32"}]


def test_samples_that_were_not_calibrated_on_are_checked(planish, tmp_path):
    net = Net()
    path = net.save(
        tmp_path / "m.onnx", net.op("MatMul", net.input(33, 64, name="x"), net.random(64, 20), outputs=["y"])
    )
    quiet, loud = rows(2) * np.float32([1, 50])[:, None, None]
    np.savez(tmp_path / "one.npz", x=quiet)
    np.savez(tmp_path / "two.npz", x=[quiet, loud])

    def compiled(*options):
        return planish("compile", path, "-o", "m.so", "--precision=int8", *options).stdout

    assert "on generated inputs" in compiled()
    assert "the one sample that was calibrated on" in compiled("--calibrate=one.npz")
    # The first sample's range would clip the second.
    text = compiled("--calibrate=two.npz")
    assert "2 samples, 1 of them not calibrated on" in text
    assert "scaled at run time" in text
    assert is_within_budget(run_planish(planish, "m.so", {"x": loud}), path, {"x": loud}, 0.999)


def test_each_row_and_each_image_gets_its_own_scale(planish, tmp_path):
    net = Net(n=3, side=9)
    image = net.input("n", 32, "side", 7, name="image")
    signed = net.conv(image, 32, 12, (3, 3), pads=[1] * 4, strides=[2, 2], group=2, bias=False)
    unpadded = net.conv(net.op("Relu", signed), 12, 8, (1, 1), bias=False)
    maps = net.conv(unpadded, 8, 5, (2, 1), bias=False, outputs=["maps"])
    path = net.save(
        tmp_path / "m.onnx",
        maps,
        net.op("MatMul", net.op("Transpose", net.input(36, "n", name="x")), net.random(36, 17), outputs=["y"]),
    )
    report = planish.json("compile", path, "-o", "m.so", "--precision=int8")["error"]
    assert (report["narrow_products"], report["calibrated"]) == (4, False)
    planish("verify", path, "--precision=int8", "--shape=image=2x32x9x7")

    model = package.load_module(tmp_path / "m.so")
    scales = np.float32([1e-35, 1, 1e35, 0, np.nan])
    feeds = {"image": net.random(5, 32, 9, 7) * scales[:, None, None, None], "x": net.random(36, 5) * scales}
    actual = model.run(feeds)
    for name, expected in run_onnxruntime(path, feeds).items():
        assert all(cosine(actual[name][i].astype("f8"), expected[i].astype("f8")) > 0.999 for i in range(3))
        np.testing.assert_allclose(np.abs(actual[name][:3]).max(), np.abs(expected[:3]).max(), rtol=0.03)
        assert not actual[name][3].any()
        assert np.isnan(actual[name][4]).all()
    assert model.run({"image": feeds["image"][:0], "x": feeds["x"][:, :0]})["y"].shape == (0, 17)


def test_embedding_tables_are_narrowed_unless_that_spoils_an_output(tmp_path):
    net = Net(n=7)
    ids = net.input("n", name="ids", values=np.array([0, 1, 299, -1, 150, 7, 7]))
    words = net.op("Gather", net.random(300, 33) * np.logspace(-3, 3, 300, dtype="f")[:, None], ids, outputs=["y"])
    # Only a check that reaches past the first rows can see that these do not suit 8 bits.
    offsets = np.zeros((300, 33), "f")
    offsets[2:, 0] = 1e4
    fragile = net.op("Slice", net.op("Gather", net.random(300, 33) + offsets, ids, name="fragile"), [1], [33], [1])
    path = net.save(tmp_path / "m.onnx", words, fragile)
    report = package.compile_library(path, tmp_path / "m.so", precision="int8", params=tmp_path / "m.params").precision
    assert (report.narrow_tables, [layer.name for layer in report.wide_layers]) == (1, ["fragile"])
    assert (tmp_path / "m.params").stat().st_size < 1.4 * offsets.nbytes
    actual = package.load_module(tmp_path / "m.so", params=tmp_path / "m.params").run(net.feeds)["y"]
    expected = run_onnxruntime(path, net.feeds)["y"]
    assert (np.abs(actual - expected) <= np.abs(expected).max(1, keepdims=True) / 253).all()


def test_generated_inputs_that_tell_nothing_are_refused(planish, tmp_path):
    net = Net()
    path = net.save(tmp_path / "m.onnx", net.op("MatMul", net.op("Log", net.input(3, 64)), net.random(64, 20)))
    message = planish.error("compile", path, "-o", "m.so", "--precision=int8")
    assert "has NaN" in message
    assert "--calibrate DATA" in message

    net = Net()
    scores = net.op("MatMul", net.input(3, 64), net.random(64, 20))
    path = net.save(tmp_path / "m.onnx", net.op("ThresholdedRelu", scores, alpha=100.0))
    assert "every output is zero" in planish.error("compile", path, "-o", "m.so", "--precision=int8")


@pytest.mark.parametrize("head", ["score", "class", "classes"])
def test_the_budget_sees_errors_in_single_numbers_and_in_indices(tmp_path, head):
    net = Net()
    x = two_layers(net, count=5 if head == "classes" else 1)
    # Indices from 1000 up are nearly parallel, whichever they are.
    y = net.op("ReduceL1", x) if head == "score" else net.op("Add", net.op("ArgMax", x, axis=1), np.int64(1000))
    path = net.save(tmp_path / "m.onnx", y)
    model = package.compile(path, precision="int8")
    assert "fragile" in [layer.name for layer in model.wide_layers()]
    np.testing.assert_allclose(
        model.run(net.feeds)[y], run_onnxruntime(path, net.feeds)[y], rtol=0.01 * (head == "score")
    )


def test_a_budget_of_zero_narrows_a_layer_whose_cosine_is_negative(planish, tmp_path):
    net = Net()
    path = net.save(tmp_path / "m.onnx", two_layers(net, count=2))
    # At this level the products have no tiles, and must be counted all the same.
    report = planish.json("compile", path, "-o", "m.so", "--precision=int8", "--min-cosine=0", "--opt-level=0")["error"]
    assert report["outputs"][0]["cosine"] < 0
    assert (report["narrow_products"], report["wide_layers"]) == (2, [])


def test_a_table_with_an_infinity_is_never_narrowed(tmp_path):
    def masked_scores(name, mask):
        net = Net()
        table = net.random(3000, 32)
        table[17, 5:] = mask
        found = net.op("Gather", table, net.input(name="ids", values=np.array([17, 1])), name="lookup")
        return net.save(tmp_path / name, net.op("Softmax", found)), net.feeds

    path, feeds = masked_scores("infinite.onnx", -np.inf)
    model = package.compile(path, precision="int8")
    assert [layer.name for layer in model.wide_layers()] == ["lookup"]
    assert_close(model.run(feeds), run_onnxruntime(path, feeds))

    package.compile_library(masked_scores("finite.onnx", -1)[0], tmp_path / "m.so", precision="int8")
    with pytest.raises(package.Error, match="these hold -inf"):
        package.load_module(tmp_path / "m.so").load_params(weights_of(path))


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_a_long_product_does_not_overflow(tmp_path, is_calibrated):
    net, depth = Net(), 70_000
    x = net.op("Relu", net.input(name="x", values=np.ones((1, depth), "f")))
    path = net.save(tmp_path / "m.onnx", net.op("MatMul", x, np.ones((depth, 2), "f"), outputs=["y"]))
    # No sample has all its inputs at their largest, so the check of the budget would see no overflow.
    samples = [{"x": f32(np.arange(depth)[None] % 2 == parity)} for parity in (0, 1, 0)]
    model = package.compile(path, precision="int8", calibrate=samples if is_calibrated else None)
    assert model.wide_layers() == []
    np.testing.assert_allclose(model.run(net.feeds)["y"], depth, rtol=0.01)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 multiplies words")
def test_words_keep_to_the_budget_and_take_other_weights(planish, tmp_path):
    def convolution(name, seed):
        net = Net(seed=seed)
        weights = net.random(128, 128, 3, 3, scale=0.03)
        return net.save(tmp_path / name, net.op("Conv", net.input(1, 128, 28, 28, name="x"), weights, outputs=["y"]))

    path, feeds = convolution("m.onnx", 0), {"x": np.random.default_rng(1).standard_normal((1, 128, 28, 28), "f")}
    options = ["--precision=int8", "--target=x86-64-v3"]
    assert "16-bit integers in 1" in planish("compile", path, "-o", "m.so", *options).stdout
    retrained = convolution("retrained.onnx", 1)
    planish("pack", retrained, "--for=m.so", "-o", "new.params")
    assert_close(run_planish(planish, "m.so", feeds, "--params=new.params"), run_onnxruntime(retrained, feeds), 2**-8)

    assert "16-bit" not in planish("compile", path, "-o", "m.so", *options, "--min-cosine=0.9999999999").stdout
    assert_close(run_planish(planish, "m.so", feeds), run_onnxruntime(path, feeds), 1e-4)
