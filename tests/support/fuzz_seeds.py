"""Writes the inputs that the fuzzers of fuzz/ start from, other than the tensor files that the tests leave.

PYTHONPATH=.:tests python -m support.fuzz_seeds FOLDER
"""

import argparse
import collections
import copy
import io
import itertools
import json
import math
import struct
import sys
import tempfile
import types
import zlib
from pathlib import Path

import gguf
import numpy as np
import onnx
import sentencepiece
from PIL import Image
from text.test_templates import SNIPPETS
from tosa.test_datagen import description_of
from tosa.test_generate import DOT_PRODUCTS
from tosa.test_verdicts import MODES

from bench.tosa_libraries import BITS, config_of
from support import node_tests, small_models, small_tokenizers, torch_files

LONGEST = 32768


def packed(files, text=""):
    """As fuzz/packed_folder.h has it."""
    parts = [text.encode()]
    for name, content in files.items():
        parts += [f"\n=== {name}\n".encode(), content if isinstance(content, bytes) else compact(content)]
    return b"".join(parts)


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def gguf_header(architecture, keys, shapes=()):
    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, architecture)
        for key, value in keys.items():
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        for name, shape in shapes:
            writer.add_tensor_info(name, shape, "f4", 4 * math.prod(shape), gguf.GGMLQuantizationType.F32)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        return Path(file.name).read_bytes()


def onnx_seeds():
    """A few node tests of each operator: as they are, with free sizes, and with their small inputs as weights."""
    by_operator = {}
    for name, case in node_tests.load_cases().items():
        if "expanded" not in name:
            by_operator.setdefault(case.model.graph.node[-1].op_type, []).append(case)
    for cases in by_operator.values():
        for case in cases[:: math.ceil(len(cases) / 4)]:
            model = copy.deepcopy(case.model)
            for declared, value in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
                if getattr(value, "size", math.inf) <= 32 and value.dtype.kind in "biuf":
                    model.graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
            yield model.SerializeToString()
        model = copy.deepcopy(cases[0].model)
        for declared in model.graph.input[:1]:
            for axis, size in enumerate(declared.type.tensor_type.shape.dim):
                size.dim_param = f"n{axis}"
        yield model.SerializeToString()


def pickle_seeds():
    """The tests' own checkpoints from before zip are too long."""
    names = {}
    for module, member in [("torch", "FloatStorage"), ("torch._utils", "_rebuild_tensor_v2")]:
        names[member] = type(member, (), {"__module__": module})
        setattr(sys.modules.setdefault(module, types.ModuleType(module)), member, names[member])
    storage = np.arange(6, dtype="f4")
    views = [torch_files.view(names, storage, 1, (2, 2), strides) for strides in [(2, 1), (1, 2), (0, 1)]]
    module = argparse.Namespace(_parameters=collections.OrderedDict(w=views[0]), _modules={}, training=True)
    roots = [views[0], {"w": views, 7: storage}, module, {"a": [1, 2], "b": [0.5], "c": ("x", None), "d": {1}}]
    with tempfile.NamedTemporaryFile() as file:
        for root, protocol in itertools.product(roots, (1, 2, 5)):
            torch_files.save(Path(file.name), root, names, protocol, zipped=False)
            yield Path(file.name).read_bytes()
    del sys.modules["torch"], sys.modules["torch._utils"]


def template_seeds():
    yield from (snippet.encode() for snippet in SNIPPETS)


def cut_down(tokenizer):
    """Few enough tokens for a change to be likely to matter."""
    whole = json.loads(tokenizer.to_str())
    kept = [*small_tokenizers.SPECIALS, *"abeht\u0120\u2581", "<0x0A>", "th", "he", "the", "\u0120t", "\u2581t"]
    merges = [["t", "h"], ["h", "e"], ["th", "e"], ["\u0120", "t"], ["\u2581", "t"]]
    whole["model"] |= {"vocab": {token: number for number, token in enumerate(kept)}, "merges": merges}
    for token in whole["added_tokens"]:
        token["id"] = min(token["id"], len(kept))
    return whole


