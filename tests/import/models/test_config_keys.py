"""Keys of config.json: defaults, keys of other families, older spellings, and what is refused.

Each equivalence is how transformers 5 reads the two files, which test_config_mutations.py checks against it.
"""

import re

import numpy as np
import pytest

from support import small_models as small
from support.small_models import ABSENT

YARN = {"factor": 4.0, "original_max_position_embeddings": 32}
LONG = {"long_factor": [3.0] * 8, "short_factor": [1.5] * 8}
MOSAIC = {"auto_map": {"AutoModelForCausalLM": "modeling_mpt.MPTForCausalLM"}}
# Every key that any family reads, with a value that would show if it were followed.
FOREIGN = {"sliding_window": 3, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 1.0, "rotary_dim": 4}
FOREIGN |= {"query_pre_attn_scalar": 3, "rotary_pct": 0.5, "scale_attn_weights": False, "alibi": True, "n_inner": 7}
FOREIGN |= {"use_parallel_residual": False, "layer_norm_eps": 0.5, "activation": "relu", "logit_scale": 2.0}
FOREIGN |= {"partial_rotary_factor": 0.5, "new_decoder_architecture": True, "n_layer": 9, "text_config": {"n_head": 1}}
# What published checkpoints carry beside the keys that transformers reads.
PUBLISHED = {
    "llama": {"_name_or_path": "a/b", "torch_dtype": "bfloat16", "is_llama_config": True, "rope_interleaved": False}
    | {"transformers.js_config": {"kv_cache_dtype": {"q4f16": "float16"}}, "max_sequence_length": 2048}
    | {"unsloth_fixed": True, "unsloth_version": "2026.3.4", "rope_scaling": None, "quantization_config": None},
    "qwen3": {"use_mrope": False, "sliding_window": 32768, "max_window_layers": 1},
    "gemma2": {"hidden_act": "gelu", "cache_implementation": "hybrid", "sliding_window_size": 4096},
    "phi3": {"attention_bias": False, "full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False}
    | {"auto_map": {"AutoConfig": "configuration_phi3.Phi3Config"}},
    "gpt2": {"n_ctx": 1024, "_num_labels": 1, "task_specific_params": {"text-generation": {"do_sample": True}}},
    "gptj": {"rotary": True, "scale_attn_weights": True, "gradient_checkpointing": False, "summary_type": "cls_index"}
    | {"tokenizer_class": "GPT2Tokenizer"},
    "gpt_neox": {"attention_probs_dropout_prob": 0, "hidden_dropout_prob": 0},
    "bloom": {"attention_softmax_in_fp32": True, "bias_dropout_fusion": True, "masked_softmax_fusion": True}
    | {"offset_alibi": 100, "skip_bias_add": True, "skip_bias_add_qkv": False, "unk_token_id": 0, "seq_length": 2048},
    "mpt": MOSAIC | {"init_config": {"name": "kaiming_normal_"}, "verbose": 0, "tokenizer_name": "a/b"},
    "smollm3": {"max_window_layers": 28, "pretraining_tp": 2, "torch_dtype": "bfloat16"},
    "gpt_oss": {"experts_per_token": 4, "initial_context_length": 4096},
    "gemma4-shared": {"vision_soft_tokens_per_image": 280, "audio_config": {"hidden_size": 8}}
    | {"text_config/expert_intermediate_size": None, "text_config/use_bidirectional_attention": "vision"},
    "lfm2": {"block_dim": 64, "block_mlp_init_scale": 1.0, "block_norm_eps": 1e-5, "block_out_init_scale": 1.0}
    | {"block_use_swiglu": True, "block_use_xavier_init": True, "conv_dim": 64, "conv_dim_out": 64, "num_heads": 4}
    | {"conv_use_xavier_init": True, "use_pos_enc": True, "theta": 1e6, "tie_embedding": True},
    "qwen3_5_moe_text": {"attn_output_gate": True, "output_gate_type": "swish", "mlp_only_layers": []}
    | {"mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": False, "mamba_ssm_dtype": "float32"}
    | {"full_attention_interval": 4},
}


@pytest.fixture
def convert(planish):
    def run(name, changes, edit=dict, **options):
        config, weights, _ = small.recorded(name)
        small.write_folder(planish.folder / "model", small.changed(config, changes), edit(weights))
        if options:
            return planish("convert", "model", "model.gguf", **options).stderr
        planish("convert", "model", "model.gguf")
        return (planish.folder / "model.gguf").read_bytes()

    return run


@pytest.mark.parametrize(
    ("name", "key", "default"),
    [
        ("gemma2", "sliding_window", 4096),
        ("gemma2", "attn_logit_softcapping", 50.0),
        ("gemma2", "final_logit_softcapping", 30.0),
        ("gemma2", "max_position_embeddings", 8192),
        ("gemma3_text", "sliding_window", 4096),
        ("gemma3-pictures", "text_config/query_pre_attn_scalar", 256),
        ("gemma3-pictures", "text_config/rope_parameters/full_attention/rope_theta", 1e6),
        ("mistral", "sliding_window", 4096),
        ("qwen2", "sliding_window", 4096),
        ("phi3", "rms_norm_eps", 1e-5),
        ("phi3-long", "original_max_position_embeddings", 4096),
        ("falcon", "tie_word_embeddings", True),
    ],
)
def test_an_absent_key_has_its_family_s_default(convert, name, key, default):
    assert convert(name, {key: ABSENT}) == convert(name, {key: default})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("llama", FOREIGN),
        ("gpt2", {"head_dim": 8, "num_key_value_heads": 2, "hidden_act": "relu", "intermediate_size": 7}),
        ("gptj", {"rope_theta": 3.0, "rope_scaling": {"type": "linear", "factor": 2.0}, "scale_attn_weights": False}),
        ("gpt_neox", {"rope_theta": 3.0, "rms_norm_eps": 0.5, "sliding_window": 3}),
        ("bloom", {"hidden_act": "relu", "max_position_embeddings": 8}),
        ("mpt", {"expansion_ratio": 2, "attn_config/alibi_bias_max": 16}),
        ("phi3", {"layer_types": ["sliding_attention"] * 2, "use_sliding_window": True}),
        ("gemma2", {"sliding_window_pattern": 1, "use_sliding_window": False}),
        ("gemma3_text", {"attn_logit_softcapping": 1.0}),
        *PUBLISHED.items(),
    ],
)
def test_a_key_that_the_family_ignores_is_ignored(convert, name, changes):
    assert convert(name, changes) == convert(name, {})


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        (
            "llama",
            {"rope_scaling": {"type": "yarn", **YARN}},
            {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, **YARN}},
        ),
        (
            "llama",
            {"rope_parameters": ABSENT, "rope_theta": 300, "rope_scaling": {"type": "linear", "factor": 2}},
            {"rope_parameters": {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0}},
        ),
        ("phi3", {"rope_scaling": {"type": "yarn", **LONG}}, {"rope_parameters": {"rope_type": "longrope", **LONG}}),
        ("phi3", {"rope_scaling": {"type": "su", **LONG}}, {"rope_parameters": {"rope_type": "longrope", **LONG}}),
        (
            "qwen2-yarn",
            {"original_max_position_embeddings": 16},
            {"rope_parameters/original_max_position_embeddings": 16},
        ),
        (
            "gemma3_text",
            {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
            {"rope_parameters/full_attention": {"rope_type": "linear", "factor": 8.0}},
        ),
        (
            "gpt_neox",
            {"rope_parameters": ABSENT, "rotary_pct": 0.5, "rotary_emb_base": 300},
            {"rope_parameters": {"partial_rotary_factor": 0.5, "rope_theta": 300.0}},
        ),
        ("qwen3_moe", {"num_local_experts": ABSENT, "num_experts": 7}, {}),
        (
            "gemma4_text-experts",
            {"per_layer_config": ABSENT, "global_head_dim": 24, "num_global_key_value_heads": 1},
            {},
        ),
        ("lfm2", {"layer_types": ABSENT, "full_attn_idxs": [1], "intermediate_size": 7, "block_ff_dim": 96}, {}),
        ("qwen3_next", {"layer_types": ABSENT, "full_attention_interval": 2}, {}),
        (
            "olmo3",
            {"rope_parameters": ABSENT, "rope_theta": 500000, "rope_scaling": {"rope_type": "yarn", **YARN}},
            {"rope_parameters/full_attention/factor": 4.0},
        ),
        ("bloom", {"hidden_size": ABSENT, "n_embed": 64, "n_head": ABSENT, "num_attention_heads": 4}, {}),
    ],
)
def test_older_spellings_mean_the_same(convert, name, one, other):
    assert convert(name, one) == convert(name, other)


