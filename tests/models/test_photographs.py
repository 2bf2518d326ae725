"""Trained weights from Hugging Face on scikit-image's photographs, against timm."""

from importlib.resources import files

import pytest
from PIL import Image

pytestmark = pytest.mark.models


@pytest.mark.parametrize("photograph", ["chelsea.png", "coffee.png", "rocket.jpg", "camera.png"])
@pytest.mark.parametrize("repo", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_same_classes_as_timm(planish, repo, photograph):
    import timm

    path = files("skimage.data") / photograph
    top = planish.json("run", f"hf:{repo}", "--input", f"data={path}")["outputs"][0]["top"]

    network = timm.create_model(f"hf-hub:{repo}", pretrained=True).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with Image.open(path) as image:
        probabilities = network(transform(image.convert("RGB"))[None])[0].softmax(0)
    assert top[0]["class"] == probabilities.argmax().item()
    assert top[0]["label"] == timm.data.ImageNetInfo().index_to_description(top[0]["class"])
    for entry in top:
        assert entry["probability"] == pytest.approx(probabilities[entry["class"]].item(), abs=0.01)
