"""A quantised folder is the folder of the floats that its layers stand for, at its own size."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

import planish as package
from support import quantized_folders as folders
from support import small_models as small
from support.quantized_folders import assert_same_logits, assert_same_values, awq, fp8, gptq, llama, mlx, write_pair

METHODS = {
    "gptq-2": gptq(2),
    "gptq-2-borrowing": gptq(2, maker="2.2.0"),
    "gptq-4-borrowing": gptq(4, maker="2.2.0"),
    "gptq-3": gptq(3, 128),
    "gptq-4-v2": gptq(4, 64, checkpoint_format="gptq_v2"),
    "gptq-4-symmetric": gptq(4, 128, sym=True),
    "gptq-8-rows": gptq(8, -1),
    "gptq-ordered": gptq(4, 32, desc_act=True),
    "gptq-3-ordered": gptq(3, 16, desc_act=True, sym=True),
    "gptq-ragged": gptq(4, 256, desc_act=True),
    "gptq-odd-groups": gptq(4, 24, desc_act=True),
    "awq-gemm": awq("gemm", 128),
    "awq-gemv": awq("gemv", 64),
    "compressed-ordered": folders.compressed_in_order(),
    "fp8-blocks": fp8(),
    "fp8-ragged": fp8((48, 96)),
    "fp8-exponents": fp8((1, 32), exponents=True),
    "fp8-rows": fp8((1, 0), ending="weight_scale"),
    "fp8-whole": fp8(None),
    "modelopt-nvfp4": folders.modelopt_nvfp4(),
    **{f"mlx-{bits}": mlx(bits=bits, dtype=np.float16) for bits in (2, 3, 5, 6, 8)},
    "mlx-4": mlx(group_size=128),
    "mlx-mxfp4": mlx("mxfp4", 4, 32),
    "mlx-nvfp4": mlx("nvfp4", 4, 16),
    "mlx-mxfp8": mlx("mxfp8", 8, 32),
}


def bits_of_a_weight(path, name):
    """As the model holds that matrix of `llama`'s MLP."""
    sizes, done = {}, 0

    def note(event):
        nonlocal done
        sizes.setdefault(event.tensor, event.bytes_done - done)
        done = event.bytes_done

    package.load_language_model(path, exact=True, opt_level=0, progress=note)
    return 8 * sizes[name] / (128 * 384)


@pytest.mark.parametrize("name", METHODS)
def test_the_values_are_those_of_the_method(planish, tmp_path, name):
    write_pair(tmp_path, llama(), *METHODS[name])
    # MLX multiplies and adds in one step or in two, depending on the CPU.
    assert_same_values(planish, atol=1e-7 if name == "mlx-4" else 0)


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("gptq-3", 3.19),
        ("gptq-ordered", 4.75),
        ("awq-gemm", 4.19),
        ("fp8-blocks", 8.25),
        ("modelopt-nvfp4", 4.5),
        ("mlx-5", 5.5),
    ],
)
def test_a_folder_runs_at_its_own_size(tmp_path, name, bits):
    model = write_pair(tmp_path, llama(), *METHODS[name])
    assert bits_of_a_weight(model, "model.layers.0.mlp.down_proj.weight") == pytest.approx(bits, abs=0.01)
    expected = small.logits_of(tmp_path / "floats", opt_level=0)
    assert_same_logits(model, expected, exact=True, opt_level=0)
    assert_same_logits(model, expected, 0.05)


@pytest.mark.parametrize("name", ["gptq-ordered", "modelopt-nvfp4"])
def test_each_expert_keeps_its_own_order_and_scale(planish, tmp_path, name):
    model = write_pair(tmp_path, llama(64, 128, experts=3), *METHODS[name])
    assert_same_values(planish)
    assert_same_logits(model, small.logits_of(tmp_path / "floats", opt_level=0), exact=True)


