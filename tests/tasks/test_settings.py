"""tokenizer_config.json and generation_config.json. tests/models holds the same settings to transformers itself."""

import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, normalizers, processors

import planish as package
from support import small_tokenizers as small

ROOT = Path(__file__).resolve().parents[2]
PROMPT = [1, 40, 50, 60]
END = 2
SAMPLING = {"do_sample": True, "temperature": 1.6, "top_p": 0.9, "repetition_penalty": 1.2}
# What transformers takes for the keys that SAMPLING leaves out, and its penalty on the whole text.
AS_OPTIONS = {"temperature": 1.6, "top_p": 0.9, "repeat_penalty": 1.2, "top_k": 50, "min_p": 0, "repeat_window": 0}


@pytest.fixture(scope="module")
def plain(chat_folder):
    return package.load_language_model(chat_folder)


@pytest.fixture(scope="module")
def with_settings(make_folder, chat_files):
    return lambda **settings: make_folder(chat_files | {"generation_config.json": json.dumps(settings)})


@pytest.fixture(scope="module")
def sampling_folder(with_settings):
    return with_settings(**SAMPLING, max_new_tokens=30)


def test_sampling_defaults_survive_convert_and_compile_and_options_win(planish, plain, sampling_folder):
    planish("convert", sampling_folder, "model.gguf")
    planish("compile", "model.gguf", "-o", "model.so")
    expected = plain.generate("Hi", seed=1, max_tokens=30, **AS_OPTIONS)
    usual = plain.generate("Hi", seed=1, max_tokens=30)
    assert expected.tokens != usual.tokens
    model = package.load_language_model(planish.folder / "model.so")
    assert model.generate("Hi", seed=1).tokens == expected.tokens
    assert planish.json("generate", "model.so", "-p", "Hi", "--seed=1")["ids"] == expected.tokens
    # Each of these is also Planish's own default.
    given = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1}
    assert model.generate("Hi", seed=1, **given).tokens == usual.tokens
    assert model.generate("Hi", seed=1, max_tokens=30, ignore_model_settings=True).tokens == usual.tokens
    assert model.generate("Hi", seed=1, max_tokens=-1).finish_reason != "length"

    source = planish.folder / "program.c"
    source.write_text(C_PROGRAM)
    libraries = planish.binary.parents[1] / "lib"
    flags = ["-Wall", "-Wextra", "-Werror", "-I", ROOT / "include", "-L", libraries, f"-Wl,-rpath,{libraries}"]
    subprocess.run(["cc", source, *flags, "-lplanish_text", "-o", planish.folder / "program"], check=True)
    chat = model.chat([{"role": "user", "content": "Hi"}], seed=1)
    printed = subprocess.check_output([planish.folder / "program"], cwd=planish.folder).decode()
    assert printed == expected.text + usual.text + chat.text


C_PROGRAM = r"""
#include <planish/text.h>
#include <stddef.h>
#include <stdio.h>

static int print(void* stream, const char* piece, size_t length) { return fwrite(piece, 1, length, stream) != length; }

int main(void) {
  planish_text_model* model = NULL;
  planish_text_options options = PLANISH_TEXT_DEFAULTS;
  /* As a program that was compiled for 0.1.0 has them. */
  planish_text_options old = {offsetof(planish_text_options, ignore_model_settings), 30, 0.8, 40, 0.95, 0.05, 1, 64, 1,
                              NULL, 0};
  options.seed = 1;
  return planish_text_open("./model.so", NULL, 0, &model) ||
         planish_text_generate(model, "Hi", &options, print, stdout) ||
         planish_text_generate(model, "Hi", &old, print, stdout) ||
         planish_text_chat_json(model, "[{\"role\": \"user\", \"content\": \"Hi\"}]", &options, print, stdout);
}
"""


def test_bans_biases_and_lengths(plain, with_settings):
    ranked = [int(token) for token in np.argsort(-plain.logits(PROMPT))]
    settings = {"do_sample": False, "max_length": 44, "min_new_tokens": 9, "no_repeat_ngram_size": 2}
    settings |= {"suppress_tokens": ranked[:1], "begin_suppress_tokens": ranked[1:2], "eos_token_id": [END, ranked[3]]}
    settings |= {"bad_words_ids": [[PROMPT[-1], ranked[2]]], "sequence_bias": [[[ranked[1]], 1.5]]}
    tokens = list(PROMPT)
    while len(tokens) < 44:
        logits = plain.logits(tokens).copy()
        logits[ranked[1]] += 1.5
        logits[[after for before, after in itertools.pairwise(tokens) if before == tokens[-1]]] = -np.inf
        logits[ranked[: 2 if tokens == PROMPT else 1]] = -np.inf
        logits[[ranked[2]] if tokens[-1] == PROMPT[-1] else []] = -np.inf
        logits[[END, ranked[3]] if len(tokens) < len(PROMPT) + 9 else []] = -np.inf
        if logits.argmax() in (END, ranked[3]):
            break
        tokens.append(int(logits.argmax()))
    assert tokens[len(PROMPT)] not in ranked[:4]
    assert package.load_language_model(with_settings(**settings)).generate(PROMPT).tokens == tokens[len(PROMPT) :]


