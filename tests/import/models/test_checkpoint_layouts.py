"""The ways in which checkpoints hold one model's tensors. Each must become the same GGUF tensors."""

import re

import gguf
import numpy as np
import pytest

import planish as package
from support import small_models as small


@pytest.fixture
def tensors_of(planish):
    def convert(name, weights):
        small.write_folder(planish.folder / "model", small.recorded(name)[0], weights)
        planish("convert", "model", "model.gguf")
        return {each.name: np.array(each.data) for each in gguf.GGUFReader(planish.folder / "model.gguf").tensors}

    return lambda name, edit=dict: convert(name, edit(small.recorded(name)[1]))


def renamed(*rules):
    def rename(weights):
        for pattern, replacement in rules:
            weights = {re.sub(pattern, replacement, name): array for name, array in weights.items()}
        return weights

    return rename


def stacked_as_in_mlx(weights):
    weights = renamed((r"(experts.\d+).w1", r"\1.gate_proj"), (r"(experts.\d+).w3", r"\1.up_proj"))(weights)
    weights = renamed((r"(experts.\d+).w2", r"\1.down_proj"))(weights)
    for first in [name for name in weights if ".experts.0." in name]:
        names = (first.replace(".experts.0.", f".experts.{number}.") for number in range(99))
        stack = np.stack([weights.pop(name) for name in names if name in weights])
        weights[first.replace(".experts.0.", ".switch_mlp.")] = stack
    return weights


def fused_as_in_transformers(weights):
    weights = renamed(("block_sparse_moe", "mlp"), ("switch_mlp.(.*).weight", r"experts.\1"))(
        stacked_as_in_mlx(weights)
    )
    for gate in [name for name in weights if name.endswith("experts.gate_proj")]:
        halves = [weights.pop(gate), weights.pop(gate.replace("gate_proj", "up_proj"))]
        weights[gate.replace("gate_proj", "gate_up_proj")] = np.concatenate(halves, 1)
    return weights


def gpt_oss_as_in_mlx(weights):
    for name in [name for name in weights if ".experts." in name]:
        array = weights.pop(name)
        stem, kind = (name.removesuffix("_bias"), "bias") if name.endswith("_bias") else (name, "weight")
        array = array if kind == "bias" else array.swapaxes(1, 2)
        parts = {"gate_proj": array[:, ::2], "up_proj": array[:, 1::2]} if "gate_up" in stem else {"down_proj": array}
        weights |= {f"{stem.rpartition('.')[0]}.{part}.{kind}": np.ascontiguousarray(parts[part]) for part in parts}
    return weights


def qwen_as_in_mlx(weights):
    """MLX moves the taps' axes, and adds the one to the gains."""
    for name, array in weights.items():
        if "conv1d" in name:
            weights[name] = np.ascontiguousarray(array.swapaxes(1, 2))
        elif name.endswith("norm.weight") and "linear_attn" not in name:
            weights[name] = array + 1
    return renamed(("model.language_model", "language_model.model"), ("model.visual", "vision_tower"))(weights)


def with_unused(*names):
    return lambda weights: weights | {name: np.ones((3, 3), "f") for name in names}


GRANITE = renamed(
    ("input_linear.weight", "experts.gate_up_proj"),
    ("output_linear.weight", "experts.down_proj"),
    ("router.layer", "router"),
)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("mixtral", fused_as_in_transformers),
        ("mixtral", stacked_as_in_mlx),
        ("qwen3_moe", fused_as_in_transformers),
        ("lfm2_moe", fused_as_in_transformers),
        ("qwen3_5_moe_text", fused_as_in_transformers),
        ("qwen3_next", stacked_as_in_mlx),
        ("granitemoe", GRANITE),
        ("gpt_oss-clamped", gpt_oss_as_in_mlx),
        ("qwen3_5-pictures", qwen_as_in_mlx),
        ("qwen3_5-pictures", with_unused("mtp.fc.weight", "mtp.layers.0.mlp.up_proj.weight")),
        ("gemma4-shared", with_unused("model.audio_tower.output_proj.weight", "model.embed_vision.a.weight")),
    ],
)
def test_another_layout_gives_the_same_tensors(tensors_of, name, edit):
    assert edit(small.recorded(name)[1]).keys() != small.recorded(name)[1].keys()
    expected, found = tensors_of(name), tensors_of(name, edit)
    assert found.keys() == expected.keys()
    for tensor, array in expected.items():
        np.testing.assert_allclose(found[tensor], array, rtol=3e-7, err_msg=tensor)


def test_layers_that_share_a_cache_may_still_have_keys_and_values(tmp_path):
    config, weights, expected = small.recorded("gemma4-shared")
    spare = {name: each for name, each in weights.items() if re.search(r"layers.1.self_attn.[kv]_", name)}
    small.write_folder(tmp_path, config, weights | renamed(("layers.1", "layers.3"))(spare))
    np.testing.assert_allclose(small.logits_of(tmp_path, opt_level=0)[:, :: small.RECORDED_EVERY], expected, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mixtral", {"model.layers.1.block_sparse_moe.experts.3.w2.weight": (64, 95)}, r"experts.3.w2.*\[64,96\]"),
        ("mixtral", {"model.layers.1.block_sparse_moe.experts.5.w2.weight": (64, 96)}, "experts.5.w2.*no use"),
        ("granitemoe", {"model.layers.1.block_sparse_moe.input_linear.weight": (5, 190, 64)}, "input_linear.*5,96,64"),
        ("granitemoe", {"model.layers.1.block_sparse_moe.input_linear.weight": (5, 191, 64)}, "input_linear.*5,192,64"),
        ("gpt_oss", {"model.layers.1.mlp.experts.down_proj": (5, 96)}, "layers.1.mlp.experts.down_proj'"),
        ("qwen3_5_moe_text", {"model.layers.0.linear_attn.A_log": (5,)}, r"A_log.*\[6\]"),
        ("qwen3_next", {"model.layers.0.linear_attn.in_proj_qkvz.weight": (9, 64)}, r"in_proj_qkvz.*\[256,64\]"),
    ],
)
def test_a_misshapen_tensor_is_reported_under_its_own_name(planish, name, changes, message):
    config, weights, _ = small.recorded(name)
    small.write_folder(planish.folder / "model", config, weights | small.seeded_weights(changes))
    assert re.search(message, planish.error("convert", "model", "model.gguf"))


@pytest.mark.parametrize("name", ["gemma4-shared", "qwen3_next", "lfm2_moe"])
def test_the_weights_of_a_compiled_model_can_be_given_back(tmp_path, name):

    small.write_folder(tmp_path, *small.recorded(name)[:2])
    inputs = {"tokens": np.int64(small.TOKENS), "logits_at": np.int64([70])}
    module = package.compile(tmp_path, opt_level=0)
    again = package.compile(tmp_path, opt_level=0, weights=module.get_params())
    np.testing.assert_array_equal(again.run(inputs)["logits"], module.run(inputs)["logits"])