@pytest.mark.parametrize("group", [32, 24])
@pytest.mark.parametrize("name", ["phi3", "gpt2", "gpt_neox", "qwen3_5_moe_text", "qwen3_next"])
def test_fused_and_transposed_matrices_keep_their_columns(planish, tmp_path, name, group):
    settings, quantize = gptq(4, group, desc_act=True)

    def as_stored(rng, array):
        parts, values = quantize(rng, array.T if name == "gpt2" else array)
        return parts, values.T if name == "gpt2" else values

    write_pair(
        tmp_path,
        small.recorded(name)[:2],
        settings,
        as_stored,
        lambda n, a: a.ndim == 2 and re.search(r"\.\d\.", n) and a.shape[name == "gpt2"] % 8 == 0 == a.shape[1] % 8,
    )
    assert_same_values(planish)
    if name == "phi3" and group == 32:
        assert_same_logits(tmp_path / "model", small.logits_of(tmp_path / "floats", opt_level=0), exact=True)


def test_mlx_quantises_tied_embeddings_and_gives_layers_their_own_widths(planish, tmp_path):
    (settings, usual), (own, other) = mlx(dtype=np.float16), mlx(bits=6, group_size=32, dtype=np.float16)
    settings["model.layers.0.mlp.down_proj"] = own

    def quantize(rng, array):
        return (other if array.shape[1] == 384 else usual)(rng, array)

    model = write_pair(tmp_path, llama(tied=True), settings, quantize, lambda _, array: array.ndim == 2)
    assert_same_values(planish)
    assert_same_logits(model, small.logits_of(tmp_path / "floats", opt_level=0), exact=True, opt_level=0)


def test_a_scale_for_each_row_is_not_taken_for_one_row_of_blocks(planish, tmp_path):
    """The router has 3 rows, of 3 blocks each."""
    for tile in [(1, 0), (128, 128)]:
        write_pair(tmp_path, llama(384, 32, experts=3), *fp8(tile), lambda name, _: ".gate." in name)
        assert_same_values(planish)


def test_an_old_gptq_folder_has_its_own_file_names_and_biases_of_zero(planish, tmp_path):
    settings, quantize = gptq(4, 32)

    def with_bias(rng, array):
        parts, values = quantize(rng, array)
        return {"bias": np.zeros(len(array), np.float16)} | {k: v for k, v in parts.items() if k != "g_idx"}, values

    model = write_pair(tmp_path, llama(), None, with_bias)
    (model / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": settings["group_size"]}))
    assert_same_values(planish)
    (model / "model.safetensors").rename(model / "gptq_model-4bit-32g.safetensors")
    assert_same_values(planish)


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        (gptq(4, 128, sym=True), "Q4_0"),
        ((gptq(4, 32, sym=True)[0] | {"dynamic": {"lm_head": {}}}, gptq(4, 32, sym=True)[1]), "Q4_0"),
        (gptq(8, 32, sym=True), "Q8_0"),
        (mlx(dtype=np.float16), "Q4_1"),
        (mlx("mxfp4", 4, 32), "MXFP4"),
        (folders.modelopt_nvfp4(), "NVFP4"),
        (gptq(4, 32, sym=True, desc_act=True), "F32"),
        (fp8(), "F32"),
    ],
)
def test_gguf_gets_a_type_with_the_same_values(planish, tmp_path, method, kind):
    from gguf import GGMLQuantizationType, dequantize

    write_pair(tmp_path, llama(), *method)
    ours, expected = folders.converted(planish, "model"), folders.converted(planish, "floats")
    assert {name.rpartition(".")[2] for name in ours} == {"weight"} | ({"scale"} if kind == "NVFP4" else set())
    for matrix in ("blk.0.attn_q", "blk.0.ffn_down"):
        assert ours[f"{matrix}.weight"][0] == kind
        values = dequantize(ours[f"{matrix}.weight"][1], GGMLQuantizationType[kind])
        np.testing.assert_array_equal(values * ours.get(f"{matrix}.scale", (0, 1))[1], expected[f"{matrix}.weight"][1])


