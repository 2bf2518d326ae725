"""Trained weights in bf16 and int8, calibrated on some inputs and judged on others."""

from importlib.resources import files

import numpy as np
import pytest

import planish as package
from bench.pretrained import MINILM, MODELS, published
from support.nets import load_npz, run_onnxruntime

pytestmark = pytest.mark.models

LEAST_COSINE = {"bf16": 0.999, "int8": 0.98}
CALIBRATION_PHOTOGRAPHS = ["astronaut.png", "motorcycle_left.png", "hubble_deep_field.jpg", "grass.png", "ihc.png"]
PHOTOGRAPHS = ["chelsea.png", "coffee.png", "rocket.jpg", "camera.png"]
CALIBRATION_SENTENCES = [
    "The ferry leaves at nine, unless the fog comes back.",
    "Add two eggs and stir until the batter is smooth.",
    "Interest rates fell for the third month in a row.",
    "Why does my compiler warn about an unused variable?",
]
SENTENCES = ["A cat sleeps on a warm roof.", "How do I reset a forgotten password?", "The treaty was signed in 1648."]


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("precision", LEAST_COSINE)
def test_resnet18(planish, tmp_path, precision):
    (tmp_path / "photographs").mkdir()
    for name in CALIBRATION_PHOTOGRAPHS:
        (tmp_path / "photographs" / name).symlink_to(files("skimage.data") / name)
    source = "hf:timm/resnet18.a1_in1k"
    planish("compile", source, "-o", "wide.so")
    planish("compile", source, "-o", "narrow.so", "--precision", precision, "--calibrate", "photographs")

    def logits(library, name):
        planish("run", library, "--input", f"data={files('skimage.data') / name}", "-o", "logits.npz")
        return next(iter(load_npz(tmp_path / "logits.npz").values()))

    worst = min(cosine(logits("narrow.so", name), logits("wide.so", name)) for name in PHOTOGRAPHS)
    print(f"cosine {worst:.6f}")
    assert worst >= LEAST_COSINE[precision]


@pytest.mark.parametrize("precision", LEAST_COSINE)
def test_minilm(precision):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(published(MINILM, "tokenizer.json")))
    tokenizer.no_padding()

    def feeds(sentence):
        ids = np.array([tokenizer.encode(sentence).ids])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    path = MODELS["minilm"].path()
    model = package.compile(path, precision=precision, calibrate=map(feeds, CALIBRATION_SENTENCES))
    name = "last_hidden_state"
    worst = min(cosine(model.run(each)[name], run_onnxruntime(path, each)[name]) for each in map(feeds, SENTENCES))
    print(f"cosine {worst:.6f}")
    assert worst >= LEAST_COSINE[precision]