def tokenizer_seeds():
    texts = itertools.cycle(f"the <s> {text} <tool> " for text in small_tokenizers.AWKWARD)
    settings = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "add_bos_token": True}
    settings |= {"added_tokens_decoder": {"20": {"content": "<tool>", "special": True, "lstrip": True}}}
    settings |= {"chat_template": [{"name": "default", "template": "a"}]}
    generation = {"eos_token_id": [2, 3], "top_k": 2, "bad_words_ids": [[0, 1]], "no_repeat_ngram_size": 2}
    others = {"tokenizer_config.json": settings, "generation_config.json": generation}
    for name in [*small_tokenizers.BYTE_LEVEL, "prepend", "metaspace", "replace"]:
        make = small_tokenizers.byte_level if name in small_tokenizers.BYTE_LEVEL else small_tokenizers.marked_spaces
        whole = cut_down(make(name, 320))
        yield packed({"tokenizer.json": whole}, next(texts))
    first = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}
    first |= {"special_tokens": {"<s>": {"ids": [1]}}}
    yield packed({"tokenizer.json": whole | {"post_processor": {"type": "Sequence", "processors": [first]}}} | others)

    tokens, merges = list(whole["model"]["vocab"]), [" ".join(pair) for pair in whole["model"]["merges"]]
    files = {"vocab.json": whole["model"]["vocab"], "merges.txt": "\n".join(["#version", *merges]).encode()}
    yield packed(files | others, next(texts))

    keys = {"tokens": tokens, "merges": merges, "scores": [float(-i) for i in range(len(tokens))], "bos_token_id": 1}
    keys |= {"token_type": [2, 3, 3, 4, 5, *[1] * 5, 6, *[1] * 5], "eot_token_id": 2, "add_space_prefix": True}
    for model, rules in [
        ("llama", "default"),
        ("gemma4", "gemma4"),
        *(("gpt2", name) for name in ("tekken", "gpt-4o", "falcon", "qwen2")),
    ]:
        named = {f"tokenizer.ggml.{key}": value for key, value in (keys | {"model": model, "pre": rules}).items()}
        yield packed({"model.gguf": gguf_header("phi3", named)}, next(texts))

    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(small_tokenizers.AWKWARD[:2]),
        model_writer=file,
        model_type="bpe",
        vocab_size=60,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    yield packed({"tokenizer.model": file.getvalue()}, next(texts))
    yield packed({"tokenizer.model": file.getvalue()} | others, next(texts))


def safetensors_header(shapes):
    entries, end = {}, 0
    for name, shape in shapes.items():
        entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": [end, end := end + 4 * math.prod(shape)]}
    return struct.pack("<Q", len(compact(entries))) + compact(entries)


def language_file_seeds():
    layer = {f"attn_{name}": [8, 8] for name in ("q", "k", "v", "output")} | {"attn_norm": [8], "ffn_norm": [8]}
    layer |= {f"ffn_{name}": [8, 8] for name in ("gate", "up", "down")}
    shapes = {"token_embd": [4, 8], "output_norm": [8]} | {f"blk.0.{name}": shape for name, shape in layer.items()}
    keys = {"context_length": 16, "embedding_length": 8, "feed_forward_length": 8, "block_count": 1}
    keys |= {"attention.head_count": 2, "attention.layer_norm_rms_epsilon": 1e-5, "attention.sliding_window": 4}
    keys |= {"rope.scaling.type": "yarn", "rope.scaling.factor": 2.0, "rope.dimension_count": 4}
    tensors = [(f"{name}.weight", shape) for name, shape in shapes.items()]
    yield packed({"model.gguf": gguf_header("llama", {f"llama.{key}": value for key, value in keys.items()}, tensors)})


def legacy_file(fields, shapes):
    """In ggml's first container, with four tokens."""
    content = b"lmgg" + struct.pack(f"<{len(fields)}I", *fields)
    content += b"".join(struct.pack("<I", len(token)) + token for token in (b"a", b"b", b"ab", b"<|endoftext|>"))
    for name, shape in shapes.items():
        content += struct.pack(f"<{3 + len(shape)}I", len(shape), len(name), 0, *shape[::-1])
        content += name.encode() + bytes(4 * math.prod(shape))
    return content


def legacy_seeds():
    layer = [f"attention.w{name}" for name in "qkvo"] + [f"feed_forward.w{name}" for name in "123"]
    shapes = {f"layers.0.{name}.weight": [2, 2] for name in layer}
    shapes |= {f"{name}.weight": [2] for name in ("norm", "layers.0.attention_norm", "layers.0.ffn_norm")}
    shapes |= {"tok_embeddings.weight": [4, 2], "output.weight": [4, 2]}
    yield packed({"model.bin": legacy_file([4, 2, 1, 1, 1, 2, 0], shapes)})
    shapes = {"model/wte": [4, 2], "model/wpe": [8, 2], "model/h0/attn/c_attn/w": [6, 2], "model/h0/mlp/c_fc/w": [8, 2]}
    yield packed({"model.bin": legacy_file([4, 8, 2, 1, 1, 0, 4], shapes)})


