"""The GGUF files that the language benchmark runs, cached under build/models. llama.cpp quantises them."""

import ctypes
import json
import math
import os
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bench.language_turns import LEAST_VOCABULARY
from bench.models import CACHE
from bench.race import PLANISH

CONTEXT = 8192  # Of every model here.
SMOLLM = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINED = {"smollm2-135m": SMOLLM, "smollm2-360m": "hf:HuggingFaceTB/SmolLM2-360M-Instruct"}


@dataclass(frozen=True)
class Sizes:
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int = 32000
    head_size: int | None = None  # If it is not the width over the heads.


# Speed does not depend on the weights' values, so these get seeded ones.
SHAPES = {"tinyllama-1.1b": Sizes(2048, 5632, 22, 32, 4), "llama-7b": Sizes(4096, 11008, 32, 32, 32)}
NAMES = [*TRAINED, *SHAPES]
# llama.cpp's names for the types of a file's weights.
MIXES = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q6_k", "iq4_nl", "iq4_xs", "bf16", "f16"]
MIXES += ["q3_k_s", "q3_k_m", "q3_k_l", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m"]


def quiet_llama_cpp() -> Any:
    import llama_cpp

    if not hasattr(llama_cpp, "silence"):
        llama_cpp.silence = llama_cpp.llama_log_callback(lambda *_: None)
        llama_cpp.llama_log_set(llama_cpp.silence, ctypes.c_void_p())
        llama_cpp.llama_backend_init()
    return llama_cpp


def tensor_shapes(sizes: Sizes) -> dict[str, tuple[int, ...]]:
    width, hidden, head_size = sizes.width, sizes.hidden, sizes.head_size or sizes.width // sizes.heads
    queries, keys = head_size * sizes.heads, head_size * sizes.key_heads
    layer = {"attn_norm": (width,), "attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    layer |= {"attn_output": (width, queries), "ffn_norm": (width,), "ffn_gate": (hidden, width)}
    layer |= {"ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    table = (sizes.vocabulary, width)
    shapes: dict[str, tuple[int, ...]] = {"token_embd": table, "output_norm": (width,), "output": table}
    return shapes | {f"blk.{i}.{name}": shape for i in range(sizes.layers) for name, shape in layer.items()}


def write_seeded(path: Path, sizes: Sizes) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_block_count(sizes.layers)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.key_heads)
    if sizes.head_size:
        writer.add_key_length(sizes.head_size)
        writer.add_value_length(sizes.head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    words = sizes.vocabulary - len(tokens)
    writer.add_token_list([*tokens, *(f"\u2581w{number}" for number in range(words))])
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * words])
    writer.add_token_scores([0.0] * sizes.vocabulary)

    generator = np.random.default_rng(0)
    largest = max(math.prod(shape) for shape in tensor_shapes(sizes).values())
    pool = (generator.standard_normal(2 * largest, np.float32) * 0.02).astype(np.float16)
    for name, shape in tensor_shapes(sizes).items():
        start = int(generator.integers(pool.size // 2))
        matrix = pool[start : start + int(np.prod(shape))].reshape(shape)
        writer.add_tensor(f"{name}.weight", matrix if len(shape) == 2 else np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_with_llama_cpp(source: Path, target: Path, mix: str) -> None:
    llama = quiet_llama_cpp()
    options = llama.llama_model_quantize_default_params()
    options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{mix.upper()}")
    if llama.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(options)) != 0:
        raise RuntimeError(f"llama.cpp could not quantise {source} to {mix}")


def gguf_file(name: str, mix: str) -> Path:
    """`name` is one of NAMES, or any Hugging Face model."""
    path = CACHE / f"{name.rpartition('/')[2]}.{mix}.gguf"
    if path.exists():
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part.gguf")
    if mix != "f16":
        quantize_with_llama_cpp(gguf_file(name, "f16"), unfinished, mix)
    elif name in SHAPES:
        write_seeded(unfinished, SHAPES[name])
    else:
        subprocess.run([PLANISH, "convert", TRAINED.get(name, name), unfinished, "--dtype=f16"], check=True)
    return unfinished.rename(path)


@dataclass(frozen=True)
class Facts:
    sizes: Sizes
    is_quantised: bool
    operations: int  # Of the layers' matrices, for each token.
    bytes_read: int  # Of weights, to make a token.


@cache
def model_facts(file: Path) -> Facts:
    """Of a file of Llama's architecture."""
    listing = json.loads(subprocess.check_output([PLANISH, "inspect", file, "--json"]))
    tensors = {tensor["name"]: tensor for tensor in listing["tensors"]}
    keys = "embedding_length", "feed_forward_length", "block_count", "attention.head_count", "attention.head_count_kv"
    # Making a token reads one row of the embeddings, unless they are the output layer too.
    unread = tensors["token_embd.weight"]["bytes"] if "output.weight" in tensors else 0
    return Facts(
        Sizes(*(listing["metadata"][f"llama.{key}"] for key in keys)),
        is_quantised=tensors["blk.0.ffn_up.weight"]["dtype"] not in ("f32", "f16", "bf16"),
        operations=sum(2 * math.prod(each["shape"]) for name, each in tensors.items() if name.startswith("blk.")),
        bytes_read=listing["total_bytes"] - unread,
    )


def attention_probe(file: Path) -> tuple[Path, int]:
    """A model with one layer of the attention of `file` and almost nothing else, and the layers that `file` has."""
    sizes = model_facts(file).sizes
    head_size = sizes.width // sizes.heads
    path = CACHE / f"attention-{sizes.heads}-{sizes.key_heads}-{head_size}.q8_0.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            floats, quantised = Path(folder, "f16.gguf"), Path(folder, "q8_0.gguf")
            write_seeded(floats, Sizes(64, 64, 1, sizes.heads, sizes.key_heads, LEAST_VOCABULARY, head_size))
            quantize_with_llama_cpp(floats, quantised, "q8_0")
            quantised.rename(path)
    return path, sizes.layers
