"""Adapters that PEFT saves give the logits that it computes with them."""

import copy

import pytest

from support import small_models as small
from support.quantized_folders import assert_same_logits

pytestmark = pytest.mark.transformers

EVERY = {"target_modules": "all-linear"}
EXPERTS = {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
PATTERNS = {"rank_pattern": {"q_proj": 5, r"1\.mlp\.up_proj": 1}, "alpha_pattern": {"^model.layers.0.*v_proj": 20}}
TABLES = {"target_modules": ["embed_tokens", "lm_head", "k_proj"]}

CASES = {
    "patterns": ("llama", EVERY | PATTERNS | {"use_rslora": True}),
    "first-pattern": ("llama", EVERY | {"alpha_pattern": {"v_proj": 60, ".*_proj": 3}}),
    "dora": ("llama-linear", EVERY | {"use_dora": True, "bias": "all"}),
    "tied-tables": ("llama-3", TABLES),
    "tied-terms": ("llama-3", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved-table": ("llama-3", {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"]}),
    "saved-tied": (
        "llama-3",
        {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "saved-norms": ("gemma2", {"target_modules": ["embed_tokens"], "modules_to_save": ["lm_head", "input_layernorm"]}),
    "fused": ("phi3", EVERY | {"use_dora": True}),
    "transposed": ("gpt2", EVERY | {"fan_in_fan_out": True}),
    "grouped": ("falcon-40", EVERY),
    "experts": ("mixtral", EXPERTS | {"target_parameters": [*EXPERTS["target_parameters"], "mlp.gate.weight"]}),
    "experts-by-module": ("qwen3_moe", {"target_modules": ["gate_proj", "up_proj", "down_proj"]}),
    "experts-down": ("granitemoe", EXPERTS | {"target_parameters": ["experts.down_proj"]}),
    "experts-transposed": ("gpt_oss", EXPERTS),
    "experts-scaled": ("gemma4_text-experts", EXPERTS | EVERY),
    "tiled-heads": ("qwen3_5_moe_text", EVERY),
    "mixed-projections": ("qwen3_next", EVERY),
    "convolutions": ("lfm2", EVERY),
}


def save_adapter(folder, variant, settings, **saving):
    """Saves a base and an adapter with seeded tensors, and gives the logits that PEFT computes from those files."""
    import torch
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers import AutoModelForCausalLM

    def base():
        return AutoModelForCausalLM.from_pretrained(folder / "base", attn_implementation="eager")

    small.write_folder(folder / "base", *small.recorded(variant)[:2])
    torch.manual_seed(0)
    model = get_peft_model(base(), LoraConfig(r=3, lora_alpha=7, task_type="CAUSAL_LM", **copy.deepcopy(settings)))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder / "adapter", **saving)
    return small.logits_in_transformers(PeftModel.from_pretrained(base(), folder / "adapter").eval())


@pytest.mark.parametrize("name", CASES)
def test_an_adapter_is_what_it_is_to_peft(planish, tmp_path, name):
    expected = save_adapter(tmp_path, *CASES[name], safe_serialization=name != "patterns")
    planish("convert", "base", "base.gguf")
    planish("convert", "adapter", "merged.gguf")
    assert_same_logits(tmp_path / "adapter", expected, opt_level=0)
    assert_same_logits(tmp_path / "base.gguf", expected, lora=tmp_path / "adapter", opt_level=0)
    assert_same_logits(tmp_path / "merged.gguf", expected, opt_level=0)
