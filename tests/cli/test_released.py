"""A parameter file fits a library of the same layout, so `pack` serves a release's libraries while these stay."""

import json

import numpy as np
import pytest

from support.nets import Net

CASES = {
    "resnet": ("zoo:resnet18", "--target x86-64-v3"),
    "small": ("zoo:resnet18", "--target aarch64 --optimize size"),
    "avx512": ("net", "--target x86-64-v4-vnni"),
    "exact": ("net", "--target x86-64-v2 --exact"),
    "cblas": ("net", "--target x86-64-v3 --libs cblas"),
    "plain": ("net", "--target x86-64-v3 --opt-level 0"),
}

# What the first release wrote.
RECORDED = {
    "resnet": "21eb06f87a77c779",
    "small": "990462e237873d25",
    "avx512": "de869476352a5717",
    "exact": "4ba8f2c4016bc720",
    "cblas": "694973d2d6571ffb",
    "plain": "3d1ac22f02749381",
}


def model(path):
    """Convolutions, attention, and products of f16 and of bytes."""
    net = Net(n=2)
    x = net.conv(net.conv(net.input("n", 3, 12, 12), 3, 32, (3, 3), pads=[1] * 4), 32, 32, (3, 3), group=32)
    x = net.op("MatMul", net.op("Reshape", x, [0, 32, 100]), net.random(100, 48))
    scores = net.op("Softmax", net.op("MatMul", x, net.op("Transpose", x, perm=[0, 2, 1])))
    x = net.op("MatMul", scores, x)
    halves = net.op("MatMul", net.op("Cast", x, to=10), net.random(48, 5).astype("f2"))
    sums = net.op("MatMulInteger", net.op("Cast", x, to=2), np.ones((48, 20), "i1"))
    return net.save(path, halves, net.op("CumSum", sums, 1))


@pytest.mark.parametrize("name", CASES)
def test_weights_are_packed_as_they_were(planish, name, tmp_path):
    source, options = CASES[name]
    source = model(tmp_path / "model.onnx") if source == "net" else source
    planish("compile", source, "-o", "model.so", "--graph", "model.json", *options.split())
    assert json.loads((tmp_path / "model.json").read_text())["layout"] == RECORDED[name]
