"""Runs SmolLM2-135M from its safetensors with lazy arrays alone: python examples/smollm2.py "Once upon a time"."""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import planish as pl


class SmolLM2:
    """The weights keep the file's bfloat16, and the activations are float32."""

    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        weights = pl.load(folder / "model.safetensors")
        assert isinstance(weights, dict)
        self.weights: dict[str, pl.array] = weights
        self.depth = self.config["hidden_size"] // self.config["num_attention_heads"]
        self.cache: dict[str, pl.array] = {}  # Each layer's keys and values, as [1, heads, positions, depth].

    def linear(self, x: pl.array, name: str) -> pl.array:
        return x @ self.weights[f"model.{name}.weight"].T

    def norm(self, x: pl.array, name: str) -> pl.array:
        return pl.fast.rms_norm(x, self.weights[f"model.{name}.weight"], self.config["rms_norm_eps"])

    def remember(self, name: str, heads: pl.array) -> pl.array:
        self.cache[name] = pl.concatenate([self.cache[name], heads], axis=2) if name in self.cache else heads
        return self.cache[name]

    def attention(self, x: pl.array, name: str, offset: int) -> pl.array:
        count = x.shape[0]
        q, k, v = (self.linear(x, f"{name}.{p}_proj").reshape(1, count, -1, self.depth).swapaxes(1, 2) for p in "qkv")
        q, k = (pl.fast.rope(heads, self.depth, base=self.config["rope_theta"], offset=offset) for heads in (q, k))
        k, v = self.remember(f"{name}.keys", k), self.remember(f"{name}.values", v)
        y = pl.fast.scaled_dot_product_attention(q, k, v, scale=self.depth**-0.5, mask="causal")
        return self.linear(y.swapaxes(1, 2).reshape(count, -1), f"{name}.o_proj")

    def mlp(self, x: pl.array, name: str) -> pl.array:
        gate = self.linear(x, f"{name}.gate_proj")
        return self.linear(gate * pl.sigmoid(gate) * self.linear(x, f"{name}.up_proj"), f"{name}.down_proj")

    def logits(self, tokens: list[int], offset: int) -> pl.array:
        """Scores each token that could follow `tokens`, which follow the `offset` tokens in the cache."""
        x = self.weights["model.embed_tokens.weight"][pl.array(tokens)].astype(pl.float32)
        for layer in (f"layers.{i}" for i in range(self.config["num_hidden_layers"])):
            x = x + self.attention(self.norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", offset)
            x = x + self.mlp(self.norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        return self.linear(self.norm(x[-1:], "norm"), "embed_tokens")  # The embeddings are also the output layer.

    def generate(self, tokens: list[int]) -> Iterator[int]:
        """Yields the likeliest next token, until that is the one which ends a text."""
        self.cache.clear()
        offset = 0
        while (token := int(self.logits(tokens, offset).argmax())) != self.config["eos_token_id"]:
            yield token
            tokens, offset = [token], offset + len(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="on Hugging Face, or a folder")
    parser.add_argument("--max-tokens", type=int, default=64)
    arguments = parser.parse_args()
    folder = Path(arguments.model)
    if not folder.is_dir():
        files = ["config.json", "tokenizer.json", "model.safetensors"]
        folder = Path(snapshot_download(arguments.model, allow_patterns=files))

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    tokens, times = [], []
    for token in itertools.islice(SmolLM2(folder).generate(prompt), arguments.max_tokens):
        tokens.append(token)
        times.append(time.perf_counter())
    print(arguments.prompt + tokenizer.decode(tokens))
    if len(times) > 2:  # The first two turns load the weights and compile the kernels.
        print(f"{(len(times) - 2) / (times[-1] - times[1]):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()