def test_mosaic_s_own_checkpoints_keep_their_alibi(convert):
    assert convert("mpt", MOSAIC | {"attn_config/alibi_bias_max": 16}) != convert("mpt", MOSAIC)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama", {"scale_emb": 12, "scale_depth": 1.4}, "unknown keys scale_depth, scale_emb"),
        ("llama", {"rope_parameters/alpha": 3}, "unknown key rope_parameters.alpha"),
        ("gemma3-pictures", {"text_config/altup": True}, "unknown key text_config.altup"),
        ("gemma3_text", {"rope_parameters/sliding_attention/rope_type": "yarn"}, "sliding_attention.rope_type"),
        ("mpt", {"attn_config/attn_temperature": 2}, "unknown key attn_config.attn_temperature"),
        ("mpt", MOSAIC | {"logit_scale": 0.5}, "logit_scale is 0.5"),
        ("llama", {"is_causal": False}, "is_causal is false"),
        ("llama", {"quantization": {"bits": 4}}, "quantization.quant_method is missing"),
        ("llama", {"hidden_size": 64.5}, "hidden_size is 64.5"),
        ("llama", {"tie_word_embeddings": "no"}, "tie_word_embeddings.*true or false"),
        ("llama-linear", {"mlp_bias": False}, r"mlp\.\w+.bias.*no use.*mlp_bias false"),
        ("llama-3", {"tie_word_embeddings": ABSENT}, "lm_head.weight.*missing.*tie_word_embeddings false by default"),
        ("mistral", {"num_key_value_heads": ABSENT}, "num_key_value_heads is missing"),
        ("gemma2", {"layer_types": ["chunked_attention"] * 2}, "layer_types"),
        ("mixtral", {"num_experts_per_tok": 6}, "num_experts_per_tok is 6.*num_local_experts, which is 5"),
        ("qwen3_moe", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("granitemoehybrid", {"layer_types": ["mamba", "attention"]}, "layer_types.*Mamba"),
        ("olmo3", small.rope("yarn", **YARN), "rope_parameters.full_attention is missing"),
        ("gemma4-shared", {"text_config/use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4-shared", {"text_config/num_kv_shared_layers": 3}, "num_kv_shared_layers is 3"),
        ("gemma4_text-experts", {"attention_k_eq_v": False}, "layers.1.self_attn.v_proj.*missing"),
        ("gemma4_text-experts", {"per_layer_config/1/sliding_window": 3}, "per_layer_config.1.sliding_window"),
        ("qwen3_5_moe_text", {"output_gate_type": "sigmoid"}, "output_gate_type"),
        ("gpt2", {"n_inner": 32}, r"c_fc.weight.*\[64,32\].*\[64,256\]"),
        ("falcon-40", {"num_ln_in_parallel_attn": 1}, "ln_attn.*no use.*num_ln_in_parallel_attn 1"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(convert, name, changes, message):
    assert re.search(message, convert(name, changes, status=1))


def test_a_tied_model_uses_an_output_layer_that_differs(convert):
    assert convert("llama", {"tie_word_embeddings": True}) == convert("llama", {})


def test_either_of_two_tied_tensors_stands_for_both(convert):
    def with_copy(weights):
        return weights | {"lm_head.weight": np.copy(weights["model.embed_tokens.weight"])}

    def with_head_alone(weights):
        return {name: each for name, each in with_copy(weights).items() if "embed_tokens" not in name}

    expected = convert("qwen3", {})
    assert convert("qwen3", {}, with_copy) == expected
    assert len(convert("qwen3", {}, with_head_alone)) == len(expected)


def test_an_adapter_without_its_tensors_is_refused(planish, chat_files, make_folder):
    folder = make_folder(chat_files | {"adapter_config.json": '{"peft_type": "LORA"}'})
    for command in (["generate", folder, "-p", "a"], ["compile", folder, "-o", "a.so"], ["convert", folder, "a.gguf"]):
        assert re.search("adapter_model.safetensors", planish.error(*command))
