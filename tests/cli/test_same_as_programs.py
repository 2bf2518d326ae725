"""The command and programs take the same models and options, and each is told of a mistake in its own spelling."""

import json
import platform
import re

import numpy as np
import pytest
from PIL import Image

import planish as package
from support.nets import Net, load_npz

# The flags, the same as keywords, the command's exit status, and the option that the message must name.
MISTAKES = [
    ("--target z80", {"target": "z80"}, 2, "target"),
    ("--min-cosine 0.9", {"min_cosine": 0.9}, 2, "min_cosine"),
    ("--calibrate in.npz", {"calibrate": "in.npz"}, 2, "precision"),
    ("--precision int8 --target opencl", {"precision": "int8", "target": "opencl"}, 2, "precision"),
    ("--libs cublas", {"libs": "cublas"}, 2, "libs"),
    ("--opt-level 4", {"opt_level": 4}, 2, "opt_level"),
    ("--threads -1", {"threads": -1}, 2, "threads"),
    ("--weights in.npz", {"weights": "in.npz"}, 1, "weights"),
    ("--shape image=1", {"shape": {"image": [1]}}, 1, "shape"),
]


@pytest.mark.parametrize(("flags", "keywords", "status", "option"), MISTAKES, ids=[case[0] for case in MISTAKES])
def test_a_mistake_is_named_as_it_was_typed(planish, classifier, flags, keywords, status, option):
    assert "--" + option.replace("_", "-") in planish.error("run", classifier.path, *flags.split(), status=status)
    with pytest.raises(package.Error, match=f"`{option}") as refusal:
        package.compile(planish.folder / classifier.path, **keywords)
    assert "--" not in str(refusal.value)


def test_compile_library_is_the_compile_command(planish, classifier):
    folder = planish.folder
    printed = planish.json("compile", classifier.path, "-o", "a.so", "--name=m", "--precision=bf16")
    report = package.compile_library(folder / classifier.path, folder / "b.so", name="m", precision="bf16")
    assert (folder / "a.so").read_bytes() == (folder / "b.so").read_bytes()
    assert (report.header, report.bytes) == (folder / "b.h", (folder / "b.so").stat().st_size)
    assert report.precision.products == printed["error"]["products"] == 2
    assert report.precision.outputs[0].cosine == printed["error"]["outputs"][0]["cosine"] > 0.999


def test_load_model_takes_a_model_or_a_library(planish, classifier):
    model, library, params = (planish.folder / name for name in (classifier.path, "bare.so", "bare.params"))
    package.compile_library(model, library, params=params)
    for module in (package.load_model(model), package.load_model(library, params=params)):
        np.testing.assert_allclose(module.run(classifier.feeds)["scores"], classifier.expected["scores"], atol=1e-4)
    timing = module.benchmark(classifier.feeds, seconds=0, profile=True)
    assert (timing.runs, len(timing.step_seconds)) == (3, len(json.loads(module.graph_json)["steps"]))

    assert not package.load_module(library).has_weights
    for flags, keywords, status, message in [
        ([], {}, 1, "holds no weights; give its parameter file with {}params"),
        (["--exact"], {"exact": True}, 2, "is compiled already, so {}exact"),
        (["--params", params, "--shape=offset=9"], {"params": params, "shape": {"offset": [9]}}, 1, "{}shape"),
    ]:
        assert message.format("--") in planish.error("bench", library, *flags, status=status)
        with pytest.raises(package.Error, match=re.escape(message.format("`"))):
            package.load_model(library, **keywords)


def test_a_folder_and_its_pictures(planish):
    folder = planish.folder
    net = Net(h=8, w=8)
    net.save(folder / "model.onnx", net.op("Identity", net.input(1, 3, "h", "w", name="x")))
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 6, "width": 10}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    Image.new("RGB", (20, 30), (255, 0, 51)).save(folder / "picture.png")
    expected = np.broadcast_to(np.float32([1, -1, -0.6]).reshape(1, 3, 1, 1), (1, 3, 6, 10))

    planish("run", ".", "--input", "x=picture.png", "-o", "out.npz")
    picture = package.load_picture(package.load_model(folder), "x", folder / "picture.png")
    from_session = package.InferenceSession(folder).run(None, {"x": picture})
    for actual in (picture, *load_npz(folder / "out.npz").values(), *from_session):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_language_model_takes_the_options_of_the_command(planish, chat_folder):
    target = {"x86_64": "x86-64-v2", "aarch64": "aarch64"}[platform.machine()]
    model = package.load_language_model(chat_folder, opt_level=2, context=16, target=target)
    options = "--opt-level=2", "--context=16", f"--target={target}"
    printed = planish.json("generate", chat_folder, *options, "-pHi", "-n3", "--temperature=0")
    assert model.generate("Hi", max_tokens=3, temperature=0).tokens == printed["ids"]
    with pytest.raises(package.Error, match=r"cannot run on this"):
        package.load_language_model(chat_folder, target="arm64-apple-macos")
    with pytest.raises(package.Error, match="`precision` is for networks"):
        package.compile(chat_folder, calibrate="in.npz")
