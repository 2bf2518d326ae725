"""Small language models with seeded weights, and what transformers says of them.

`python tests/support/small_models.py [VARIANT...]` records transformers' answers again, for the tests that run
without it.
"""

import copy
import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

import planish

RECORD = Path(__file__).with_name("recorded.jsonl")
VOCABULARY, WIDTH, CONTEXT = 320, 64, 256
TOKENS = [int(token) for token in np.random.RandomState(0).randint(3, VOCABULARY, 71)]
# A lone token, a prompt that crosses a block of the cache, and one token more.
LENGTHS = (1, 70, 71)
RECORDED_EVERY = 16
ABSENT = ...
PLAIN_CODE = {"attn_implementation": "eager", "experts_implementation": "eager"}

SIZES = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
MODERN = {"intermediate_size": 96, "num_key_value_heads": 2, "max_position_embeddings": CONTEXT}
GEMMA = MODERN | {"head_dim": 24, "sliding_window": 9, "query_pre_attn_scalar": 20}
EXPERTS = MODERN | {"num_local_experts": 5, "num_experts_per_tok": 3}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.7, "logits_scaling": 1.5}
QWEN_EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
TRAINED = {"original_max_position_embeddings": 32}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


def with_pictures(text, **vision):
    return {"text_config": SIZES | text, "vision_config": {"hidden_size": 8, "intermediate_size": 8, **vision}}


WINDOWS = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
MINISTRAL = MODERN | {"head_dim": 24}
MINISTRAL |= rope("yarn", factor=8.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.4, **TRAINED)
PIXTRAL = {"model_type": "pixtral", "num_hidden_layers": 0, "num_attention_heads": 1, "head_dim": 8, "patch_size": 1}
GEMMA4 = MODERN | WINDOWS | {"head_dim": 8, "global_head_dim": 24, "hidden_size_per_layer_input": 0}
LFM2 = MODERN | {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
DELTA = MODERN | {"head_dim": 24, "layer_types": ["linear_attention", "full_attention"]}
DELTA |= {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
DELTA |= rope("default", mrope_section=[1, 1, 1], mrope_interleaved=True)
DELTA_EXPERTS = DELTA | QWEN_EXPERTS | {"shared_expert_intermediate_size": 40}
QWEN_TOWER = {"depth": 0, "num_heads": 1, "patch_size": 1, "out_hidden_size": WIDTH, "num_position_embeddings": 4}

# The part of a name before the first dash is the model type.
VARIANTS = {
    "llama": MODERN | {"num_key_value_heads": 4},
    "llama-linear": MODERN | rope("linear", factor=4.0) | {"attention_bias": True, "mlp_bias": True},
    "llama-3": MODERN
    | rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **TRAINED)
    | {"tie_word_embeddings": True, "head_dim": 32},
    "llama-long": MODERN | rope("longrope", long_factor=[*range(2, 10)], short_factor=[1] * 8, **TRAINED),
    "mistral": MODERN | {"sliding_window": 9},
    "qwen2": MODERN | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen2-yarn": MODERN | rope("yarn", factor=8.0, **TRAINED),
    "qwen2-mscale": MODERN | rope("yarn", factor=8.0, mscale=2.0, mscale_all_dim=0.5, truncate=False, **TRAINED),
    "qwen3": MODERN | {"head_dim": 32, "tie_word_embeddings": True},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA | {"layer_types": ["sliding_attention", "full_attention"]},
    "gemma3-pictures": {
        "text_config": SIZES
        | GEMMA
        | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "vision_config": {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 0, "num_attention_heads": 1}
        | {"image_size": 2, "patch_size": 1, "vision_use_head": False},
        "mm_tokens_per_image": 4,
    },
    "phi3": MODERN,
    "phi3-long": MODERN
    | TRAINED
    | rope("longrope", partial_rotary_factor=0.5, long_factor=[2, 3, 5, 9], short_factor=[1, 1, 2, 3], **TRAINED),
    "gpt2": {"n_positions": CONTEXT},
    "gptj": {"n_positions": CONTEXT, "rotary_dim": 8},
    "gpt_neox": {"intermediate_size": 96, "max_position_embeddings": CONTEXT},
    "gpt_neox-serial": {"intermediate_size": 96, "max_position_embeddings": CONTEXT, "use_parallel_residual": False},
    "bloom": {},
    "bloom-6": {"hidden_size": 96, "num_attention_heads": 6},
    "mpt": {"max_seq_len": CONTEXT, "attn_config": {"clip_qkv": 1.5}},
    "falcon": {},
    "falcon-40": {"new_decoder_architecture": True, "num_kv_heads": 2},
    "falcon-11": {"new_decoder_architecture": True, "num_kv_heads": 2, "num_ln_in_parallel_attn": 1, "bias": True},
    "mixtral": EXPERTS,
    "qwen3_moe": MODERN | QWEN_EXPERTS | {"head_dim": 24, "norm_topk_prob": True},
    "qwen3_moe-shares": MODERN
    | QWEN_EXPERTS
    | {"moe_intermediate_size": 17, "use_sliding_window": True, "sliding_window": 9},
    "granite": MODERN | GRANITE | {"attention_bias": True, "mlp_bias": True},
    "granitemoe": EXPERTS | GRANITE | {"tie_word_embeddings": True},
    "granitemoehybrid": MODERN
    | GRANITE
    | {"layer_types": ["attention"] * 2, "num_local_experts": 0, "num_experts_per_tok": 0}
    | {"shared_intermediate_size": 80, "position_embedding_type": "rope"},
    "llama-proportional": MODERN | rope("proportional", partial_rotary_factor=0.4, factor=2.0),
    "smollm3": MODERN | {"num_hidden_layers": 4},
    "smollm3-windows": MODERN | {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 9},
    "ministral3": MINISTRAL,
    "mistral3-ministral": with_pictures(MINISTRAL | {"model_type": "ministral3"}, **PIXTRAL),
    "mistral3-small": with_pictures(MODERN | {"model_type": "mistral", "sliding_window": None}, **PIXTRAL),
    "olmo2": MODERN,
    "olmo3": MODERN | WINDOWS | {"rope_scaling": {"rope_type": "yarn", "factor": 8.0, **TRAINED}},
    "gpt_oss": EXPERTS | WINDOWS | {"head_dim": 24} | rope("yarn", factor=8.0, **TRAINED),
    "gpt_oss-clamped": EXPERTS
    | WINDOWS
    | rope("yarn", factor=8.0, truncate=False, **TRAINED)
    | {"head_dim": 16, "intermediate_size": WIDTH, "swiglu_limit": 0.8, "swiglu_alpha": 1.3},
    "gemma4-shared": {
        "text_config": SIZES
        | GEMMA4
        | {"num_hidden_layers": 4, "layer_types": WINDOWS["layer_types"] * 2, "num_kv_shared_layers": 2}
        | {"hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": VOCABULARY}
        | {"use_double_wide_mlp": True, "final_logit_softcapping": 3.0, "pad_token_id": 0}
    },
    "gemma4_text-experts": GEMMA4
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 32},
    "gemma4_unified_text": GEMMA4 | {"attention_k_eq_v": True},
    "lfm2": LFM2 | {"block_multiple_of": 24, "block_ffn_dim_multiplier": 1.2},
    "lfm2-biases": LFM2 | {"conv_bias": True, "conv_L_cache": 5, "block_auto_adjust_ff_dim": False},
    "lfm2_moe": LFM2 | QWEN_EXPERTS | {"num_dense_layers": 1},
    "qwen3_5-pictures": with_pictures(DELTA, **QWEN_TOWER),
    "qwen3_5_text-uneven": DELTA
    | {"layer_types": ["full_attention", "linear_attention"], "linear_key_head_dim": 7, "linear_value_head_dim": 33}
    | {"linear_conv_kernel_dim": 2, "attention_bias": True},
    "qwen3_5_moe_text": DELTA_EXPERTS,
    "qwen3_next": DELTA_EXPERTS,
}


