"""A folder's generation and tokenizer settings against transformers, on small seeded models."""

import json

import pytest

import planish as package
from support import small_models as small
from support.small_tokenizers import AWKWARD, byte_level, marked_spaces

pytestmark = pytest.mark.transformers

PROMPT = [1, 40, 50, 60]


def folder_with(path, tokenizer, files):
    config, weights, _ = small.recorded("llama")
    small.write_folder(path, config, weights)
    tokenizer.save(str(path / "tokenizer.json"))
    for name, content in files.items():
        (path / name).write_text(json.dumps(content))
    return path


def test_greedy_replies_follow_the_settings_as_transformers_does(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    def reply(**settings):
        settings = {"do_sample": False, "eos_token_id": 2, "max_length": 60} | settings
        folder = folder_with(tmp_path, byte_level("gpt-2", small.VOCABULARY), {"generation_config.json": settings})
        theirs = (
            AutoModelForCausalLM.from_pretrained(folder).generate(torch.tensor([PROMPT]))[0, len(PROMPT) :].tolist()
        )
        ours = package.load_language_model(folder).generate(PROMPT)
        assert ours.tokens == (theirs[:-1] if ours.finish_reason == "end" else theirs), settings
        return theirs

    plain = reply()
    for settings in [
        {"repetition_penalty": 1.4, "sequence_bias": [[[plain[0]], 2.0], [plain[1:3], -3.0]]},
        {"suppress_tokens": plain[2:4], "begin_suppress_tokens": plain[:1], "max_new_tokens": 30},
        {"bad_words_ids": [plain[3:5]], "no_repeat_ngram_size": 1},
        {"eos_token_id": [2, plain[1], plain[6]], "min_new_tokens": 1},
        {"eos_token_id": [2, plain[1], plain[6]], "min_length": 9},
    ]:
        assert reply(**settings) != plain


@pytest.mark.parametrize(
    ("style", "settings"),
    [
        ("gpt-2", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
        (
            "gpt-2",
            {"added_tokens_decoder": {"299": {"content": "<tool>"}, "300": {"content": "<new>", "lstrip": True}}},
        ),
        ("gpt-2", {"pad_token": "<pad>", "image_token": "<new>", "additional_special_tokens": ["Hello"]}),
        ("prepend", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}),
        ("prepend", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
        ("metaspace", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
        ("replace", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": True, "legacy": False}),
    ],
)
def test_tokenizer_settings(planish, tmp_path, style, settings):
    from transformers import AutoTokenizer

    tokenizer = byte_level(style, 300) if style == "gpt-2" else marked_spaces(style, small.VOCABULARY)
    files = {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"} | settings}
    folder = folder_with(tmp_path / "model", tokenizer, files)
    text = "a <tool> <new> b<pad></s>c ".join(AWKWARD)
    expected = AutoTokenizer.from_pretrained(folder).encode(text, add_special_tokens=False)
    assert planish.json("tokenize", folder, "-p", text)["ids"] == expected
