"""Each of GGUF's weight types against llama.cpp, which also quantises the weights."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import planish as package
from bench import weight_types
from bench.language_engines import LlamaCpp
from bench.language_models import gguf_file
from bench.language_seeded import Sizes, write_seeded

pytestmark = pytest.mark.models


@pytest.mark.parametrize("dtype", weight_types.TYPES)
def test_logits_are_those_of_llama_cpp(planish, dtype):
    floats, file, tokens = planish.folder / "floats.gguf", planish.folder / "model.gguf", np.arange(3, 23)
    write_seeded(floats, Sizes(256, 512, 2, 4, 2, vocabulary=264))
    weight_types.write_in_type(floats, file, dtype, partial(weight_types.drawn, np.random.default_rng(0)))
    expected = LlamaCpp(file, 1, 256, flash_attention=False).read(tokens).copy()
    logits = package.load_language_model(file).logits(tokens.tolist())
    # llama.cpp rounds up to 256 activations with one scale.
    np.testing.assert_allclose(logits, expected, rtol=0, atol=0.05 * np.abs(expected).max())


@pytest.mark.parametrize("dtype", ["mxfp4", "nvfp4"])
def test_a_trained_model_keeps_its_size_and_llama_cpps_perplexity(planish, dtype):
    file, text, window = planish.folder / "model.gguf", Path("/usr/share/common-licenses/GPL-3").read_text()[:5000], 512
    weight_types.write_in_type(gguf_file("smollm2-135m", "f16"), file, dtype)
    planish("compile", file, "-o", "model.so")
    size = (planish.folder / "model.so").stat().st_size / file.stat().st_size
    model, oracle = package.load_language_model(planish.folder / "model.so"), LlamaCpp(file, 2, window, False)
    tokens = np.array(model.tokenize(text))
    surprises = []
    for each in tokens[: len(tokens) // window * window].reshape(-1, window):
        logits = oracle.all_logits(each)[window // 2 : -1]
        chosen = logits[np.arange(len(logits)), each[window // 2 + 1 :]]
        surprises.append(np.log(np.exp(logits - chosen[:, None]).sum(1, np.float64)))
    ours, theirs = model.perplexity(text, window), np.exp(np.mean(surprises))
    print(f"{dtype}: {ours:.3f}, and {theirs:.3f} in llama.cpp; {size:.3f} times the file")
    assert ours == pytest.approx(theirs, rel=0.01)
    assert size < 1.04
