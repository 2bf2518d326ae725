"""Folders whose layers are quantised, each beside a folder of the floats that it stands for."""

import zlib

import ml_dtypes
import numpy as np
from gguf import GGUFReader

from support import small_models as small

FP8 = ml_dtypes.float8_e4m3fn
FP4_LEVELS = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def llama(width=128, hidden=384, experts=0, tied=False):
    """The configuration and the weights of one layer, with room for several groups in a row."""
    config = {"model_type": "mixtral" if experts else "llama", "vocab_size": small.VOCABULARY, "hidden_size": width}
    config |= {"intermediate_size": hidden, "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    config |= {"max_position_embeddings": small.CONTEXT, "tie_word_embeddings": tied}
    layer = {f"self_attn.{each}_proj": (width if each in "qo" else width // 2, width) for each in "qkvo"}
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    mlp = [(hidden, width), (width, hidden), (hidden, width)]
    if experts:
        config |= {"num_local_experts": experts, "num_experts_per_tok": 2}
        layer["block_sparse_moe.gate"] = (experts, width)
        layer |= {f"block_sparse_moe.experts.{e}.w{i + 1}": mlp[i] for e in range(experts) for i in range(3)}
    else:
        layer |= dict(zip(["mlp.gate_proj", "mlp.down_proj", "mlp.up_proj"], mlp, strict=True))
    shapes = {f"model.layers.0.{name}": shape for name, shape in layer.items()} | {"model.norm": (width,)}
    shapes |= dict.fromkeys(["model.embed_tokens"] + ["lm_head"] * (not tied), (small.VOCABULARY, width))
    return config, small.seeded_weights({f"{name}.weight": shape for name, shape in shapes.items()})


def is_projection(name, array):
    return array.ndim == 2 and name.endswith("weight") and not any(w in name for w in ("embed", "lm_head", ".gate."))


def write_pair(folder, model, settings, quantize, chosen=is_projection):
    """`quantize(rng, array)` gives a layer's parts by their endings, and the floats that they stand for."""
    config, weights = model
    stored, floats = dict(weights), dict(weights)
    for name in [name for name, array in weights.items() if chosen(name, array)]:
        parts, values = quantize(np.random.default_rng(zlib.crc32(name.encode())), stored.pop(name))
        floats[name] = np.ascontiguousarray(values, np.float32)
        stored |= {f"{name.removesuffix('weight')}{end}": np.array(part, order="C") for end, part in parts.items()}
    small.write_folder(folder / "floats", config, floats)
    return small.write_folder(folder / "model", config | {"quantization_config": settings}, stored)


def converted(planish, model, *options):
    planish("convert", model, "out.gguf", *options)
    return {
        each.name: (each.tensor_type.name, np.array(each.data))
        for each in GGUFReader(planish.folder / "out.gguf").tensors
    }


def assert_same_values(planish, rtol=0.0, atol=0.0):
    """The two folders of `write_pair` convert to the same floats."""
    ours, expected = (converted(planish, name, "--dtype=f32") for name in ("model", "floats"))
    for name, (_, values) in expected.items():
        scale = ours.get(name.removesuffix("weight") + "scale", (None, np.float32(1)))[1]
        scale = scale.reshape(-1, *[1] * (values.ndim - 1))
        np.testing.assert_allclose(ours[name][1] * scale, values, rtol, atol, err_msg=name)


def assert_same_logits(path, expected, limit=1e-4, **options):
    ours = small.logits_of(path, **options)
    np.testing.assert_allclose(ours, expected, rtol=0, atol=limit * np.abs(expected).max())


def in_words(codes, bits):
    """Each row's codes without gaps, from the lowest bits of its first 32-bit word on."""
    spread = (codes[..., None].astype(np.uint8) >> np.arange(bits, dtype=np.uint8)) & 1
    return np.ascontiguousarray(np.packbits(spread.reshape(*codes.shape[:-1], -1), -1, "little")).view(np.int32)


def random_groups(rng, shape, bits, group, symmetric=False):
    outputs, inputs = shape
    grid = (outputs, 1 if group == -1 else -(-inputs // group))
    zeros = np.full(grid, 2 ** (bits - 1)) if symmetric else rng.integers(0, 2**bits, grid)
    scales = (rng.uniform(0.2, 0.4, grid) / 2**bits).astype(np.float16)
    return rng.integers(0, 2**bits, shape), zeros, scales, np.arange(inputs) // (inputs if group == -1 else group)


def gptq(bits=4, group_size=32, sym=False, desc_act=False, checkpoint_format="gptq", maker="7.8.0"):
    def quantize(rng, array):
        codes, zeros, scales, groups = random_groups(rng, array.shape, bits, group_size, sym)
        groups = rng.permutation(groups) if desc_act else groups
        stored = (zeros - (checkpoint_format == "gptq")) % 2**bits
        parts = {"qweight": in_words(codes, bits).T, "qzeros": in_words(stored.T, bits), "scales": scales.T}
        if maker == "2.2.0":
            parts["qzeros"] = (in_words(zeros.T, bits).view("u4") - np.uint32((2**32 - 1) // (2**bits - 1))).view("i4")
        return parts | {"g_idx": groups.astype(np.int32)}, (codes - zeros[:, groups]) * scales[:, groups].astype(float)

    settings = {"quant_method": "gptq", "bits": bits, "group_size": group_size, "sym": sym, "desc_act": desc_act}
    return settings | {"checkpoint_format": checkpoint_format, "meta": {"quantizer": [f"gptqmodel:{maker}"]}}, quantize


def awq(version="gemm", group_size=32):
    def by_input(codes):
        return in_words(codes.T.reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].reshape(codes.T.shape), 4)

    def quantize(rng, array):
        codes, zeros, scales, groups = random_groups(rng, array.shape, 4, group_size)
        values = (codes - zeros[:, groups]) * scales[:, groups].astype(float)
        if version == "gemm":
            return {"qweight": by_input(codes), "qzeros": by_input(zeros), "scales": scales.T}, values
        padding = [(0, 0), (0, -zeros.shape[1] % (8 * max(128 // group_size, 1)))]
        parts = {"qweight": in_words(codes, 4), "qzeros": in_words(np.pad(zeros, padding), 4)}
        return parts | {"scales": np.pad(scales, padding)}, values

    return {"quant_method": "awq", "bits": 4, "group_size": group_size, "version": version}, quantize


def compressed_in_order():
    """As compressed-tensors saved act-order, which its later versions no longer write."""

    def quantize(rng, array):
        codes, zeros, scales, groups = random_groups(rng, array.shape, 4, 32)
        groups = rng.permutation(groups).astype(np.int32)
        parts = {"weight_packed": in_words(codes, 4), "weight_scale": scales, "weight_shape": array.shape}
        parts |= {"weight_zero_point": in_words(zeros.T, 4).T, "weight_g_idx": groups}
        return parts, (codes - zeros[:, groups]) * scales[:, groups].astype(float)

    weights = {"num_bits": 4, "group_size": 32, "symmetric": False, "actorder": "group"}
    settings = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    return settings | {"config_groups": {"group_0": {"weights": weights}}}, quantize


def fp8(tile=(128, 128), exponents=False, ending="weight_scale_inv"):
    """A `tile` of None is the whole matrix, and a length of 0 in one is a whole row."""

    def quantize(rng, array):
        rows, columns = (tile[0], tile[1] or array.shape[1]) if tile else array.shape
        grid = (-(-array.shape[0] // rows), -(-array.shape[1] // columns))
        powers = rng.integers(-8, -5, grid)
        scales = (2.0**powers if exponents else rng.uniform(0.005, 0.02, grid)).astype(np.float32)
        codes = (array * 100).astype(FP8)
        spread = scales.repeat(rows, 0).repeat(columns, 1)[: array.shape[0], : array.shape[1]]
        stored = (powers + 127).astype(np.uint8) if exponents else scales if tile else scales.reshape(())
        return {"weight": codes, ending: stored, "input_scale": np.float32(3)}, codes.astype(np.float32) * spread

    return {"quant_method": "fp8", "weight_block_size": tile if tile and tile[1] else None}, quantize


def modelopt_nvfp4():
    def quantize(rng, array):
        codes = rng.integers(0, 16, array.shape)
        scales = rng.uniform(100, 448, (array.shape[0], array.shape[1] // 16)).astype(FP8)
        factor = np.float32(rng.uniform(1e-4, 2e-4))
        parts = {"weight": in_words(codes, 4).view(np.uint8), "weight_scale": scales, "weight_scale_2": factor}
        return parts, FP4_LEVELS[codes] * scales.astype(np.float32).repeat(16, 1) * factor

    return {"quant_method": "modelopt", "quant_algo": "NVFP4"}, quantize


def mlx(mode="affine", bits=4, group_size=64, dtype=np.float32):
    import mlx.core as mx

    def quantize(_, array):
        parts = mx.quantize(mx.array(array.astype(dtype)), group_size, bits, mode=mode)
        wide = [part.astype(mx.float32) if mode == "affine" and i else part for i, part in enumerate(parts)]
        values = mx.dequantize(*wide, group_size=group_size, bits=bits, mode=mode, dtype=mx.float32)
        return dict(zip(["weight", "scales", "biases"], map(np.array, parts), strict=False)), np.array(values)

    return {"mode": mode, "bits": bits, "group_size": group_size}, quantize
