"""GGUF files in the shapes of published models, with seeded weights, on whose values speed does not depend."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

CONTEXT = 8192  # Of every model here.
DELTA_HEAD = 128
# The vectors that do not hold ones. With gains of one, a seeded hybrid magnifies rounding until no two engines agree.
VECTORS = {"ssm_a": -0.05, "ssm_norm.weight": 0.05, "post_attention_norm.weight": 0.25}
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Sizes:
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int = 32000
    head_size: int | None = None  # If it is not the width over the heads.
    architecture: str = "llama"
    keys: dict[str, int] = field(default_factory=dict)  # GGUF's, beyond those that all architectures have.


QWEN3_MOE_KEYS = {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768}
QWEN35_KEYS = {"ssm.conv_kernel": 4, "ssm.inner_size": 16 * DELTA_HEAD, "ssm.state_size": DELTA_HEAD}
QWEN35_KEYS |= {"ssm.time_step_rank": 16, "ssm.group_count": 16, "full_attention_interval": 4}
QWEN35_KEYS |= {"rope.dimension_count": 64}
SHAPES = {
    "tinyllama-1.1b": Sizes(2048, 5632, 22, 32, 4),
    "llama-7b": Sizes(4096, 11008, 32, 32, 32),
    "qwen3.5-0.8b": Sizes(1024, 3584, 24, 8, 2, 248320, 256, "qwen35", QWEN35_KEYS),
    "qwen3-30b-a3b": Sizes(2048, 6144, 48, 32, 4, 151936, 128, "qwen3moe", QWEN3_MOE_KEYS),
}


def delta_net_shapes(sizes: Sizes) -> Shapes:
    heads, values = sizes.keys["ssm.time_step_rank"], sizes.keys["ssm.inner_size"]
    channels = 2 * sizes.keys["ssm.group_count"] * DELTA_HEAD + values
    shapes: Shapes = {"attn_qkv.weight": (channels, sizes.width), "attn_gate.weight": (values, sizes.width)}
    shapes |= {"ssm_conv1d.weight": (channels, sizes.keys["ssm.conv_kernel"]), "ssm_dt.bias": (heads,)}
    shapes |= {"ssm_a": (heads,), "ssm_beta.weight": (heads, sizes.width), "ssm_alpha.weight": (heads, sizes.width)}
    return shapes | {"ssm_norm.weight": (DELTA_HEAD,), "ssm_out.weight": (sizes.width, values)}


def layer_shapes(sizes: Sizes, layer: int) -> Shapes:
    width, head_size = sizes.width, sizes.head_size or sizes.width // sizes.heads
    is_hybrid = "full_attention_interval" in sizes.keys
    queries, keys = head_size * sizes.heads, head_size * sizes.key_heads
    # A hybrid's queries come with the gates of attention's result.
    mixer: Shapes = {"attn_q": ((1 + is_hybrid) * queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    mixer["attn_output"] = (width, queries)
    if sizes.architecture != "llama":
        mixer |= {"attn_q_norm": (head_size,), "attn_k_norm": (head_size,)}
    stack = (sizes.keys["expert_count"],) if "expert_count" in sizes.keys else ()
    hidden, suffix = (sizes.keys["expert_feed_forward_length"], "_exps") if stack else (sizes.hidden, "")
    mlp: Shapes = {"post_attention_norm" if is_hybrid else "ffn_norm": (width,)}
    mlp |= {f"ffn_gate{suffix}": (*stack, hidden, width), f"ffn_up{suffix}": (*stack, hidden, width)}
    mlp |= {f"ffn_down{suffix}": (*stack, width, hidden)} | ({"ffn_gate_inp": (*stack, width)} if stack else {})
    is_recurrent = is_hybrid and (layer + 1) % sizes.keys["full_attention_interval"] != 0
    weights: Shapes = {"attn_norm": (width,), **({} if is_recurrent else mixer), **mlp}
    shapes = {f"{name}.weight": shape for name, shape in weights.items()}
    return shapes | (delta_net_shapes(sizes) if is_recurrent else {})


def tensor_shapes(sizes: Sizes) -> Shapes:
    shapes: Shapes = {"token_embd.weight": (sizes.vocabulary, sizes.width), "output_norm.weight": (sizes.width,)}
    if sizes.architecture != "qwen35":
        shapes["output.weight"] = shapes["token_embd.weight"]
    for layer in range(sizes.layers):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in layer_shapes(sizes, layer).items()}
    return shapes


def write_seeded(path: Path, sizes: Sizes, in_four_bits: bool = False) -> None:
    """Matrices are f16, or Q4_0 for a model whose floats would not fit a disk."""
    import gguf

    writer = gguf.GGUFWriter(path, sizes.architecture)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_block_count(sizes.layers)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.key_heads)
    if sizes.head_size:
        writer.add_key_length(sizes.head_size)
        writer.add_value_length(sizes.head_size)
    for key, count in sizes.keys.items():
        writer.add_uint32(f"{sizes.architecture}.{key}", count)
    if sizes.architecture == "qwen35":
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    words = sizes.vocabulary - len(tokens)
    writer.add_token_list([*tokens, *(f"\u2581w{number}" for number in range(words))])
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * words])
    writer.add_token_scores([0.0] * sizes.vocabulary)

    # Each matrix is a stretch of one pool, which repeats a few million numbers.
    generator = np.random.default_rng(0)
    numbers = generator.standard_normal(32 * 524287, np.float32) * 0.02
    blocks = gguf.quantize(numbers, gguf.GGMLQuantizationType.Q4_0) if in_four_bits else numbers.astype(np.float16)
    period = len(numbers) // 32
    largest = max(math.prod(shape) for shape in tensor_shapes(sizes).values()) // 32
    pool = np.tile(blocks.reshape(period, -1), (2 + largest // period, 1))
    for name, shape in tensor_shapes(sizes).items():
        start = int(generator.integers(period))
        if len(shape) == 1:
            writer.add_tensor(name, np.full(shape, VECTORS.get(name.split(".", 2)[-1], 1), np.float32))
        elif "ffn_gate_inp" in name or "conv1d" in name:
            writer.add_tensor(name, generator.standard_normal(shape, np.float32) / np.float32(shape[1] ** 0.5))
        else:
            matrix = pool[start : start + math.prod(shape) // 32].reshape(*shape[:-1], -1)
            writer.add_tensor(name, matrix, raw_dtype=gguf.GGMLQuantizationType.Q4_0 if in_four_bits else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
