"""Rope scaling that depends on the length of the sequence, and what a compiled library checks of its inputs."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import planish as package
from support import small_models as small
from support.small_tokenizers import byte_level

ROOT = Path(__file__).parents[3]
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


def link_with_model(planish, name):
    source, program = Path(__file__).with_name(f"{name}.c"), planish.folder / name
    subprocess.run(["cc", source, "-I", ROOT / "include", planish.folder / "model.so", "-o", program], check=True)
    return program


@pytest.mark.parametrize(
    ("name", "changes", "mixed_prefix"), [("llama", DYNAMIC, "succeeded"), ("phi3-long", LONG_ROPE, "other factors")]
)
def test_batched_sequences_get_the_logits_that_each_gets_alone(planish, tmp_path, name, changes, mixed_prefix):
    planish("compile", write(tmp_path / name, name, changes), "--context=512", "-o", "model.so")
    lines = subprocess.check_output([link_with_model(planish, "run_batches")], text=True, cwd=planish.folder)
    largest, difference, *outcomes = lines.splitlines()
    assert float(difference) < 1e-5 * float(largest)
    for outcome, expected in zip(outcomes, ["names a page", "the context holds 512", mixed_prefix], strict=True):
        assert expected in outcome
    entries = json.loads(planish("inspect", "model.so", "--json").stdout)["entries"]
    assert [entry["name"] for entry in entries] == ["main", "batch"]
    assert [tensor["name"] for tensor in entries[1]["inputs"]][2:] == ["positions", "sequences", "block_table"]


def test_each_run_of_a_benchmark_starts_with_an_empty_cache(tmp_path):
    module = package.compile(write(tmp_path, "llama", DYNAMIC), context=8)
    inputs = {"tokens": np.int64(TOKENS[:8]), "logits_at": np.int64([7])}
    assert module.benchmark(inputs, seconds=0, profile=True).runs == 3


def test_verify_judges_a_decode_step_with_its_cache(planish, long_folder):
    report = json.loads(planish("verify", long_folder, "--json").stdout)
    assert report["passed"]
    assert report["cached_positions"] == 259
    assert sum(layer["operators"] == "write_rows" for layer in report["layers"]) == 5


def test_the_plain_c_interface_checks_each_run(planish, long_folder):
    planish("compile", long_folder, "-o", "model.so")
    program = link_with_model(planish, "run_tokens")
    unknown, stale = "a token is not in the vocabulary; expected 0 to 319", "truncate the state to 0"
    runs = [
        ((0, 2, -1, 0), unknown),
        ((0, 2, small.VOCABULARY, 0), unknown),
        ((0, 2, 2**32 + 5, 0), unknown),
        ((0, 2, 5, -1), "logits_at"),
        ((0, 2, 5, 2), "logits_at"),
        ((0, ORIGINAL, 5, 0), "succeeded"),
        ((ORIGINAL, 1, 5, 0), stale),
        ((0, ORIGINAL + 1, 5, 0), "succeeded"),
        ((ORIGINAL + 1, 1, 5, 0), "succeeded"),
        ((100, ORIGINAL, 5, 0), "succeeded"),
        ((100, 1, 5, 0), stale),
    ]
    arguments = [str(number) for run, _ in runs for number in run]
    lines = subprocess.check_output([program, *arguments], text=True, cwd=planish.folder).splitlines()
    for (run, expected), line in zip(runs, lines, strict=True):
        assert expected in line, run
