"""`pack` follows the recipe in a library, and arrives at the bytes that compiling the same model does."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime

OPTIONS = [
    "--target x86-64-v3",
    "--target x86-64-v4-vnni",
    "--target aarch64 --optimize size",
    "--target x86-64-v2 --exact",
    "--target x86-64-v3 --libs cblas",
    "--target x86-64-v3 --opt-level 0",
    "--target x86-64-v4-bf16 --precision bf16",
    "--target x86-64-v3,x86-64-v4 --precision int8 --calibrate samples.npz --min-cosine 0",
    "--target opencl",
]


def model(path, seed):
    """Convolutions, attention, products of f16 and of bytes, a branch, and weights that are computed or in a node."""
    net = Net(seed=seed, n=2)
    x = net.batch_norm(net.conv(net.input("n", 3, 12, 12), 3, 32, (3, 3), pads=[1] * 4), 32)
    x = net.conv(net.conv(x, 32, 32, (3, 3), pads=[1] * 4), 32, 32, (3, 3), group=32)
    ordered = net.op("TopK", net.op("CumSum", net.op("Erf", net.random(100, 50)), 0), [48], results=2)[0]
    ordered = net.op("Resize", net.op("Resize", ordered, None, f32([0.5, 2])), None, f32([2, 0.5]), mode="cubic")
    x = net.op("MatMul", net.op("Reshape", x, [0, 32, 100]), ordered)
    scores = net.op("Softmax", net.op("MatMul", x, net.op("Transpose", x, perm=[0, 2, 1])))
    x = net.op("Add", net.op("MatMul", scores, x), net.op("Constant", value=numpy_helper.from_array(net.random(48))))
    halves = net.op("MatMul", net.op("Cast", x, to=10), net.random(48, 5).astype("f2"))
    sums = net.op("MatMulInteger", net.op("Cast", x, to=2), net.rng.integers(-128, 128, (48, 20), "i1"))
    shared = net.op("Identity", net.random(48))
    sides = [net.body(), net.body()]
    then, otherwise = (side.returning(side.op(op, x, shared)) for side, op in zip(sides, ("Mul", "Sub"), strict=True))
    chosen = net.op("If", net.input(values=np.array(True)), then_branch=then, else_branch=otherwise)
    return net.save(path, halves, net.op("CumSum", sums, 1), chosen)


@pytest.mark.parametrize("options", OPTIONS)
def test_packing_gives_what_compiling_does(planish, options, tmp_path):
    np.savez(tmp_path / "samples.npz", x0=Net().random(1, 3, 12, 12), x1=np.array(True))
    for seed in (1, 2):
        source = model(tmp_path / f"{seed}.onnx", seed)
        planish("compile", source, "-o", f"{seed}.so", "--params", f"{seed}.params", *options.split())
    planish(
        "pack", "2.onnx", "--for", "1.so", "-o", "packed.params", *["--calibrate=samples.npz"] * ("int8" in options)
    )
    assert (tmp_path / "packed.params").read_bytes() == (tmp_path / "2.params").read_bytes()
    assert (tmp_path / "packed.params").read_bytes() != (tmp_path / "1.params").read_bytes()


def scaled_layer(path, scale, activation="Relu", seed=0, **attributes):
    net = Net(seed=seed)
    y = net.op("Mul", net.op("MatMul", net.input(3, 16), net.random(16, 2), name="layer"), f32(scale), name="scale")
    return net.save(path, net.op(activation, y, **attributes)), net.feeds


@pytest.fixture
def description(planish, tmp_path):
    planish("compile", scaled_layer(tmp_path / "model.onnx", [2, 3])[0], "-o", "model.so", "--graph", "model.json")
    return json.loads((tmp_path / "model.json").read_text())


def refusal(planish, source, library):
    message = planish.error("pack", source, "--for", library, "-o", "new.params")
    assert not (planish.folder / "new.params").exists()
    return message


def test_only_the_recipe_counts(planish, description, tmp_path):
    """The passes would fold no scale under `exact`, and choose other panels for another CPU."""
    edited = description | {"exact": True, "target": "x86-64-v2", "opt_level": 0}
    (tmp_path / "edited.json").write_text(json.dumps(edited, indent=2, sort_keys=True))
    source, feeds = scaled_layer(tmp_path / "new.onnx", [-4, 5], seed=1)
    planish("pack", source, "--for", "edited.json", "-o", "new.params")
    module = package.load_module(tmp_path / "model.so", params=tmp_path / "new.params")
    assert_close(module.run(feeds), run_onnxruntime(source, feeds))


def test_weights_that_break_what_a_rewrite_assumed_are_refused(planish, description, tmp_path):
    message = refusal(planish, scaled_layer(tmp_path / "new.onnx", [np.inf, 3])[0], "model.so")
    assert "'scale'" in message
    assert "these hold inf" in message


def test_another_operator_or_attribute_is_refused(planish, tmp_path):
    planish("compile", scaled_layer(tmp_path / "model.onnx", [2, 3], "LeakyRelu", alpha=0.1)[0], "-o", "model.so")
    for name, attributes in {"LeakyRelu": {"alpha": 0.2}, "Sigmoid": {}}.items():
        source = scaled_layer(tmp_path / "new.onnx", [2, 3], name, **attributes)[0]
        assert "do not fit" in refusal(planish, source, "model.so")


@pytest.mark.parametrize(("change", "words"), [({"version": 2}, "newer Planish"), ({"weights": [0]}, "damaged")])
def test_a_changed_recipe_is_refused(planish, description, tmp_path, change, words):
    (tmp_path / "changed.json").write_text(json.dumps(description | {"recipe": description["recipe"] | change}))
    assert words in refusal(planish, "model.onnx", "changed.json")
