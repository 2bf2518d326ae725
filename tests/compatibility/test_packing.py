"""A parameter file fits a library of the same layout, so `pack` must arrive at the layouts that releases wrote."""

import json
from itertools import accumulate
from operator import or_

import numpy as np
import pytest

import planish as package
from support.nets import Net

CASES = {
    "resnet": ("zoo:resnet18", "--target x86-64-v3"),
    "wide": ("zoo:resnet18", "--target x86-64-v4"),
    "small": ("zoo:resnet18", "--target aarch64 --optimize size"),
    "avx512": ("net", "--target x86-64-v4-vnni"),
    "exact": ("net", "--target x86-64-v2 --exact"),
    "cblas": ("net", "--target x86-64-v3 --libs cblas"),
    "plain": ("net", "--target x86-64-v3 --opt-level 0"),
}

# What the first release wrote. It had no "packing" key.
FIRST = {
    "resnet": "21eb06f87a77c779",
    "wide": "c54e2034c879774d",
    "small": "990462e237873d25",
    "avx512": "de869476352a5717",
    "exact": "4ba8f2c4016bc720",
    "cblas": "694973d2d6571ffb",
    "plain": "3d1ac22f02749381",
}
# Those that differ under packing 2.
SECOND = {"wide": "a4f19bc41a83f6bb", "small": "2cf17ea207285ba8"}
# And under packings 3 and 4.
THIRD = {"resnet": "a21ac9845fc2cb71", "wide": "f72b38c1de28ace7", "small": "87150e77f1b4291a"}
# And under packing 5.
FIFTH = {"resnet": "607cc485f5cdd8f1", "wide": "0b4d97d5a759ed33"}
# Options that came with packing 3.
LATER_CASES = {
    "bf16": ("--target x86-64-v4-bf16 --precision bf16", "6232bd61b195fd66"),
    "int8": ("--target x86-64-v4-vnni --precision int8 --calibrate samples.npz", "d24ad5bb36665069"),
    "several": ("--target x86-64-v3,x86-64-v4 --precision int8 --calibrate samples.npz", "c5dfe8372d1409a8"),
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
    description = json.loads((tmp_path / "model.json").read_text())
    layouts = [each[name] for each in accumulate([FIRST, SECOND, THIRD, {}, FIFTH], or_)]
    assert (description.pop("packing"), description["layout"]) == (len(layouts), layouts[-1])

    del description["precision"], description["tuning"]
    for keys, layout in zip([{}, {"packing": 2}, {"packing": 3}, {"packing": 4}], layouts[:-1], strict=True):
        (tmp_path / "old.json").write_text(json.dumps(description | keys | {"layout": layout}))
        planish("pack", source, "--for", "old.json", "-o", "old.params")
        with (tmp_path / "old.params").open("rb") as file:
            assert int(layout, 16).to_bytes(8, "little") in file.read(64)


@pytest.mark.parametrize("name", LATER_CASES)
def test_later_options_are_packed_as_they_were(planish, name, tmp_path):
    options, layout = LATER_CASES[name]
    np.savez(tmp_path / "samples.npz", x0=np.ones((1, 3, 12, 12), "f4"))
    planish("compile", model(tmp_path / "model.onnx"), "-o", "model.so", "--graph", "model.json", *options.split())
    assert json.loads((tmp_path / "model.json").read_text())["layout"] == layout


def test_long_formulas_for_sizes_are_kept_for_a_library_that_kept_them(planish, tmp_path):
    net = Net(n=64)
    x = net.input("n", 32)
    for _ in range(8):
        x = net.op("Slice", x, [1], [-1], [0])
    source = net.save(tmp_path / "model.onnx", net.op("MatMul", x, net.random(32, 100)))
    planish("compile", source, "-o", "model.so", "--graph", "model.json", "--target", "x86-64-v4")
    description = json.loads((tmp_path / "model.json").read_text())
    for packing, layout in {3: "aa807cf6d4c0e206", 4: "87448bd15ef28291"}.items():
        (tmp_path / "old.json").write_text(json.dumps(description | {"packing": packing, "layout": layout}))
        planish("pack", source, "--for", "old.json", "-o", "old.params")
        package.pack(source, tmp_path / "old.json", tmp_path / "again.params")
        assert (tmp_path / "old.params").read_bytes() == (tmp_path / "again.params").read_bytes()
        assert int(layout, 16).to_bytes(8, "little") in (tmp_path / "old.params").read_bytes()[:64]


def test_a_later_packing_is_refused(planish, tmp_path):
    source = model(tmp_path / "model.onnx")
    planish("compile", source, "-o", "model.so", "--graph", "model.json")
    description = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "later.json").write_text(json.dumps(description | {"packing": description["packing"] + 1}))
    assert "newer Planish" in planish.error("pack", source, "--for", "later.json", "-o", "later.params")
    assert not (tmp_path / "later.params").exists()
