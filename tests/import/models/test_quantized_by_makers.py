"""Folders that the makers' own packages quantise have the values that those packages dequantise to."""

import json

import numpy as np
import pytest

from support import quantized_folders as folders
from support import small_models as small
from support.quantized_folders import assert_same_logits, assert_same_values, llama

pytestmark = pytest.mark.transformers


def as_numpy(tensor):
    import torch

    is_fp8 = tensor.dtype == torch.float8_e4m3fn
    return tensor.view(torch.uint8).numpy().view(folders.FP8) if is_fp8 else tensor.detach().numpy()


def compressed_tensors(preset, **changes):
    """Scales are fitted to each group's range, and the package does the rest."""
    import torch
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.format import infer_module_format
    from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = arguments = scheme.weights.model_copy(update=changes)
    layout = infer_module_format(torch.nn.Linear, scheme).value
    compressor = BaseCompressor.get_value_from_registry(layout)

    def quantize(_, array):
        weight = torch.tensor(array)
        whole = (len(array) if arguments.strategy == "tensor" else 1, arguments.group_size or array.shape[1])
        tile = arguments.block_structure or whole
        most, least = (s * torch.max_pool2d(s * weight[None], tile, ceil_mode=True)[0] for s in (1, -1))
        state = {"weight": weight}
        if arguments.strategy == "tensor_group":
            state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
        scale, zero = calculate_qparams(least, most, arguments, state.get("weight_global_scale"))
        parts = compressor.compress(state | {"weight_scale": scale, "weight_zero_point": zero}, scheme)
        values = compressor.decompress(parts, scheme)["weight"].float()
        return {name: as_numpy(part) for name, part in parts.items()}, values.numpy()

    config = QuantizationConfig(config_groups={"group_0": scheme}, format=layout, ignore=["lm_head"])
    return json.loads(config.model_dump_json()), quantize


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        *((preset, {}) for preset in ("W2A16", "W3A16", "W4A16", "W4A16_ASYM", "W5A16", "W7A16", "W8A16", "W8A8")),
        *((preset, {}) for preset in ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4A16", "MXFP4A16", "MXFP8A16")),
        ("W3A16", {"symmetric": False, "group_size": 32}),
        ("W4A16_ASYM", {"strategy": "channel", "group_size": None}),
        ("W8A8", {"symmetric": False}),
    ],
)
def test_compressed_tensors(planish, tmp_path, preset, changes):
    folders.write_pair(tmp_path, llama(), *compressed_tensors(preset, **changes))
    # The package rounds NVFP4's scale over its global scale to bf16, and then the product.
    assert_same_values(planish, rtol=2**-7 if "NVFP4" in preset else 0)


@pytest.mark.parametrize("exponents", [False, True])
def test_fp8_blocks_are_what_transformers_dequantises(planish, tmp_path, exponents):
    import torch
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    settings, quantize = folders.fp8((64, 128), exponents)

    def by_transformers(rng, array):
        parts, _ = quantize(rng, array)
        codes = torch.tensor(parts["weight"].view(np.uint8)).view(torch.float8_e4m3fn)
        scales = torch.tensor(parts["weight_scale_inv"])
        return parts, Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32).numpy()

    folders.write_pair(tmp_path, llama(), settings, by_transformers)
    assert_same_values(planish)


def with_mxfp4_experts(config, weights):
    """Gives `weights` the floats that transformers makes of the blocks."""
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    stored, rng = dict(weights), np.random.default_rng(0)
    for name in [name for name, array in weights.items() if array.ndim == 3]:
        experts, inputs, outputs = stored.pop(name).shape
        blocks = stored[f"{name}_blocks"] = rng.integers(0, 256, (experts, outputs, inputs // 32, 16), np.uint8)
        scales = stored[f"{name}_scales"] = rng.integers(121, 124, blocks.shape[:-1], np.uint8)
        weights[name] = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales)).float().numpy()
    return config | {"quantization_config": {"quant_method": "mxfp4"}}, stored


def test_mxfp4_experts_are_what_transformers_dequantises(planish, tmp_path):
    config, weights, _ = small.recorded("gpt_oss")
    small.write_folder(tmp_path / "model", *with_mxfp4_experts(config, weights))
    small.write_folder(tmp_path / "floats", config, weights)
    assert_same_values(planish)
    assert folders.converted(planish, "model")["blk.0.ffn_up_exps.weight"][0] == "MXFP4"
    assert_same_logits(tmp_path / "model", small.logits_of(tmp_path / "floats", opt_level=0), exact=True)


# mlx-lm reads settings as published models spell them, and gives Gemma 2 no window.
FOR_MLX = {
    "gemma2": {"sliding_window": small.CONTEXT},
    "qwen3_moe": {"num_experts": 7},
    "gpt_oss": {"rope_parameters": small.ABSENT, "rope_scaling": {"rope_type": "default"}, "rope_theta": 500.0},
    "gemma4_text-experts": {"global_head_dim": 24, "num_global_key_value_heads": 1, "per_layer_config": small.ABSENT},
    "gpt2": {"n_ctx": small.CONTEXT},
    "gpt_neox": {"rotary_emb_base": 10000, "rotary_pct": 0.25, "intermediate_size": 4 * small.WIDTH},
    "qwen3_5-pictures": {"text_config/full_attention_interval": 2},
    "qwen3_next": {"full_attention_interval": 2, "partial_rotary_factor": 0.25},
    "lfm2": {"block_dim": small.WIDTH},
}
MLX_MODES = {
    "qwen3": {"bits": 3},
    "phi3": {"mode": "mxfp4"},
    "gemma2": {"mode": "mxfp8", "bits": 8},
    "qwen3_moe": {"mode": "nvfp4", "group_size": 16},
}


@pytest.mark.parametrize("name", sorted({*FOR_MLX, *MLX_MODES, "mixtral", "granitemoe"}))
def test_a_folder_of_mlx_lm_gives_its_logits(tmp_path, name):
    import mlx.core as mx
    from mlx_lm.utils import load_model, quantize_model, save_config, save_model

    config, weights, _ = small.recorded(name)
    config = small.changed(config, FOR_MLX.get(name, {}))
    config |= {key: value for key, value in config.get("rope_parameters", {}).items() if key == "rope_theta"}
    if name == "gpt2":
        weights = {key.removeprefix("transformer."): array for key, array in weights.items()}
    if name == "gpt_neox":
        shapes = {key: [4 * small.WIDTH if n == 96 else n for n in array.shape] for key, array in weights.items()}
        weights = small.seeded_weights(shapes)
    if name == "gpt_oss":
        config, weights = with_mxfp4_experts(config, weights)
    model, config = load_model(small.write_folder(tmp_path / "source", config, weights))
    options = {"group_size": 32, "bits": 4} | MLX_MODES.get(name, {})
    own = {"group_size": 32, "bits": 6}
    model, config = quantize_model(
        model, config, **options, quant_predicate=lambda path, _: "o_proj" not in path or own
    )
    save_model(tmp_path / "model", model)
    save_config(config, tmp_path / "model/config.json")
    expected = np.array([model(mx.array([small.TOKENS[:length]]))[0, -1] for length in small.LENGTHS])
    assert_same_logits(tmp_path / "model", expected, 1e-3, exact=True, opt_level=0)
