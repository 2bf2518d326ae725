"""Rope scaling that depends on the length of the sequence, and what a compiled library checks of its inputs."""

import numpy as np
import planish_runtime
import pytest
from language.small_tokenizers import byte_level

import planish as package
from language import small_models as small

TOKENS = [int(token) for token in np.random.RandomState(1).randint(3, small.VOCABULARY, 400)]
GREEDY = {"temperature": 0, "max_tokens": 8}
# More than the 256 tokens that a prompt is otherwise given in at a time.
ORIGINAL = 300
LONG_ROPE = {"original_max_position_embeddings": ORIGINAL, "max_position_embeddings": 512}
DYNAMIC = {"max_position_embeddings": ORIGINAL} | small.rope("dynamic", factor=16.0)


def write(folder, name, changes):
    config, weights, _ = small.recorded(name)
    small.write_folder(folder, small.changed(config, changes), weights)
    (folder / "tokenizer.json").write_text(byte_level("gpt-2", small.VOCABULARY).to_str())
    return folder


@pytest.fixture(scope="module")
def long_folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("long"), "phi3-long", LONG_ROPE)


def test_longrope_takes_its_factors_from_the_length_of_the_sequence(long_folder, tmp_path):
    def with_only(factors):
        changes = LONG_ROPE | dict.fromkeys(["rope_parameters/short_factor", "rope_parameters/long_factor"], factors)
        return package.load_language_model(write(tmp_path / str(factors[0]), "phi3-long", changes))

    rope = small.recorded("phi3-long")[0]["rope_parameters"]
    model, short, long = (
        package.load_language_model(long_folder),
        with_only(rope["short_factor"]),
        with_only(rope["long_factor"]),
    )
    # The cache of each call is the start of the next, or the other way round.
    for length in (30, ORIGINAL, ORIGINAL + 1, 400, ORIGINAL + 1, ORIGINAL, 30):
        expected = (long if length > ORIGINAL else short).logits(TOKENS[:length])
        np.testing.assert_allclose(model.logits(TOKENS[:length]), expected, atol=2e-4)

    tokens = TOKENS[: ORIGINAL - 3]
    reply = model.generate(tokens, **GREEDY).tokens
    assert len(reply) == GREEDY["max_tokens"]
    for token in reply:
        assert token == (long if len(tokens) > ORIGINAL else short).logits(tokens).argmax()
        tokens.append(token)


def test_dynamic_scaling_raises_the_base_beyond_the_context(tmp_path):
    model = package.load_language_model(write(tmp_path / "dynamic", "llama", DYNAMIC), context=512)
    model.generate(TOKENS[:399], **GREEDY)
    for length in (400, ORIGINAL):
        base = 500 * (16 * length / ORIGINAL - 15) ** (16 / 14)
        plain = write(tmp_path / str(length), "llama", {"rope_parameters/rope_theta": base})
        expected = package.load_language_model(plain, context=512).logits(TOKENS[:length])
        np.testing.assert_allclose(model.logits(TOKENS[:length]), expected, atol=1e-3)


@pytest.mark.transformers
@pytest.mark.parametrize(("name", "changes"), [("phi3-long", LONG_ROPE), ("llama", DYNAMIC)])
def test_a_reply_that_outgrows_the_original_context_is_that_of_transformers(tmp_path, name, changes):
    import torch
    from transformers import AutoModelForCausalLM

    model = package.load_language_model(write(tmp_path, name, changes), context=512)
    for length in (ORIGINAL - 10, ORIGINAL + 10):
        oracle = AutoModelForCausalLM.from_pretrained(tmp_path)
        expected = oracle.generate(torch.tensor([TOKENS[:length]]), do_sample=False, max_new_tokens=40)[0, length:]
        assert model.generate(TOKENS[:length], temperature=0, max_tokens=40).tokens == expected.tolist()


def test_a_library_checks_each_run(planish, long_folder):
    planish("compile", long_folder, "-o", "model.so")
    module = planish_runtime.load_module(planish.folder / "model.so")

    def run(tokens, wanted):
        module.set_input(tokens=np.int64(tokens), logits_at=np.int64(wanted))
        return np.asarray(module.run()["logits"])

    for token in (-1, small.VOCABULARY, 2**32 + 5):
        with pytest.raises(package.Error, match="token is not in the vocabulary; expected 0 to 319"):
            run([5, token], [0])
    for position in (-1, 2):
        with pytest.raises(package.Error, match="logits_at"):
            run([5, 6], [position])
    # The runs that failed added nothing.
    expected = package.load_language_model(long_folder).logits(TOKENS[:ORIGINAL])
    np.testing.assert_allclose(run(TOKENS[:ORIGINAL], [ORIGINAL - 1])[0], expected, atol=2e-4)
    with pytest.raises(package.Error, match=r"more than 300 tokens.*truncate the state to 0"):
        run([5], [0])
