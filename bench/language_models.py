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

from bench.language_seeded import SHAPES, Sizes, write_seeded
from bench.language_turns import LEAST_VOCABULARY
from bench.models import CACHE
from bench.race import PLANISH

SMOLLM = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINED = {"smollm2-135m": SMOLLM, "smollm2-360m": "hf:HuggingFaceTB/SmolLM2-360M-Instruct"}
TRAINED |= {"granite-1b-a400m": "hf:ibm-granite/granite-3.1-1b-a400m-instruct"}
NAMES = [*TRAINED, *SHAPES]
USUAL_NAMES = ["smollm2-135m", "smollm2-360m", "tinyllama-1.1b"]
# Floats of this shape would take 61 GB, so it is written in Q4_0 at once.
ONLY_IN_FOUR_BITS = "qwen3-30b-a3b"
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
    if name == ONLY_IN_FOUR_BITS:
        if mix != "q4_0":
            raise ValueError(f"{name} is made only in q4_0, not in {mix}")
        write_seeded(unfinished, SHAPES[name], in_four_bits=True)
    elif mix != "f16":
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
    is_recurrent: bool
    operations: int  # Of the layers' matrices, for each token.
    bytes_read: int  # Of weights, to make a token.


@cache
def model_facts(file: Path) -> Facts:
    listing = json.loads(subprocess.check_output([PLANISH, "inspect", file, "--json"]))
    tensors = {tensor["name"]: tensor for tensor in listing["tensors"]}
    prefix = listing["metadata"]["general.architecture"] + "."
    keys = {key.removeprefix(prefix): value for key, value in listing["metadata"].items()}
    sizes = "embedding_length", "feed_forward_length", "block_count", "attention.head_count", "attention.head_count_kv"
    width, hidden, count, heads, key_heads = (keys[key] for key in sizes)
    used = {name: keys["expert_used_count"] / keys["expert_count"] if "_exps." in name else 1 for name in tensors}
    # Making a token reads one row of the embeddings, unless they are the output layer too.
    used["token_embd.weight"] = 0 if "output.weight" in tensors else 1
    layers = {name: tensor for name, tensor in tensors.items() if name.startswith("blk.")}
    return Facts(
        Sizes(width, hidden, count, heads, key_heads, head_size=keys.get("attention.key_length")),
        is_quantised=max(layers.values(), key=lambda tensor: tensor["bytes"])["dtype"] not in ("f32", "f16", "bf16"),
        is_recurrent=any("conv" in name for name in layers),
        operations=round(sum(2 * math.prod(each["shape"]) * used[name] for name, each in layers.items())),
        bytes_read=round(sum(each["bytes"] * used[name] for name, each in tensors.items())),
    )


def attention_probe(file: Path) -> tuple[Path, int]:
    """A model with one layer of the attention of `file` and almost nothing else, and the layers that `file` has."""
    sizes = model_facts(file).sizes
    head_size = sizes.head_size or sizes.width // sizes.heads
    path = CACHE / f"attention-{sizes.heads}-{sizes.key_heads}-{head_size}.q8_0.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            floats, quantised = Path(folder, "f16.gguf"), Path(folder, "q8_0.gguf")
            write_seeded(floats, Sizes(64, 64, 1, sizes.heads, sizes.key_heads, LEAST_VOCABULARY, head_size))
            quantize_with_llama_cpp(floats, quantised, "q8_0")
            quantised.rename(path)
    return path, sizes.layers
