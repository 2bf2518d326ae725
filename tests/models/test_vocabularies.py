"""Real vocabularies, and each name of a pre-tokenizer, against llama.cpp and the tokenizers package."""

import json
import re
import unicodedata
from pathlib import Path

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer

from support import llama_cpp_files, small_models
from support import small_tokenizers as small
from support.chats import byte_vocabulary, write_gguf
from support.llama_cpp_files import LlamaVocabulary

pytestmark = pytest.mark.models

PUBLISHED = ["command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4", "gpt-2", "llama-bpe", "llama-spm"]
PUBLISHED += ["mpt", "phi-3", "qwen2", "qwen35", "refact", "starcoder"]
UNPUBLISHED = ["aquila", "baichuan", "gpt-neox"]
ENCODERS = ["bert-bge", "nomic-bert-moe"]
SEPARATOR = "\n__ggml_vocab_test__\n"
# llama.cpp only approximates some models' patterns, and Planish follows the models. These match where the two differ.
CAPITALS, SPACED_DIGITS = "[A-Z]", r"(?<=\s)[\d\u00b2\u00bd]+"
APPROXIMATED = dict.fromkeys(["kimi-k2", "flint", "youtu"], CAPITALS)
APPROXIMATED |= dict.fromkeys(["deepseek-coder", "deepseek-llm"], "\u3000")
APPROXIMATED |= dict.fromkeys(["tiny_aya", "cohere2moe"], r"[A-Z\d\u00b2\u00bd]")
APPROXIMATED |= {"afmoe": SPACED_DIGITS, "falcon": r"[^\0-\x7f]|(?<![0-9]) +(?=[^\0-\x7f]*[0-9])"}
# llama.cpp never applies NFC.
TEXT = unicodedata.normalize("NFC", "".join([*small.AWKWARD, *small.random_texts(3, 300)]))


def ids_of(planish, model, text):
    (planish.folder / "text").write_bytes(text.encode())
    return planish.json("tokenize", model, "-f", "text")["ids"]


def text_for(name):
    return re.sub(APPROXIMATED[name], "", TEXT) if name in APPROXIMATED else TEXT


def vocabulary(name):
    return llama_cpp_files.folder() / f"ggml-vocab-{name}.gguf"


def test_no_vocabulary_is_left_out():
    assert set(llama_cpp_files.folder().glob("*.gguf")) == set(map(vocabulary, PUBLISHED + UNPUBLISHED + ENCODERS))


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_ids(planish, name):
    texts = Path(f"{vocabulary(name)}.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    lines = Path(f"{vocabulary(name)}.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        assert ids_of(planish, vocabulary(name), text) == list(map(int, line.split())), ascii(text)


@pytest.mark.parametrize("name", PUBLISHED + UNPUBLISHED)
def test_awkward_text_as_in_llama_cpp(planish, name):
    named = vocabulary(name)
    if name == "gpt-neox":
        # The file names no pre-tokenizer. We take its family's, where llama.cpp warns that its default is wrong.
        fields = gguf.GGUFReader(named).fields.items()
        keys = {key: field.contents() for key, field in fields if key.startswith("tokenizer.")}
        named = write_gguf(planish.folder / "named.gguf", keys | {"tokenizer.ggml.pre": "olmo"})
    text = TEXT + "".join("\n" * count + "a" for count in range(70))
    assert ids_of(planish, vocabulary(name), text) == LlamaVocabulary(named).encode(text)


def test_each_name_cuts_as_in_llama_cpp(planish):
    model = json.loads(small.byte_level("gpt-2", 1500).to_str())["model"]
    keys = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": sorted(model["vocab"], key=model["vocab"].get),
        "tokenizer.ggml.merges": list(map(" ".join, model["merges"])),
    }
    unknown = write_gguf(planish.folder / "v.gguf", byte_vocabulary("-") | {"tokenizer.ggml.pre": "?"})
    names = re.search("known ones are (.*)", planish.error("tokenize", unknown, "-p", "a"))[1].split(", ")
    assert len(names) > 70
    differing = []
    for name in set(names) - {"default", "gemma4", "sarvam-moe", "domyn-small"}:
        file = write_gguf(planish.folder / f"{name}.gguf", keys | {"tokenizer.ggml.pre": name})
        text = text_for(name)
        if ids_of(planish, file, text) != LlamaVocabulary(file).encode(text):
            differing.append(name)
    assert not differing


@pytest.mark.parametrize("name", small.BYTE_LEVEL)
def test_llama_cpp_tokenises_a_converted_folder_alike(planish, make_folder, name):
    oracle = small.byte_level(name, 1000)
    planish("convert", make_folder({"tokenizer.json": oracle.to_str()}, 1000), "model.gguf")
    assert LlamaVocabulary(planish.folder / "model.gguf").encode(text_for(name)) == oracle.encode(text_for(name)).ids


@pytest.mark.parametrize("name", ["ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM3-3B"])
def test_a_published_tokenizer_from_its_folder_and_converted(planish, make_folder, name):
    from huggingface_hub import hf_hub_download

    files = {
        file: Path(hf_hub_download(name, file)).read_text() for file in ["tokenizer.json", "tokenizer_config.json"]
    }
    oracle = Tokenizer.from_str(files["tokenizer.json"])
    folder = make_folder(files, oracle.get_vocab_size())
    planish("convert", folder, "model.gguf")
    text = TEXT + "a  1\n\n2" + "".join(token.content for token in oracle.get_added_tokens_decoder().values())
    expected = oracle.encode(text, add_special_tokens=False).ids
    assert ids_of(planish, folder, text) == expected
    assert ids_of(planish, "model.gguf", text) == expected
    assert LlamaVocabulary(planish.folder / "model.gguf").encode(text) == expected


def test_gemma_4_from_a_folder_and_converted(planish):
    """The folder is made from llama.cpp's vocabulary, with the steps that transformers' class gives it."""
    from transformers import GemmaTokenizer

    fields = gguf.GGUFReader(vocabulary("gemma-4")).fields
    tokens, merges = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "merges"))
    oracle = GemmaTokenizer({token: i for i, token in enumerate(tokens)}, [tuple(merge.split(" ")) for merge in merges])
    config, weights, _ = small_models.recorded("gemma4_text-experts")
    for name, weight in weights.items():
        if "embed_tokens" in name or "lm_head" in name:
            weights[name] = np.zeros((len(tokens), weight.shape[1]), np.float16)
    sizes = {key: len(tokens) for key in config if key.startswith("vocab_size")}
    folder = small_models.write_folder(planish.folder / "gemma", config | sizes, weights)
    oracle.save_pretrained(folder)
    planish("convert", folder, "model.gguf")
    text = TEXT + "".join("\n" * count + "a" for count in range(70))
    expected = oracle.encode(text, add_special_tokens=False)
    assert ids_of(planish, folder, text) == expected
    assert ids_of(planish, "model.gguf", text) == expected
    converted = LlamaVocabulary(planish.folder / "model.gguf")
    assert (converted.model.metadata()["tokenizer.ggml.model"], converted.encode(text)) == ("gemma4", expected)
