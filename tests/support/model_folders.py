"""Fixtures that make Hugging Face folders of a small language model."""

import json

import pytest
from tokenizers.processors import TemplateProcessing

from support import small_models as small
from support.small_tokenizers import byte_level

TEMPLATE = (
    "{{ bos_token }}{% for each in messages %}{{ each.role }}: {{ each.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@pytest.fixture(scope="session")
def make_folder(tmp_path_factory):
    """A small Llama with room for `size` tokens, and the given files."""

    def make(files, size=small.VOCABULARY, **changes):
        config, weights, _ = small.recorded("llama")
        weights |= small.seeded_weights(
            dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], (size, small.WIDTH))
        )
        folder = small.write_folder(tmp_path_factory.mktemp("model"), config | {"vocab_size": size} | changes, weights)
        for name, content in files.items():
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return make


@pytest.fixture(scope="session")
def chat_files():
    tokenizer = byte_level("gpt-2", small.VOCABULARY)
    tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps({"chat_template": TEMPLATE})}


@pytest.fixture(scope="session")
def chat_folder(make_folder, chat_files):
    return make_folder(chat_files)
