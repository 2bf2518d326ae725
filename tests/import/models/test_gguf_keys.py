"""Keys and tensors of GGUF files, which mean what they do in llama.cpp, and what `convert` writes."""

import re

import gguf
import numpy as np
import pytest

from support import small_models as small

WRITERS = {bool: "add_bool", int: "add_uint32", float: "add_float32", str: "add_string", list: "add_array"}


def keys_of(path):
    fields = gguf.GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF.")}


def types_of(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


@pytest.fixture
def converted(planish):
    """Writes a variant as GGUF, and then again with other keys and tensors. A * in a key is the architecture."""

    def write(name, keys=None, tensors=None, config=None):
        usual, weights, _ = small.recorded(name)
        small.write_folder(planish.folder / "model", small.changed(usual, config or {}), weights)
        planish("convert", "model", "first.gguf")
        fields = keys_of(planish.folder / "first.gguf")
        architecture = fields.pop("general.architecture")
        path = planish.folder / f"{len(list(planish.folder.iterdir()))}.gguf"
        writer = gguf.GGUFWriter(path, architecture)
        changes = {key.replace("*", architecture): value for key, value in (keys or {}).items()}
        for key, value in small.changed(fields, changes).items():
            getattr(writer, WRITERS[type(value)])(key, value)
        arrays = {tensor.name: tensor.data for tensor in gguf.GGUFReader(planish.folder / "first.gguf").tensors}
        for tensor, array in small.changed(arrays, tensors or {}).items():
            writer.add_tensor(tensor, array)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    return write


@pytest.mark.parametrize(
    ("name", "keys", "tensors", "message"),
    [
        ("llama", {"*.attention.causal": False}, {}, "llama.attention.causal is false"),
        ("llama", {"prism.hadamard.version": 1}, {}, "unknown key prism.hadamard.version"),
        ("llama", {"*.attention.temperature_scale": 0.1}, {}, "unknown key llama.attention.temperature_scale"),
        ("llama", {"*.nextn_predict_layers": 1}, {}, "nextn_predict_layers is 1"),
        ("llama", {"*.attention.rope_pattern": [True, False]}, {}, "rope_pattern"),
        ("llama", {"general.type": "adapter"}, {}, "general.type.*adapter"),
        ("gemma3_text", {"*.rope.dimension_count_swa": 8}, {}, "dimension_count_swa is 8"),
        ("qwen2-yarn", {"*.rope.scaling.yarn_log_multiplier": 0.5}, {}, "yarn_log_multiplier is 0.5"),
        ("qwen2-yarn", {"*.rope.scaling.yarn_ext_factor": 0.5}, {}, "yarn_ext_factor is 0.5"),
        ("llama", {}, {"token_embd_norm.weight": np.ones(64, "f")}, "token_embd_norm.weight.*no use"),
        ("llama", {}, {"rope_future.weight": np.ones(8, "f")}, "rope_future.weight.*no use"),
        ("gpt2", {}, {"rope_freqs.weight": np.ones(8, "f")}, "rope_freqs.weight.*no use"),
        ("gpt2", {}, {"blk.1.ffn_up.bias": small.ABSENT}, "blk.1.ffn_up.bias.*missing"),
        ("gpt_neox", {}, {"blk.1.ffn_norm.weight": small.ABSENT}, "blk.1.ffn_norm.weight.*missing"),
        ("phi3-long", {}, {"rope_factors_short.weight": small.ABSENT}, "rope_factors_short.weight"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(planish, converted, name, keys, tensors, message):
    assert re.search(message, planish.error("compile", converted(name, keys, tensors), "-o", "model.so"))


def test_keys_that_llama_cpp_ignores_are_ignored(converted):
    keys = {"*.attention.causal": True, "*.pooling_type": 3, "*.rope.scaling.finetuned": True, "*.expert_count": 0}
    keys |= {"*.attention.scale": 2.0, "*.final_logit_softcapping": 1.0, "*.attn_logit_softcapping": 1.0}
    keys |= {"*.attention.max_alibi_bias": 8.0, "*.attention.clamp_kqv": 0.1, "*.use_parallel_residual": True}
    keys |= {"*.tensor_data_layout": "Meta AI original pth", "quantize.imatrix.file": "a", "general.tags": ["a"]}
    keys |= {"mradermacher.quantize_version": "2", "qwen2.block_count": 9}
    logits = small.logits_of(converted("llama", keys))
    np.testing.assert_allclose(logits[:, :: small.RECORDED_EVERY], small.recorded("llama")[2], atol=2e-4)


def test_gemma_2_has_caps_by_default(converted):
    absent = converted("gemma2", dict.fromkeys(["*.attn_logit_softcapping", "*.final_logit_softcapping"], small.ABSENT))
    given = converted("gemma2", {"*.attn_logit_softcapping": 50.0, "*.final_logit_softcapping": 30.0})
    np.testing.assert_array_equal(small.logits_of(absent), small.logits_of(given))


def test_yarn_attn_factor_is_transformers_attention_factor(converted):
    keyed = converted("qwen2-yarn", {"*.rope.scaling.yarn_attn_factor": 1.5})
    configured = converted("qwen2-yarn", config={"rope_parameters/attention_factor": 1.5})
    np.testing.assert_allclose(small.logits_of(keyed), small.logits_of(configured), atol=2e-4)


def test_convert_writes_what_llama_cpp_needs(converted):
    keys = keys_of(converted("llama-long"))
    assert (keys["general.name"], keys["llama.rope.scaling.type"]) == ("model", "longrope")


@pytest.mark.parametrize(
    ("name", "key"), [("mistral", "llama.attention.sliding_window"), ("gemma2", "gemma2.attention.scale")]
)
def test_convert_says_what_llama_cpp_would_not_follow(planish, name, key):
    small.write_folder(planish.folder / "model", *small.recorded(name)[:2])
    assert f"llama.cpp does not follow {key}" in planish("convert", "model", "model.gguf").stderr


@pytest.mark.parametrize("option", ["--quantize=q4_0", "--dtype=f16"])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_types_are_chosen_alike_from_a_folder_and_from_gguf(planish, converted, name, option):
    planish("convert", converted(name), "from_gguf.gguf", option)
    planish("convert", "model", "from_folder.gguf", option)
    types = types_of(planish.folder / "from_gguf.gguf")
    assert types == types_of(planish.folder / "from_folder.gguf")
    assert types["output_norm.weight"] == "F32"
    assert types.get("output.weight", types["token_embd.weight"]) == ("Q8_0" if "q4" in option else "F16")
