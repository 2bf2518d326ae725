"""The listings of docs/architecture.md are what the compiler prints, and its glossary names files that exist."""

import json
import re

import numpy as np
import onnx

from support.manual import PAGES, ROOT

PAGE = PAGES["architecture.md"].read_text()


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def assert_quotes(listing, path):
    """Three dots stand for any text, and white space for any white space."""
    pieces = [r"\s+".join(map(re.escape, piece.split())) for piece in listing.split("...")]
    text, position = path.read_text(), 0
    for piece in pieces:
        found = re.compile(piece).search(text, position)
        assert found, f"{path.name} lacks {piece}:\n{text[position : position + 2000]}"
        position = found.end()


def test_the_walk_through_shows_the_real_ir(planish, tmp_path):
    listings = re.findall(r"^```\n(.*?)^```$", section("One model through each stage"), re.MULTILINE | re.DOTALL)
    source, imported, optimised, kernel, recipe, host_program, assembly = listings
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 20]>' + source)
    for name, shape in {"w": (64, 32), "gain": 32}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f4"), name))
    onnx.save(model, tmp_path / "layer.onnx")
    dump = tmp_path / "dump"
    options = "--target", "x86-64-v3", "--graph", "layer.json"
    planish("compile", "layer.onnx", "-o", "layer.so", *options, env={"PLANISH_DUMP": str(dump)})

    assert (dump / "0-source.graph").read_text() == imported
    assert next(dump.glob("*-fold_channel_scales.graph")).read_text() == optimised
    assert_quotes(kernel, dump / "kernels.loop")
    nodes = json.loads((tmp_path / "layer.json").read_text())["recipe"]["nodes"]
    assert ", ".join(node.get("op") or node["name"] for node in nodes) == recipe.strip()
    assert_quotes(host_program, dump / "kernels.loop")
    assert_quotes(assembly, dump / "kernels.s")


def test_the_glossary_names_files_that_exist():
    paths = re.findall(r"\| `(\S+)` \|$", section("Glossary"), re.MULTILINE)
    assert paths
    assert [path for path in paths if not (ROOT / "src" / path).is_file()] == []