def test_config_json_stands_in_but_for_the_defaults_that_it_spells_out(make_folder, chat_files, plain):
    folder = make_folder(chat_files, do_sample=False, max_length=20, top_k=50, repetition_penalty=1.5)
    expected = plain.generate(PROMPT, seed=1, repeat_penalty=1.5, repeat_window=0)
    assert len(expected.tokens) > 20
    assert package.load_language_model(folder).generate(PROMPT, seed=1).tokens == expected.tokens


def test_what_is_not_built_is_refused_by_name_when_a_reply_needs_it(plain, with_settings):
    model = package.load_language_model(with_settings(num_beams=4, novelty=1, typical_p=0.5, eta_cutoff=0, use_cache=1))
    np.testing.assert_array_equal(model.logits([5]), plain.logits([5]))
    with pytest.raises(package.Error, match=r"num_beams = 4, novelty = 1, typical_p = 0\.5, which"):
        model.generate(PROMPT)
    assert model.generate(PROMPT, seed=1, ignore_model_settings=True).tokens == plain.generate(PROMPT, seed=1).tokens


def test_tokens_of_the_settings_are_added(planish, make_folder):
    oracle = small.byte_level("gpt-2", 300)
    files = {"tokenizer.json": oracle.to_str()}
    flagged = {"content": "<tool>", "lstrip": False, "rstrip": True, "normalized": False}
    decoder = {"added_tokens_decoder": {"299": flagged, "300": {"content": "<new>", "special": True}}}
    oracle.add_tokens([AddedToken(**flagged), AddedToken("<new>", special=True), AddedToken("<pad>", special=True)])
    text = "a <tool> b<new> <pad>"
    folder = make_folder(files | {"tokenizer_config.json": json.dumps(decoder | {"pad_token": "<pad>"})})
    assert planish.json("tokenize", folder, "-p", text)["ids"] == oracle.encode(text).ids
    older = {"added_tokens.json": '{"<new>": 300}', "special_tokens_map.json": '{"pad_token": {"content": "<pad>"}}'}
    assert planish.json("tokenize", make_folder(files | older), "-p", "<new><pad>")["ids"] == [300, 301]
    folder = make_folder(files | {"tokenizer_config.json": '{"split_special_tokens": true}'})
    assert "split_special_tokens" in planish.error("tokenize", folder, "-p", "a")


@pytest.mark.parametrize("is_fast", [False, True])
def test_add_prefix_space(planish, make_folder, tmp_path, is_fast):
    oracle = small.byte_level("gpt-2", 300)
    oracle.model.save(str(tmp_path))
    oracle.save(str(tmp_path / "tokenizer.json"))
    files = {
        name: (tmp_path / name).read_bytes() for name in ["vocab.json", "merges.txt"] + ["tokenizer.json"] * is_fast
    }
    files["tokenizer_config.json"] = json.dumps({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True})
    assert planish.json("tokenize", make_folder(files), "-p", "Hello")["ids"] == oracle.encode(" Hello").ids


def test_the_post_processor_frames_a_prompt(make_folder, chat_files, plain):
    oracle = Tokenizer.from_str(chat_files["tokenizer.json"])
    specials = [("<unk>", 0), ("<s>", 1), ("</s>", 2)]
    oracle.post_processor = processors.TemplateProcessing("<s> <unk> $A </s>", special_tokens=specials)
    reply = package.load_language_model(make_folder({"tokenizer.json": oracle.to_str()})).generate("Hi", seed=1)
    assert reply.prompt_tokens == len(oracle.encode("Hi").ids)
    assert reply.tokens == plain.generate(oracle.encode("Hi").ids, seed=1).tokens


def test_every_key_of_a_message_reaches_the_template_as_text(make_folder, chat_files):
    tokenizer = Tokenizer.from_str(chat_files["tokenizer.json"])
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.add_special_tokens([AddedToken("</s>", normalized=True)])
    settings = {"chat_template": "{{ pad_token }}{{ messages | tojson }}", "pad_token": "<unk>"}
    model = package.load_language_model(
        make_folder({"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps(settings)})
    )
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [{"arguments": {"z": 1, "a": [1.5, True]}}]},
        {"role": "tool", "name": "</s>", "tool_call_id": "caf\u00e9", "content": "4"},
    ]
    said = json.dumps(messages, ensure_ascii=False)
    assert model.chat_prompt(messages) == "<unk>" + said
    tokenizer.encode_special_tokens = True
    expected = [1, 0, *tokenizer.encode(said, add_special_tokens=False).ids]
    assert model.chat(messages, seed=1).tokens == model.generate(expected, seed=1).tokens
    with pytest.raises(package.Error, match="control token '</s>'"):
        model.chat([{"role": "user", "content": "\uff1c/s\uff1e"}])
    with pytest.raises(package.Error, match="message 0 needs"):
        model.chat([{"role": "user"}])
    with pytest.raises(TypeError, match="JSON"):
        model.chat([{"role": "user", "content": object()}])