@pytest.mark.parametrize("name", ["gptq-ordered", "modelopt-nvfp4"])
def test_quantising_while_loading_is_converting(planish, tmp_path, name):
    model = write_pair(tmp_path, llama(), *METHODS[name])
    planish("convert", "model", "model.gguf", "--quantize=q8_0")
    expected = small.logits_of(tmp_path / "model.gguf", opt_level=0)
    np.testing.assert_array_equal(small.logits_of(model, opt_level=0, quantize="q8_0"), expected)
    assert_same_logits(tmp_path / "floats", expected, 0.08, opt_level=0)


LAYER = "model.layers.0.mlp.up_proj"
COMPRESSED = {"quant_method": "compressed-tensors", "config_groups": {}}


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"quant_method": "bitsandbytes"}, {}, "quant_method.*bitsandbytes.*awq, compressed-tensors, fp8, gptq.*MLX"),
        ({"checkpoint_format": "marlin"}, {}, "checkpoint_format.*marlin.*gptq_v2"),
        ({"quant_method": "awq", "version": "gemv_fast"}, {}, "version.*gemv_fast.*gemm or gemv"),
        ({"quant_method": "awq"}, {}, "qzeros.*expected the shape"),
        ({"quant_method": "modelopt", "quant_algo": "INT4_AWQ"}, {}, "quant_algo.*INT4_AWQ.*NVFP4"),
        (COMPRESSED | {"format": "marlin-24"}, {}, "format.*marlin-24.*pack-quantized"),
        (COMPRESSED | {"sparsity_config": {"format": "sparse-bitmask"}}, {}, "sparsity_config.format"),
        (COMPRESSED | {"transform_config": {"config_groups": {"u": {}}}}, {}, "transform_config"),
        ({"rotation": "hadamard"}, {}, "rotation.*hadamard"),
        ({"adapter": {"name": "lora", "rank": 8}}, {}, "unknown key quantization_config.adapter"),
        ({"bits": 5}, {}, "bits is 5"),
        ({"bits": 8}, {}, "qzeros.*expected the shape"),
        ({"group_size": 64}, {}, "scales.*expected the shape"),
        ({"sym": True}, {}, "qzeros.*zero point.*sym"),
        ({}, {f"{LAYER}.scales": None}, f"{LAYER}.scales.*missing"),
        ({}, {f"{LAYER}.g_idx": np.full(128, 4, np.int32)}, "g_idx.*groups from 0 to 3"),
        ({}, {f"{LAYER}.qweight": np.zeros((0, 384), np.int32)}, "qweight.*none of them empty"),
        ({}, {f"{LAYER}.bias": np.ones(384, np.float16)}, f"{LAYER}.bias.*no use"),
        ({}, {f"{LAYER}.weight": np.ones((384, 128), np.float16)}, f"{LAYER}.weight.*quantised parts too"),
        ({}, {"lm_head.weight": np.ones((320, 128), folders.FP8)}, "lm_head.weight.*no scales"),
    ],
)
def test_what_cannot_be_followed_is_named(planish, tmp_path, settings, tensors, message):
    usual, quantize = gptq()
    model = write_pair(tmp_path, llama(), usual | settings, quantize)
    changed = {
        name: array for name, array in (load_file(model / "model.safetensors") | tensors).items() if array is not None
    }
    small.write_folder(model, json.loads((model / "config.json").read_text()), changed)
    assert re.search(message, planish.error("convert", "model", "model.gguf"))


@pytest.mark.parametrize("name", ["gptq-ordered", "modelopt-nvfp4"])
def test_floats_in_the_place_of_a_matrix_take_neither_its_order_nor_its_scale(planish, tmp_path, name):
    write_pair(tmp_path, llama(64, 128), *METHODS[name], lambda each, _: "down_proj" in each)
    floats = load_file(tmp_path / "floats/model.safetensors")["model.layers.0.mlp.down_proj.weight"]
    np.savez(tmp_path / "given.npz", **{"blk.0.ffn_down.weight": floats})
    planish("compile", "model", "--weights=given.npz", "--opt-level=0", "-o", "model.so")
    assert_same_logits(tmp_path / "model.so", small.logits_of(tmp_path / "floats", opt_level=0))
