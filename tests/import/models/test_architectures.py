"""Every architecture against transformers: from its folder, from a converted GGUF and from a legacy file."""

import re
import struct

import numpy as np
import pytest

from support import small_models as small
from support.small_models import logits_of

TOLERANCE = 2e-4


def assert_recorded(logits, expected, tolerance=TOLERANCE):
    np.testing.assert_allclose(logits[:, :: small.RECORDED_EVERY], expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", small.VARIANTS)
def test_folders_and_their_conversions(planish, tmp_path, name):
    config, weights, expected = small.recorded(name)
    assert_recorded(logits_of(small.write_folder(tmp_path / "model", config, weights)), expected)
    planish("convert", "model", "model.gguf")
    assert_recorded(logits_of(tmp_path / "model.gguf", opt_level=0), expected)


@pytest.mark.models
@pytest.mark.parametrize("name", small.VARIANTS)
def test_all_logits_match_transformers(tmp_path, name):
    _, _, expected = small.ask_transformers(name, tmp_path)
    np.testing.assert_allclose(logits_of(tmp_path), expected, rtol=0, atol=TOLERANCE)
    assert_recorded(expected, small.recorded(name)[2])


def interleaved(matrix):
    """Meta's order of a head's rows, from transformers'."""
    return matrix.reshape(4, 2, -1, small.WIDTH).swapaxes(1, 2).reshape(matrix.shape)


def renamed(weights, *rules):
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, name): array for name, array in weights.items()}
    return weights


def legacy_llama(weights):
    weights = {name: interleaved(each) if re.search("[qk]_proj", name) else each for name, each in weights.items()}
    rules = [("^model.", ""), ("embed_tokens", "tok_embeddings"), ("lm_head", "output")]
    rules += [("self_attn.(.)_proj", r"attention.w\1"), ("input_layernorm", "attention_norm")]
    rules += [("post_attention_layernorm", "ffn_norm"), ("mlp.gate_proj", "feed_forward.w1")]
    return renamed(weights, *rules, ("mlp.down_proj", "feed_forward.w2"), ("mlp.up_proj", "feed_forward.w3"))


def legacy_gpt2(weights):
    weights = {name: each.T if ".c_" in name else each for name, each in weights.items()}
    rules = [("transformer", "model"), (r"\.h\.", ".h"), (r"(w[tp]e).weight", r"\1"), (r"(ln_.).weight", r"\1.g")]
    return renamed(weights, *rules, ("weight", "w"), ("bias", "b"), (r"\.", "/"))


def legacy_bloom(weights):
    """Its converter put all queries first, then all keys, then all values."""
    for name, each in weights.items():
        if "query_key_value" in name:
            weights[name] = each.reshape(4, 3, -1).swapaxes(0, 1).reshape(each.shape)
    rules = [("transformer.", ""), (r"^h\.", "layers."), ("word_embeddings_layernorm", "norm"), ("ln_f", "output_norm")]
    rules += [("word_embeddings", "tok_embeddings"), ("input_layernorm", "attention_norm")]
    rules += [("self_attention.dense", "attention.wo"), ("self_attention", "attention")]
    rules += [("post_attention_layernorm", "ffn_norm"), ("mlp.dense_h_to_4h", "feed_forward.w1")]
    weights = renamed(weights, *rules, ("mlp.dense_4h_to_h", "feed_forward.w2"))
    return weights | {"output.weight": weights["tok_embeddings.weight"]}


V, E, C = small.VOCABULARY, small.WIDTH, small.CONTEXT
# The header's fields, and how the weights were stored.
LEGACY = {
    "llama": ((V, E, 32, 4, 2, 16, 0), legacy_llama),
    "gpt2": ((V, C, E, 4, 2, 0, V), legacy_gpt2),
    "gptj": ((V, C, E, 4, 2, 8, 0, V), dict),
    "gpt_neox": ((V, C, E, 4, 2, 4, 1, 0), dict),
    "gpt_neox-serial": ((V, C, E, 4, 2, 4, 0, 0), dict),
    "bloom": ((V, E, 1, 4, 2, 0), legacy_bloom),
    "mpt": ((E, C, 4, 2, V, 8.0, 1.5, 0), dict),
    "falcon": ((V, E, 4, 1, 2, 0), dict),
}


def write_legacy(path, fields, weights, tokens):
    content = b"lmgg" + b"".join(struct.pack("<f" if isinstance(field, float) else "<i", field) for field in fields)
    content += b"".join(struct.pack("<I", len(token)) + token for token in tokens)
    for name, array in weights.items():
        content += struct.pack(f"<3i{array.ndim}i", array.ndim, len(name), 0, *array.shape[::-1])
        content += name.encode() + array.tobytes()
    path.write_bytes(content)