def model_seeds():
    for line in small_models.RECORD.read_text().splitlines():
        entry = json.loads(line)
        # One layer keeps the weights' header short beside the configuration.
        shapes = {name: shape for name, shape in entry["shapes"].items() if ".1." not in name}
        layers = {key: 1 for key in ("num_hidden_layers", "n_layer", "n_layers") if key in entry["config"]}
        yield packed({"config.json": entry["config"] | layers, "model.safetensors": safetensors_header(shapes)})
    index = {"weight_map": dict.fromkeys(shapes, "a.safetensors")}
    files = {"model.safetensors.index.json": index, "a.safetensors": safetensors_header(shapes)}
    yield packed({"config.json": entry["config"] | layers} | files)
    trained = {"input_size": [3, 224, 224], "crop_pct": 0.9, "interpolation": "bicubic", "mean": [0.5] * 3}
    timm = {"architecture": "resnet18", "pretrained_cfg": trained}
    yield packed({"config.json": timm, "model.safetensors": safetensors_header({"conv1.weight": [64, 3, 7, 7]})})
    yield from language_file_seeds()
    yield from legacy_seeds()
    for kind in ("JPEG", "PNG"):
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x112] = 6
        Image.new("RGB", (1, 1)).save(file, kind, exif=exif)
        yield file.getvalue()
    yield b"data=Nx3x224xW"


def tosa_seeds():
    kinds = itertools.cycle(BITS)
    random = {"generator": "PSEUDO_RANDOM", "pseudo_random_info": {"rng_seed": 7, "range": ["0", "9"], "round": True}}
    inputs = [random | {"data_type": kind} for kind in BITS]
    inputs += [random | {"op": "SCATTER", "input_pos": 1, "data_type": "INT32"}]
    inputs += [{"generator": "FULL_RANGE", "data_type": "FP16", "full_range_info": {"start_val": 3}}]
    inputs += [{"generator": "FIXED_DATA", "data_type": kind, "fixed_data_info": {"data": [1]}} for kind in BITS]
    for name in ("EQUAL", "ADD", "MUL", "POW", "INTDIV", "RESCALE", "ABS", "LOGICAL_LEFT_SHIFT"):
        special = {"generator": "SPECIAL", "op": name, "special_info": {"start_idx": 1, "special_test_set": "DEFAULT"}}
        inputs += [special | {"data_type": next(kinds)} for _ in range(4)]
    for number, (name, (ranks, kernel)) in enumerate(DOT_PRODUCTS.items()):
        info = {"s": number % 6, "ks": 6, "acc_type": "FP32", "axis": 1, "kernel": [2] * max(kernel, 2)}
        dot = {"generator": "DOT_PRODUCT", "op": name, "data_type": "FP32", "dot_product_info": info}
        inputs += [dot | {"input_pos": position, "shape": [2] * rank} for position, rank in enumerate(ranks)]
    for number, entry in enumerate(inputs):
        config = config_of({"shape": [3, 5]} | entry)
        yield compact(description_of(config["tensors"]) if number % 3 == 0 else config)
    rescale = {"mode": "RESCALE_INEXACT", "data_type": "INT8", "rescale_inexact_info": {"unsigned_data": True}}
    for entry in [rescale, *(mode | {"data_type": kind} for mode in MODES.values() for kind in ("FP32", "FP8E4M3"))]:
        yield compact({"version": "0.1", "tensors": {"y": entry}})


def parameter_seeds():
    views = {"from": {"buffer": 0, "offset": 1, "strides": [1, 2]}, "to": {"buffer": 1, "offset": 0, "strides": [3, 1]}}
    plain = {"name": "w", "dtype": "f16", "stored": "f32", "shape": [2, 3], "offset": 32}
    copy = {"shape": [2, 3]} | views
    scaled = copy | {"times": [{"buffer": 0, "offset": 6, "strides": [1, 0]}]}
    for entry in plain, *(plain | {"buffers": [8, 6], "copies": [each]} for each in (copy, scaled)):
        directory = compact({"tensors": [entry]})
        body = bytes(32) + directory + struct.pack("<2Q", len(directory), 2) + b"PLANISHD"
        yield b"PLANISHP" + struct.pack("<3Q", 1, 0, 32 + len(body)) + body


def main(folder):
    for seeds in (onnx_seeds, parameter_seeds, pickle_seeds, template_seeds, tokenizer_seeds, model_seeds, tosa_seeds):
        home = folder / seeds.__name__.removesuffix("_seeds")
        home.mkdir(parents=True, exist_ok=True)
        for seed in seeds():
            if len(seed) <= LONGEST:
                (home / f"{zlib.crc32(seed):08x}").write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
