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


MLX_CASES = [
    ("llama", {}),
    ("qwen3", {"q_bits": 3}),
    ("phi3", {"q_mode": "mxfp4", "q_bits": 4}),
    ("gemma2", {"q_mode": "mxfp8", "q_bits": 8}),
    *((name, {}) for name in ("mixtral", "qwen3_moe", "granitemoe", "gpt_oss", "gemma4_text-experts", "lfm2")),
    *((name, {}) for name in ("qwen3_5-pictures", "qwen3_next", "gpt2", "gpt_neox")),
]


@pytest.mark.parametrize(("name", "options"), MLX_CASES)
def test_a_folder_of_mlx_lm_gives_its_logits(tmp_path, name, options):
    import mlx.core as mx
    from mlx_lm.utils import load_model, quantize_model, save_config, save_model

    config, weights, _ = small.recorded(name)
    if name == "gemma2":
        config["sliding_window"] = small.CONTEXT  # mlx-lm gives this family no window.
    # mlx-lm reads some settings only where transformers 4 had them.
    config |= (
        {"rope_theta": config["rope_parameters"]["rope_theta"]}
        if "rope_theta" in config.get("rope_parameters", {})
        else {}
    )
    model, config = load_model(small.write_folder(tmp_path / "floats", config, weights))
    model, config = quantize_model(model, config, 32, options.get("q_bits", 4), options.get("q_mode", "affine"))
    save_model(tmp_path / "model", model)
    save_config(config, tmp_path / "model/config.json")
    expected = np.array([model(mx.array([small.TOKENS[:length]]))[0, -1] for length in small.LENGTHS])
    assert_same_logits(tmp_path / "model", expected, 1e-3, exact=True, opt_level=0)


def test_mxfp4_experts_are_what_transformers_dequantises(planish, tmp_path):
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    config, weights, _ = small.recorded("gpt_oss")
    stored, rng = dict(weights), np.random.default_rng(0)
    for name in [name for name, array in weights.items() if array.ndim == 3]:
        experts, inputs, outputs = stored.pop(name).shape
        blocks = stored[f"{name}_blocks"] = rng.integers(0, 256, (experts, outputs, inputs // 32, 16), np.uint8)
        scales = stored[f"{name}_scales"] = rng.integers(121, 124, blocks.shape[:-1], np.uint8)
        weights[name] = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales)).float().numpy()
    small.write_folder(tmp_path / "floats", config, weights)
    small.write_folder(tmp_path / "model", config | {"quantization_config": {"quant_method": "mxfp4"}}, stored)
    assert_same_values(planish)
    assert folders.converted(planish, "model")["blk.0.ffn_up_exps.weight"][0] == "MXFP4"
    assert_same_logits(tmp_path / "model", small.logits_of(tmp_path / "floats", opt_level=0), exact=True)