@pytest.mark.parametrize("name", LEGACY)
def test_legacy_files_and_their_conversions(planish, tmp_path, name):
    fields, store = LEGACY[name]
    _, weights, expected = small.recorded(name)
    tokens = [b"", b"", b"", *(bytes([byte]) for byte in range(256)), b"a", b"b", b" ", b"ab", b" ab"]
    tokens += [b"<|%d|>" % number for number in range(V - len(tokens))]
    write_legacy(tmp_path / "old.bin", fields, store(weights), tokens)
    planish("convert", "old.bin", "new.gguf")
    for file in ("old.bin", "new.gguf"):
        # A llama file does not hold its epsilon.
        assert_recorded(logits_of(tmp_path / file), expected, 3e-3 if name == "llama" else TOLERANCE)
        assert planish.json("tokenize", file, "-p", "ab ab")["ids"] == [263 if name == "llama" else 262, 263]


def test_a_legacy_file_is_quantised_as_it_loads(planish, tmp_path):
    fields, store = LEGACY["bloom"]
    write_legacy(tmp_path / "old.bin", fields, store(small.recorded("bloom")[1]), [b"<|%d|>" % n for n in range(V)])
    planish("convert", "old.bin", "new.gguf", "--quantize=q4_1")
    np.testing.assert_array_equal(
        logits_of(tmp_path / "old.bin", opt_level=0, quantize="q4_1"), logits_of(tmp_path / "new.gguf", opt_level=0)
    )


@pytest.mark.parametrize("name", LEGACY)
def test_a_legacy_tensor_is_reported_under_its_own_name(planish, tmp_path, name):
    fields, store = LEGACY[name]
    weights = store(small.recorded(name)[1])
    tokens = [b"<|%d|>" % number for number in range(V)]
    # The reader knows the architecture by the embeddings, and a model without an output layer is a tied one.
    for tensor in [each for each in weights if re.search(r"\b(h?1|ln_f|norm_f|final_layer_norm)\b", each)]:
        without = {other: array for other, array in weights.items() if other != tensor}
        for damaged, problem in [(without, "missing"), (without | {tensor: weights[tensor][:-1]}, "shape")]:
            write_legacy(tmp_path / "old.bin", fields, damaged, tokens)
            assert re.search(f"'{tensor}'.*{problem}", planish.error("compile", "old.bin", "-o", "model.so"))


@pytest.mark.parametrize(
    "name",
    [
        *("qwen2", "gemma3-pictures", "phi3", "gpt2", "gptj", "bloom", "mpt", "falcon-40", "mixtral", "granitemoe"),
        *("gpt_oss", "gemma4_text-experts", "lfm2_moe", "qwen3_5_text-uneven"),
    ],
)
def test_a_missing_tensor_of_a_folder_is_reported_under_its_own_name(planish, tmp_path, name):
    config, weights, _ = small.recorded(name)
    for tensor in [each for each in weights if not re.search(r"\.0\.|vision|multi_modal", each)]:
        small.write_folder(tmp_path / "model", config, {other: weights[other] for other in weights if other != tensor})
        assert f"'{tensor}': it is missing" in planish.error("convert", "model", "model.gguf")


def test_quantised_logits_are_close_and_exact_ones_verify(planish, tmp_path):
    config, weights, expected = small.recorded("qwen3")
    small.write_folder(tmp_path / "model", config, weights)
    planish("convert", "model", "model.gguf", "--quantize", "q8_0")
    assert_recorded(logits_of(tmp_path / "model.gguf"), expected, 0.2)
    planish("verify", "model.gguf", "--exact")
    planish("verify", "model.gguf")


def test_halves_lose_little_as_words_and_verify(planish, tmp_path):
    config, weights, _ = small.recorded("gemma2")
    halves = {name: each.astype(np.float16) for name, each in weights.items()}
    small.write_folder(tmp_path / "model", config, halves)
    small.write_folder(tmp_path / "floats", config, {name: each.astype(np.float32) for name, each in halves.items()})
    expected = logits_of(tmp_path / "floats")
    np.testing.assert_allclose(logits_of(tmp_path / "model"), expected, atol=5e-3)
    np.testing.assert_allclose(logits_of(tmp_path / "model", exact=True), expected, atol=5e-5)
    planish("verify", "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, "unknown architecture 'mamba'.*llama"),
        (
            {"intermediate_size": 128},
            r"model.layers.0.mlp.up_proj.weight.*\[128,64\].*\[96,64\].*intermediate_size 128",
        ),
        ({"num_hidden_layers": 1}, "model.layers.1.*no use for it"),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight.*missing"),
        ({"num_key_value_heads": 3}, "num_key_value_heads.*divisor"),
        (small.rope("mrope"), "rope_type"),
    ],
)
def test_a_configuration_at_odds_is_named(planish, tmp_path, change, message):
    config, weights, _ = small.recorded("llama")
    small.write_folder(tmp_path / "model", config | change, weights)
    assert re.search(message, planish.error("generate", "model", "-p", "a"))
