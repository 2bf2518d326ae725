"""Trained language models against transformers and llama.cpp."""

from pathlib import Path

import numpy as np
import pytest

import planish as package
from bench.language_engines import LlamaCpp
from bench.language_models import SMOLLM, gguf_file
from support import small_models as small
from support.small_tokenizers import AWKWARD, byte_level, random_texts

pytestmark = pytest.mark.models

NAMES = [SMOLLM, "hf:openai-community/gpt2"]
GRANITE = "hf:ibm-granite/granite-3.1-1b-a400m-instruct"
PROSE = Path("/usr/share/common-licenses/GPL-3")
WINDOW = 512


@pytest.mark.parametrize("name", [*NAMES, GRANITE])
def test_tokens_and_greedy_text_are_those_of_transformers(name):
    import torch
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    # Any rounding changes a router's choice now and then, where two experts nearly tie.
    model = package.load_language_model(name, exact=name == GRANITE)
    # AutoTokenizer would put GPT-2's rules for digits in place of those in SmolLM2's tokenizer.json.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name.removeprefix("hf:"))
    for text in [*AWKWARD, *random_texts(2, 500), PROSE.read_text(), "a<|endoftext|> b"]:
        assert model.tokenize(text) == tokenizer.encode(text, add_special_tokens=False), ascii(text)

    oracle = AutoModelForCausalLM.from_pretrained(name.removeprefix("hf:"), dtype=torch.float32)
    prompts = ["The capital of France is", "def fibonacci(n):\n    ", PROSE.read_text()[:2000]]
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": "Why is the sky blue?"}]
        prompts.append(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))
        assert model.chat_prompt(messages) == prompts[-1]
    for prompt in prompts:
        given = tokenizer(prompt, return_tensors="pt")
        made = oracle.generate(**given, max_new_tokens=48, do_sample=False)[0, given.input_ids.shape[1] :]
        expected = tokenizer.decode(made, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        assert model.generate(prompt, temperature=0, max_tokens=48).text == expected


@pytest.mark.parametrize("mix", ["f16", "q8_0", "q4_k_m"])
def test_verify_raises_no_alarm(planish, mix):
    tokens = package.load_language_model(SMOLLM).tokenize(PROSE.read_text()[:600])
    np.savez(planish.folder / "inputs.npz", tokens=tokens, logits_at=[0, len(tokens) - 1])
    planish("verify", gguf_file("smollm2-135m", mix), "--inputs=inputs.npz")


def perplexity_in_llama_cpp(file, tokens):
    oracle = LlamaCpp(file, 2, WINDOW, flash_attention=False)
    surprises = []
    for start in range(0, len(tokens) - WINDOW + 1, WINDOW):
        window = np.array(tokens[start : start + WINDOW])
        logits = oracle.all_logits(window)[WINDOW // 2 : -1]
        chosen = logits[np.arange(len(logits)), window[WINDOW // 2 + 1 :]]
        surprises.append(np.log(np.exp(logits - chosen[:, None]).sum(1, np.float64)))
    return np.exp(np.mean(surprises))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("mix", ["q8_0", "q4_0", "q4_k_m"])
@pytest.mark.parametrize("quantiser", ["llama.cpp", "planish"])
def test_perplexity_is_that_of_llama_cpp(planish, name, mix, quantiser):
    file = planish.folder / "model.gguf"
    if quantiser == "planish":
        planish("convert", name, file, "--quantize", mix)
    else:
        file.symlink_to(gguf_file("smollm2-135m" if name == SMOLLM else name, mix))
    model = package.load_language_model(file)
    text = PROSE.read_text()[:20000]
    ours, theirs = model.perplexity(text, WINDOW), perplexity_in_llama_cpp(file, model.tokenize(text))
    print(f"{name} {mix} by {quantiser}: {ours:.3f}, and {theirs:.3f} in llama.cpp")
    if name != SMOLLM:
        # GPT-2's outliers make llama.cpp's rounding coarse, most of all for K types, where 256 activations share a
        # scale. So it is asked again: with the weights in Q8_0, where it takes 32 activations at a time, which bounds
        # us from above; and with the same weights as floats, where neither side rounds.
        assert ours < theirs
        planish("convert", file, "floats.gguf", "--dtype=f32")
        planish("convert", "floats.gguf", "bytes.gguf", "--quantize=q8_0")
        assert ours < 1.01 * perplexity_in_llama_cpp(planish.folder / "bytes.gguf", model.tokenize(text))
        ours = package.load_language_model(file, exact=True).perplexity(text, WINDOW)
        theirs = perplexity_in_llama_cpp(planish.folder / "floats.gguf", model.tokenize(text))
        (planish.folder / "floats.gguf").unlink()
        print(f"without rounding: {ours:.3f}, and {theirs:.3f} in llama.cpp")
    file.unlink()
    assert ours == pytest.approx(theirs, rel=0.01)


@pytest.mark.parametrize(
    ("name", "window"), [("smollm2-135m", WINDOW), ("smollm2-135m", 4096), ("smollm2-360m", WINDOW), (NAMES[1], WINDOW)]
)
@pytest.mark.parametrize("mix", ["bf16", "q8_0", "q4_0", "q4_k_m"])
def test_rounding_moves_perplexity_by_under_half_a_percent(name, window, mix):
    file, text = gguf_file(name, mix), PROSE.read_text()[:20000]
    ours, exact = (package.load_language_model(file, exact=each).perplexity(text, window) for each in (False, True))
    print(f"{name} {mix}, windows of {window}: {ours:.4f}, and {exact:.4f} in f32: {ours / exact - 1:+.2%}")
    assert ours == pytest.approx(exact, rel=0.005)


# llama.cpp refuses GPT-J, a Falcon or an LFM2 with biases, and a delta net whose keys and values differ in length.
# `convert` says which keys of the others it does not follow.
NOT_IN_LLAMA_CPP = ("gptj", "mistral", "qwen2", "qwen2-mscale", "falcon-11", "lfm2-biases", "qwen3_5_text-uneven")
NOT_IN_LLAMA_CPP += ("qwen3_moe-shares", "smollm3-windows", "gpt_oss-clamped")


@pytest.mark.parametrize("name", [name for name in small.VARIANTS if name not in NOT_IN_LLAMA_CPP])
def test_llama_cpp_runs_what_is_converted(planish, name):
    config, weights, _ = small.recorded(name)
    text = config.get("text_config", config)
    if "query_pre_attn_scalar" in text:  # llama.cpp knows only those of Google's models.
        text["query_pre_attn_scalar"] = text["head_dim"]
    folder = small.write_folder(planish.folder / "model", config, weights)
    (folder / "tokenizer.json").write_text(byte_level("gpt-2", small.VOCABULARY).to_str())
    assert "llama.cpp" not in planish("convert", "model", "model.gguf").stderr
    theirs = LlamaCpp(planish.folder / "model.gguf", 1, small.CONTEXT, flash_attention=False).feed(
        np.array(small.TOKENS), 0
    )
    np.testing.assert_allclose(theirs, package.load_language_model(folder).logits(small.TOKENS), atol=0.03)
