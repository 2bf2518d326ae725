"""Changes, adds or removes one key of config.json. We then agree with transformers, or refuse the key by name.

PLANISH_SEEDS=5000 tries more mutations, and PLANISH_SEED=N replays one.
"""

import collections
import functools
import hashlib
import json
import os
import random
import subprocess

import numpy as np
import pytest

from support import small_models as small
from support.small_models import ABSENT

pytestmark = pytest.mark.transformers

SEEDS = (
    [int(os.environ["PLANISH_SEED"])] if "PLANISH_SEED" in os.environ else range(int(os.getenv("PLANISH_SEEDS", "200")))
)
YARN = {"factor": 4.0, "original_max_position_embeddings": 16}
# Keys and values that transformers 5 does not write for the small models: older spellings, and other settings.
OTHER_VALUES = {
    "rope_scaling": [
        {},
        {"type": "linear", "factor": 2.0},
        {"rope_type": "dynamic", "factor": 2.0},
        {"type": "yarn", **YARN},
        {"rope_type": "yarn", "attention_factor": 1.5, "rope_theta": 300.0, **YARN},
        {"type": "su", "long_factor": [3.0] * 8, "short_factor": [1.5] * 8},
        {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 2.0, **YARN},
    ],
    "rope_type": ["default", "linear", "dynamic", "yarn", "su", "longrope", "llama3", "proportional"],
    "type": ["default", "linear", "yarn"],
    "layer_types": [["full_attention", "sliding_attention"], ["sliding_attention"] * 2, ["chunked_attention"] * 2],
    "max_position_embeddings": [40, 70, 71],
    "original_max_position_embeddings": [4, 70, 71],
    "partial_rotary_factor": [0.5, 0.3, 1.0],
    "rotary_pct": [0.5, 1.0],
    "sliding_window": [1, 70],
    "sliding_window_pattern": [1, 2],
    "max_window_layers": [0, -1],
    "quantization_config": [{"quant_method": "gptq", "bits": 4}],
    "per_layer_config": [{"1": {"rms_norm_eps": 0.5}}],
    "auto_map": [{"AutoModelForCausalLM": "modeling.Model"}],
    "model_type": ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3", "granite", "olmo2"],
    "full_attn_idxs": [[1], []],
    "full_attention_interval": [1, 2],
    "global_head_dim": [24],
    "block_ff_dim": [96],
    "tie_embedding": [False],
    "no_rope_layer_interval": [1, 2],
}
OTHER_VALUES |= {key: [300.0] for key in ("rope_theta", "rotary_emb_base", "rope_local_base_freq")}
OTHER_VALUES |= {key: [0.1] for key in ("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "softmax_scale")}
OTHER_VALUES |= {key: [2.0] for key in ("beta_fast", "beta_slow", "attention_factor", "attn_factor", "logit_scale")}
OTHER_VALUES |= {key: [64] for key in ("n_embed", "n_ctx", "seq_length", "attention_chunk_size", "never_heard_of")}
OTHER_VALUES |= {key: [True] for key in ("is_causal", "use_bidirectional_attention", "slow_but_exact")}
OTHER_VALUES |= {
    key: ["relu", "silu", "gelu", "gelu_new", "gelu_fast", "gelu_python", "quick_gelu"]
    for key in ("hidden_act", "hidden_activation", "activation", "activation_function")
}
ROPE_KEYS = ["rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", "original_max_position_embeddings"]
ROPE_KEYS += ["attention_factor", "attn_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"]
# These change no logit in any family, so few seeds are spent on them.
DULL = (
    "dropout",
    "pdrop",
    "token_id",
    "summary",
    "initializer",
    "version",
    "architectures",
    "use_cache",
    "token_index",
)
# Objects whose own keys say nothing about text.
OPAQUE = ("vision_config", "audio_config", "id2label", "label2id")

recorded = functools.cache(small.recorded)


def paths(config, prefix=""):
    for key, value in config.items():
        yield prefix + key, value
        if isinstance(value, dict) and key not in OPAQUE:
            yield from paths(value, f"{prefix}{key}/")


@functools.cache
def known_values():
    """For each key of any family, at any depth, the values that it has somewhere."""
    values = collections.defaultdict(list, {key: list(each) for key, each in OTHER_VALUES.items()})
    for name in small.VARIANTS:
        for path, value in paths(recorded(name)[0]):
            if value not in values[path.split("/")[-1]]:
                values[path.split("/")[-1]].append(value)
    return values


def nearby(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value * 2, value // 2, value + 1]
    if isinstance(value, float):
        return [value * 3, value / 2]
    return [value[::-1], value[1:]] if isinstance(value, list) else []


def mutation(seed):
    """A variant, the path of a key, and its new value."""
    rng = random.Random(seed)
    name = list(small.VARIANTS)[seed % len(small.VARIANTS)]
    present = dict(paths(recorded(name)[0]))
    objects = [f"{path}/" for path, value in present.items() if isinstance(value, dict) and not path.endswith(OPAQUE)]
    while True:
        kind = rng.choice(["change", "change", "add", "add", "remove"])
        holder = rng.choice(["", "", *objects])
        keys = ROPE_KEYS if "rope" in holder and rng.random() < 0.9 else sorted(known_values())
        path = holder + rng.choice(keys) if kind == "add" else rng.choice(sorted(present))
        if any(part in path for part in DULL) and rng.random() < 0.9:
            continue
        values = known_values()[path.split("/")[-1]]
        value = (
            ABSENT
            if kind == "remove"
            else rng.choice([None, *values, *(near for each in values for near in nearby(each))])
        )
        if value != present.get(path, ABSENT):
            return name, path, value


def ask_transformers(folder, original):
    """The logits, or None if transformers cannot run the folder, or would run it with weights of its own making."""
    try:
        model, report = small.class_for(original).from_pretrained(
            folder, **small.PLAIN_CODE, dtype="float32", output_loading_info=True
        )
        logits = small.logits_in_transformers(model)
    except Exception:  # Its errors have every type.
        return None
    # A missing bias becomes zeros.
    assert all(name.endswith("bias") or "vision" in name or "visual" in name for name in report["missing_keys"]), report
    return logits


def try_mutation(binary, folder, seed, logits_by_model):
    name, path, value = mutation(seed)
    config, weights, _ = recorded(name)
    small.write_folder(folder, small.changed(config, {path: value}), weights)
    converted = folder.with_suffix(".gguf")
    result = subprocess.run([binary, "convert", folder, converted], capture_output=True, text=True)
    # A folder that is of no known family is converted as plain tensors, with the reason as a note.
    if result.returncode != 0 or "kept the tensors' names" in result.stderr:
        assert result.returncode in (0, 1)
        assert "internal error" not in result.stderr
        # Another family or type of scaling is refused for what it lacks.
        if not path.endswith("type"):
            assert path.split("/")[-1] in result.stderr.replace(str(folder), ""), result.stderr
        return "refused"
    expected = ask_transformers(folder, config)
    if expected is None:
        return "not run by transformers"
    # Most mutations leave the model as it was, and compiling it again would take most of the time.
    digest = hashlib.sha256(converted.read_bytes()).digest()
    if digest not in logits_by_model:
        logits_by_model[digest] = small.logits_of(folder, context=small.CONTEXT, threads=1)
    np.testing.assert_allclose(logits_by_model[digest], expected, rtol=0, atol=3e-4)
    return "agreed"


def test_a_mutated_key_is_followed_or_refused_by_name(planish):
    outcomes, failures, logits_by_model = collections.Counter(), [], {}
    for seed in SEEDS:
        try:
            outcomes[try_mutation(planish.binary, planish.folder / "model", seed, logits_by_model)] += 1
        except AssertionError as error:
            name, path, value = mutation(seed)
            shown = "removed" if value is ABSENT else json.dumps(value)
            failures.append(f"PLANISH_SEED={seed}: {name} with {path} {shown}: {' '.join(str(error).split())[:400]}")
    print(dict(outcomes))
    assert not failures, "\n".join(failures)
    if len(SEEDS) >= 100:
        assert outcomes["agreed"] > len(SEEDS) / 2, "refusing everything is no way to pass"