def seeded_weights(shapes):
    """Large enough for attention to be choosy, so that a wrong position or mask shows."""
    weights = {}
    for name, shape in shapes.items():
        values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        is_gain = len(shape) == 1 and name.endswith(("weight", "scale", "scalar"))
        weights[name] = (1 + values / 4 if is_gain else values / 7).astype(np.float32)
    return weights


def write_folder(folder, config, weights):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def class_for(config):
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    return AutoModelForImageTextToText if "text_config" in config else AutoModelForCausalLM


def ask_transformers(name, folder):
    """Saves the variant in `folder`, and gives its configuration, its shapes and its logits for each of LENGTHS."""
    from transformers import AutoConfig

    settings = VARIANTS[name] if "text_config" in VARIANTS[name] else SIZES | VARIANTS[name]
    config = AutoConfig.for_model(name.split("-")[0], **copy.deepcopy(settings))
    class_for(settings).from_config(config).save_pretrained(folder)
    shapes = {key: array.shape for key, array in load_file(folder / "model.safetensors").items()}
    saved = json.loads((folder / "config.json").read_text())
    write_folder(folder, saved, seeded_weights(shapes))
    model = class_for(settings).from_pretrained(folder, **PLAIN_CODE)
    return saved, shapes, logits_in_transformers(model)


def logits_in_transformers(model):
    """Each length is a run of its own, since LongRoPE and dynamic scaling depend on it."""
    import torch

    with torch.no_grad():
        return np.array(
            [model(torch.tensor([TOKENS[:length]]), use_cache=False).logits[0, -1].numpy() for length in LENGTHS]
        )


def logits_of(path, **options):
    model = planish.load_language_model(path, **options)
    return np.array([model.logits(TOKENS[:length]) for length in LENGTHS])


def changed(config, changes):
    """A copy of `config`. A key of `changes` may lead into an object, as "rope_parameters/factor" does."""
    config = copy.deepcopy(config)
    for path, value in changes.items():
        *outer, key = path.split("/")
        holder = config
        for name in outer:
            holder = holder[name]
        if value is ABSENT:
            holder.pop(key, None)
        else:
            holder[key] = value
    return config


def recorded(name):
    """The configuration, the weights, and some of the logits."""
    entries = [json.loads(line) for line in RECORD.read_text().splitlines()]
    entry = next(entry for entry in entries if entry["name"] == name)
    return entry["config"], seeded_weights(entry["shapes"]), np.array(entry["logits"])


def record(names):
    """Asks transformers about these variants, and keeps what is recorded of the others."""
    lines = {json.loads(line)["name"]: line for line in RECORD.read_text().splitlines()}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            config, shapes, logits = ask_transformers(name, Path(folder))
        some = logits[:, ::RECORDED_EVERY].astype(float).round(5).tolist()
        lines[name] = json.dumps({"name": name, "config": config, "shapes": shapes, "logits": some})
    RECORD.write_text("".join(lines[name] + "\n" for name in VARIANTS))


if __name__ == "__main__":
    record(sys.argv[1:] or VARIANTS)
