"""Trained weights in bf16 and int8, calibrated on some inputs and judged on others."""

# ruff: noqa: RUF001 (the phonemes are in IPA)

from importlib.resources import files

import numpy as np
import pytest

import planish as package
from bench.pretrained import MINILM, MODELS, published
from support import speech
from support.nets import load_npz, run_onnxruntime

pytestmark = pytest.mark.models

LEAST_COSINE = {"bf16": 0.999, "int8": 0.99}
FORMS = [("bf16", True), ("int8", True), ("int8", False)]
CALIBRATION_PHOTOGRAPHS = ["astronaut.png", "motorcycle_left.png", "hubble_deep_field.jpg", "grass.png", "ihc.png"]
PHOTOGRAPHS = ["chelsea.png", "coffee.png", "rocket.jpg", "camera.png"]
CALIBRATION_SENTENCES = [
    "The ferry leaves at nine, unless the fog comes back.",
    "Add two eggs and stir until the batter is smooth.",
    "Interest rates fell for the third month in a row.",
    "Why does my compiler warn about an unused variable?",
]
SENTENCES = ["A cat sleeps on a warm roof.", "How do I reset a forgotten password?", "The treaty was signed in 1648."]
CALIBRATION_SPEECH = [
    "ðə tɹˈeɪn lˈiːvz ðə stˈeɪʃən ˈɜːlɪ ɪnðə mˈɔːnɪŋ.",
    "plˈiːz bɹˈɪŋ mˌiː ɐ ɡlˈas ɒv kˈəʊld wˈɔːtə.",
    "hɜː bɹˈʌðə ɹˈiːdz ɐ njˈuː bˈʊk ˈɛvɹɪ wˈiːk.",
]
SPEECH = {
    "We walked along the river until the sun went down.": "wiː wˈɔːkt ɐlˈɒŋ ðə ɹˈɪvəɹ ʌntˈɪl ðə sˈʌn wɛnt dˈaʊn.",
    "The children played in the garden all afternoon.": "ðə tʃˈɪldɹən plˈeɪd ɪnðə ɡˈɑːdən ˈɔːl ˌaftənˈuːn.",
}


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize(("precision", "calibrates"), FORMS)
def test_resnet18(planish, tmp_path, precision, calibrates):
    (tmp_path / "photographs").mkdir()
    for name in CALIBRATION_PHOTOGRAPHS:
        (tmp_path / "photographs" / name).symlink_to(files("skimage.data") / name)
    source = "hf:timm/resnet18.a1_in1k"
    planish("compile", source, "-o", "wide.so")
    planish("compile", source, "-o", "narrow.so", "--precision", precision, *["--calibrate=photographs"] * calibrates)

    def logits(library, name):
        planish("run", library, "--input", f"data={files('skimage.data') / name}", "-o", "logits.npz")
        return next(iter(load_npz(tmp_path / "logits.npz").values()))

    worst = min(cosine(logits("narrow.so", name), logits("wide.so", name)) for name in PHOTOGRAPHS)
    print(f"cosine {worst:.6f}")
    assert worst >= LEAST_COSINE[precision]


@pytest.mark.parametrize(("precision", "calibrates"), FORMS)
def test_minilm(precision, calibrates):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(published(MINILM, "tokenizer.json")))
    tokenizer.no_padding()

    def feeds(sentence):
        ids = np.array([tokenizer.encode(sentence).ids])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    path = MODELS["minilm"].path()
    model = package.compile(
        path, precision=precision, calibrate=map(feeds, CALIBRATION_SENTENCES) if calibrates else None
    )
    name = "last_hidden_state"
    worst = min(cosine(model.run(each)[name], run_onnxruntime(path, each)[name]) for each in map(feeds, SENTENCES))
    print(f"cosine {worst:.6f}")
    assert worst >= LEAST_COSINE[precision]


@pytest.mark.parametrize("calibrates", [True, False])
def test_whisper_with_an_int8_encoder_gives_the_transcript_of_f32(tmp_path, calibrates):
    path = MODELS["whisper_encoder"].path()
    samples = [{"input_features": speech.spectrogram(each)} for each in CALIBRATION_SPEECH] if calibrates else None
    report = package.compile_library(path, tmp_path / "encoder.so", precision="int8", calibrate=samples).precision
    print(f"{report.low_precision_products} of {report.products} products in int8; wider: {report.wide_layers}")
    assert report.low_precision_products > report.products / 2
    encoder = package.load_module(tmp_path / "encoder.so")
    for text, phonemes in SPEECH.items():
        feeds = {"input_features": speech.spectrogram(phonemes)}
        narrow, wide = encoder.run(feeds)["hidden_states"], run_onnxruntime(path, feeds)["hidden_states"]
        print(f"cosine {cosine(narrow, wide):.6f}")
        assert speech.transcript(narrow) == speech.transcript(wide) == text
