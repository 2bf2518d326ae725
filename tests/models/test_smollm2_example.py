"""examples/smollm2.py, which runs a language model with lazy arrays alone, against transformers."""

import itertools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support import small_models as small
from support.manual import ROOT

EXAMPLE = ROOT / "examples/smollm2.py"
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def assert_greedy_tokens(folder, prompts, count):
    """Also checks that once a few tokens have been generated, more of them and other prompts compile nothing."""
    import torch
    from transformers import AutoModelForCausalLM

    oracle = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = runpy.run_path(str(EXAMPLE))["SmolLM2"](folder)
    cache = Path(os.environ["PLANISH_CACHE_DIR"])
    assert len(list(itertools.islice(model.generate(prompts[0]), 3))) == 3
    kernels = set(cache.rglob("*.planish"))
    for prompt in prompts:
        made = oracle.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)[0, len(prompt) :].tolist()
        expected = [token for token in made if token != oracle.config.eos_token_id]
        assert list(itertools.islice(model.generate(prompt), count)) == expected
    assert kernels
    assert set(cache.rglob("*.planish")) == kernels


@pytest.mark.transformers
def test_a_small_seeded_model(tmp_path):
    config, weights, _ = small.recorded("llama")
    del weights["lm_head.weight"]
    weights |= {name: w[: len(w) // 2] for name, w in weights.items() if "k_proj" in name or "v_proj" in name}
    changes = {"tie_word_embeddings": True, "num_key_value_heads": 2, "rope_parameters": ..., "rope_theta": 100000}
    folder = small.write_folder(tmp_path, small.changed(config, changes), weights)
    assert_greedy_tokens(folder, [small.TOKENS[:5], small.TOKENS[5:60]], 20)


@pytest.mark.models
def test_the_trained_model():
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    folder = Path(snapshot_download(NAME, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = ["Once upon a time", "def fibonacci(n):\n    ", Path("/usr/share/common-licenses/GPL-3").read_text()[:1000]]
    assert_greedy_tokens(folder, [tokenizer.encode(text).ids for text in texts], 48)
    command = [sys.executable, EXAMPLE, "The capital of France is", "--max-tokens", "1"]
    assert subprocess.check_output(command, text=True) == "The capital of France is Paris\n"
