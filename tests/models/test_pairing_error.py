"""On trained models, pairing is at most three times as far from f64 as plain f32 is. `pytest -s` prints the errors."""

from importlib.resources import files

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import planish as package
from bench.pretrained import MODELS

PAIRED, PLAIN = "x86-64-zen4", "x86-64-v4-vnni"

pytestmark = [
    pytest.mark.models,
    pytest.mark.skipif(not package.is_available(PAIRED), reason="neither this CPU nor qemu has AVX-512"),
]

# Sizes with enough rows to be paired. Kokoro is left out, since its phases put even plain f32 15% away from f64.
SIZES = {
    "minilm": (1, 128),
    "piper": (60,),
    "vit": (1,),
    "detr": (2, 160, 224),
    "whisper_encoder": (1,),
    "whisper_decoder": (1, 16),
    "t5_encoder": (8, 16),  # Further apart, some positions fall into another bucket in f64.
    "gpt2": (2, 19, 0),
}


def widen(graph):
    """Changes every f32 of an ONNX graph to f64."""

    def widen_tensor(tensor):
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f8"), tensor.name))

    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in graph.initializer:
        widen_tensor(tensor)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        widen_tensor(attribute.t)
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
        if attribute.HasField("g"):
            widen(attribute.g)


def outputs_of(source, feeds, target):
    return {name: np.asarray(value) for name, value in package.compile(source, target=target).run(feeds).items()}


def check(name, source, feeds, exact):
    paired, plain = (outputs_of(source, feeds, target) for target in (PAIRED, PLAIN))
    assert any((paired[key] != plain[key]).any() for key in exact)
    with_pairs, without = (
        max(np.abs(found[key] - value).max() / np.abs(value).max() for key, value in exact.items())
        for found in (paired, plain)
    )
    print(f"\n{name}: plain {without:.1e}, paired {with_pairs:.1e}, {with_pairs / without:.2f} times")
    assert without < 3e-4
    assert with_pairs <= 3 * without


@pytest.mark.parametrize("name", SIZES)
def test_an_onnx_model(name, tmp_path):
    feeds = MODELS[name].feeds(*SIZES[name])
    model = onnx.load(MODELS[name].path())
    widen(model.graph)
    wide_feeds = {key: value.astype("f8") if value.dtype == "f4" else value for key, value in feeds.items()}
    onnx.save(model, tmp_path / "wide.onnx")
    exact = outputs_of(tmp_path / "wide.onnx", wide_feeds, PLAIN)
    (tmp_path / "wide.onnx").unlink()  # pytest keeps the folder, and the models add up to gigabytes.
    check(name, MODELS[name].path(), feeds, exact)


@pytest.mark.parametrize("repo", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_a_classifier_on_a_photograph(repo):
    import timm
    from PIL import Image

    network = timm.create_model(f"hf-hub:{repo}", pretrained=True).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with Image.open(files("skimage.data") / "chelsea.png") as image:
        pixels = transform(image.convert("RGB"))[None]
    check(repo, f"hf:{repo}", {"data": pixels.numpy()}, {"logits": network.double()(pixels.double()).numpy()})
