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
        for tensor, array in (tensors(arrays) if callable(tensors) else small.changed(arrays, tensors or {})).items():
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
        ("llama", {"*.attention.output_scale": 0.1}, {}, "unknown key llama.attention.output_scale"),
        ("llama", {"*.nextn_predict_layers": 1}, {}, "nextn_predict_layers is 1"),
        ("llama", {"*.attention.rope_pattern": [True, False]}, {}, "rope_pattern"),
        ("llama", {"general.type": "adapter"}, {}, "general.type.*adapter"),
        ("gemma3_text", {"*.rope.dimension_count_swa": 8}, {}, "dimension_count_swa is 8"),
        ("qwen3", {"*.expert_count": 4}, {}, "expert_count is 4"),
        ("mixtral", {"*.expert_used_count": 6}, {}, "expert_used_count is 6.*5 experts"),
        ("mixtral", {"*.expert_group_count": 5}, {}, "expert_group_count is 5"),
        ("mixtral", {}, {"blk.1.ffn_up_exps.weight": small.ABSENT}, "blk.1.ffn_up_exps.weight.*missing"),
        ("llama", {"*.attention.head_count_kv": [4, 0]}, {}, "head_count_kv.*layer 1"),
        ("lfm2", {"*.attention.head_count_kv": [0, 2]}, {}, "head_count_kv.*each of the 3 layers"),
        ("lfm2_moe", {"*.expert_gating_func": 1}, {}, "expert_gating_func is 1"),
        ("gemma4-shared", {"*.attention.shared_kv_layers": 3}, {}, "shared_kv_layers is 3"),
        ("gemma4-shared", {"*.attention.shared_kv_layers": 9}, {}, "shared_kv_layers is 9"),
        ("qwen3_next", {"*.ssm.group_count": 4}, {}, "ssm.group_count is 4"),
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
    keys |= {"*.rope.scaling.yarn_ext_factor": 0.5, "*.attention.temperature_scale": 0.1}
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


def test_yarn_log_multiplier_is_transformers_mscale_all_dim(converted):
    keyed = converted("qwen2-yarn", {"*.rope.scaling.yarn_log_multiplier": 0.5})
    configured = converted("qwen2-yarn", config={"rope_parameters/mscale": 1.0, "rope_parameters/mscale_all_dim": 0.5})
    np.testing.assert_allclose(small.logits_of(keyed), small.logits_of(configured), atol=2e-4)


def joined(first, second, both, axis=0):
    def join(arrays):
        for name in [name for name in arrays if f".{first}." in name]:
            parts = [arrays.pop(name), arrays.pop(name.replace(first, second))]
            arrays[name.replace(first, both)] = np.concatenate(parts, axis)
        return arrays

    return join


def with_single_experts(arrays):
    for name in [name for name in arrays if "_exps" in name]:
        arrays |= {name.replace("_exps", f".{number}"): each for number, each in enumerate(arrays.pop(name))}
    return arrays


def with_scales(arrays):
    """As a file of NVFP4 has them: one for each matrix, or for each expert."""
    for number, name in enumerate([name for name in arrays if re.search(r"attn_[qv]\.w|_exps\.w|^output\.w", name)]):
        scales = np.arange(2, 2 + np.prod(arrays[name].shape[:-2]), dtype="f") + number
        arrays[name] = arrays[name] / scales.reshape(*arrays[name].shape[:-2], 1, 1)
        arrays |= {name.replace("weight", "scale"): scales, name.replace("weight", "input_scale"): scales}
    return arrays


def with_joined_projections(arrays):
    arrays = joined("attn_qkv", "attn_gate", "attn_qkv_gate")(arrays)
    return joined("ssm_beta", "ssm_alpha", "ssm_beta_alpha")(arrays)


def with_grouped_projection(arrays):
    qkv, gates = (arrays.pop(f"blk.0.{stem}.weight") for stem in ("attn_qkv", "attn_gate"))
    groups = [part.reshape(2, -1, small.WIDTH) for part in (*np.split(qkv, [32, 64]), gates)]
    return arrays | {"blk.0.ssm_in.weight": np.concatenate(groups, 1).reshape(-1, small.WIDTH)}


PREDICTING = {"*.block_count": 3, "*.nextn_predict_layers": 1, "*.full_attention_interval": 2}
PREDICTING |= {"*.attention.recurrent_layers": small.ABSENT, "*.feed_forward_length": small.ABSENT}


@pytest.mark.parametrize(
    ("name", "keys", "tensors"),
    [
        ("mixtral", {}, with_single_experts),
        ("gpt_oss", {}, with_scales),
        ("gemma4_text-experts", {}, joined("ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps", axis=1)),
        ("qwen3_5-pictures", {}, with_joined_projections),
        ("qwen3_5_moe_text", PREDICTING, {"blk.2.nextn.enorm.weight": np.ones(small.WIDTH, "f")}),
        ("qwen3_next", {}, with_grouped_projection),
    ],
)
def test_other_layouts_that_llama_cpp_s_converter_has_written_give_the_same_logits(converted, name, keys, tensors):
    logits = small.logits_of(converted(name, keys, tensors), opt_level=0)
    np.testing.assert_allclose(logits[:, :: small.RECORDED_EVERY], small.recorded(name)[2], atol=2e-4)


def test_experts_are_quantised_but_not_their_routers_or_biases_or_the_taps(planish, converted):
    types = {}
    for name in "gpt_oss", "qwen3_5_moe_text", "lfm2":
        planish("convert", converted(name), "small.gguf", "--quantize=q4_0")
        types |= types_of(planish.folder / "small.gguf")
    assert {types[f"blk.0.ffn_{matrix}_exps.weight"] for matrix in ("gate", "up", "down")} == {"Q4_0"}
    kept = ["ffn_gate_inp.weight", "ffn_gate_inp_shexp.weight", "ffn_up_exps.bias", "ssm_conv1d.weight"]
    assert {types[f"blk.0.{name}"] for name in [*kept, "shortconv.conv.weight"]} == {"F32"}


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


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("olmo3", {"*.rope.scaling.attn_factor": float(1 + 0.1 * np.log(8))}),
        ("gpt_oss-clamped", {"*.rope.scaling.yarn_truncate": small.ABSENT}),
    ],
)
def test_a_file_as_it_is_published_runs_as_its_model_was_trained(converted, name, published):
    logits = small.logits_of(converted(name, published), opt_level=0)
    np.testing.assert_allclose(logits[:, :: small.RECORDED_EVERY], small.recorded(name)[2], rtol=0, atol=2e-4)
