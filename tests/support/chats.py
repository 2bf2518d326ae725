"""Files that hold only a vocabulary and a chat template, and jinja2 as transformers sets it up."""

import json
from datetime import datetime

import gguf
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import pre_tokenizers

ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())


def write_gguf(path, keys, tensors=()):
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if key.endswith("_id") else kind)
    for tensor in tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def byte_vocabulary(template, controls=("<s>", "</s>"), kind=gguf.TokenType.CONTROL):
    """GGUF's keys for `controls`, which are the first tokens, and then a token for each byte."""
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": [*controls, *ALPHABET, "hi"],
        "tokenizer.ggml.token_type": [int(kind)] * len(controls) + [1] * 257,
        "tokenizer.ggml.merges": ["h i"],
        "tokenizer.chat_template": template,
    }


def raise_exception(message):
    raise ValueError(message)


def render(template, messages):
    oracle = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    oracle.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    oracle.globals |= {"raise_exception": raise_exception, "strftime_now": lambda form: datetime.now().strftime(form)}
    return oracle.from_string(template).render(
        messages=messages, bos_token="<s>", eos_token="</s>", add_generation_prompt=True, tools=None
    )
