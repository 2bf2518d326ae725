"""Input that is past each limit of docs/limits.md, for bench/limits.py and for the tests.

Where a reader has to count, the input is made of the smallest items there are, and passes the limit only at its end.
"""

import io
import json
import math
import os
import struct
import subprocess
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

PLANISH = Path(__file__).resolve().parent.parent / "build/bin/planish"
HEADER, TENSORS, VALUES, NESTING, RANK, NAME = 100_000_000, 1_000_000, 10_000_000, 64, 64, 65_000

# Writes the input into a folder, and gives the command that refuses it there. It is also given Planish's path.
Command = Callable[[Path, Path], list[str]]


@dataclass
class Case:
    name: str
    message: str
    command: Command


def on_file(content: Callable[[], bytes], *arguments: str) -> Command:
    def command(folder: Path, planish: Path) -> list[str]:
        (folder / "input").write_bytes(content())
        return [str(planish), *arguments, "input"]

    return command


def gguf(tensors: int, keys: int, rest: bytes) -> bytes:
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def counted(text: bytes) -> bytes:
    return struct.pack("<Q", len(text)) + text


def gguf_array(kind: int, count: int, items: bytes) -> bytes:
    return struct.pack("<IQ", kind, count) + items


def gguf_arrays(*arrays: bytes) -> bytes:
    return gguf(0, len(arrays), b"".join(counted(b"%d" % i) + b"\x09\0\0\0" + each for i, each in enumerate(arrays)))


def ggml(tokens: int, rest: bytes) -> bytes:
    return b"lmgg" + struct.pack("<7I", tokens, 1, 1, 1, 1, 1, 0) + rest


def json_object(count: int, value: bytes) -> bytes:
    return b"{" + b",".join(b'"%x":%s' % (i, value) for i in range(count)) + b"}"


def safetensors_entry(name: str, shape: list[int]) -> bytes:
    entry = {name: {"dtype": "U8", "shape": shape, "data_offsets": [0, math.prod(shape)]}}
    return counted(json.dumps(entry).encode()) + bytes(math.prod(shape))


def npy(header: bytes) -> bytes:
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def zip_directory(count: int) -> bytes:
    """Its end does not say how many members it has."""
    entries = (b"PK\1\2" + bytes(42)) * count
    return b"PK\3\4" + entries + b"PK\5\6" + bytes(8) + struct.pack("<IIH", len(entries), 4, 0)


def tvm(count: int, names: bytes) -> bytes:
    return struct.pack("<3Q", 0xF7E58D4F05049CB7, 0, count) + names


def checkpoint(pickle: bytes) -> bytes:
    """From before zip, with no storage."""
    return b"\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.N." + pickle + b".]."


def shared(value: bytes, width: int, depth: int, padding: int = 100_000) -> bytes:
    """Tuples that hold the same value `width` times."""
    level = b"q\0" + b"0(" + b"h\0" * width + b"t"
    return checkpoint(b"B" + struct.pack("<I", padding) + bytes(padding) + b"0" + value + level * depth)


def field(number: int, content: bytes) -> bytes:
    size, length = len(content), b""
    while size >= 128:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def onnx_graph(graph: bytes) -> bytes:
    return b"\x08\x08" + field(7, graph)


def nested_graph(depth: int) -> bytes:
    return field(1, field(5, field(6, nested_graph(depth - 1)))) if depth else b""


ENTRY = b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
SHORT, LONG = 16, NAME + 1
TENSOR = b"ctorch._utils\n_rebuild_tensor\n)R"

# By limit, then by format.
FILES: dict[tuple[str, str], dict[str, Callable[[], bytes]]] = {
    ("header", f"bytes of header is over the limit of {HEADER}"): {
        "safetensors": lambda: counted(b"{}" + b" " * HEADER),
        "shard index": lambda: b"{}" + b" " * HEADER,
        "npy": lambda: npy(b" " * (HEADER + 1)),
        "GGUF": lambda: gguf_arrays(gguf_array(8, HEADER // 24 + 1, counted(bytes(SHORT)) * (HEADER // 24 + 1))),
        "GGML": lambda: ggml(HEADER // 20 + 1, (struct.pack("<I", SHORT) + bytes(SHORT)) * (HEADER // 20 + 1)),
        "TVM": lambda: tvm(TENSORS, counted(bytes(93)) * TENSORS),
        "pickle": lambda: checkpoint((b"U\x10" + bytes(SHORT)) * (HEADER // 18 + 1)),
        "zip": lambda: zip_directory(HEADER // 46 + 1),
    },
    ("tensors", f"is over the limit of {TENSORS}"): {
        "safetensors": lambda: counted(json_object(TENSORS + 2, ENTRY)),
        "shard index": lambda: b'{"weight_map":' + json_object(TENSORS + 1, b'"a"') + b"}",
        "GGUF": lambda: gguf(TENSORS + 1, 0, bytes(24) * (TENSORS + 1)),
        "GGML": lambda: ggml(0, (struct.pack("<3I", 0, 1, 0) + b"w" + bytes(4)) * (TENSORS + 1)),
        "TVM": lambda: tvm(TENSORS + 1, counted(b"w") * (TENSORS + 1)),
        "pickle": lambda: shared(TENSOR, 101, 3),
        "zip": lambda: zip_directory(TENSORS + 1),
        "ONNX": lambda: onnx_graph(field(5, b"") * (TENSORS + 1)),
    },
    ("values", "values in the header is over the limit of"): {
        "safetensors": lambda: counted(b'{"a":[' + b"0," * VALUES + b"0]}"),
        "GGUF": lambda: gguf_arrays(gguf_array(8, VALUES - 2, bytes(8 * (VALUES - 2))), gguf_array(8, 1, bytes(8))),
        "GGML": lambda: ggml(VALUES + 1, bytes(4 * (VALUES + 1))),
        "pickle": lambda: checkpoint(b"N" * (VALUES + 1)),
        "pickle that shares": lambda: shared(b"N", 200, 3),
        "short pickle that shares": lambda: shared(b"N", 2, 23, 0),
        "ONNX": lambda: onnx_graph(field(1, b"") * (VALUES + 1)),
    },
    ("nesting", f"levels of nesting is over the limit of {NESTING}"): {
        "safetensors": lambda: counted(b'{"a":' + b"[" * 1_000_000),
        "GGUF": lambda: gguf_arrays(gguf_array(9, 1, b"") * 1_000_000),
        "pickle": lambda: checkpoint(b"N" + b"\x85" * 100_000),
        "ONNX": lambda: onnx_graph(nested_graph(NESTING)),
    },
    ("dimensions", f"dimensions is over the limit of {RANK}"): {
        "safetensors": lambda: safetensors_entry("w", [1] * 100_000),
        "npy": lambda: npy(b"{'shape': (" + b"1," * 100_000),
        "GGUF": lambda: gguf(1, 0, counted(b"w") + struct.pack("<I", 100_000) + bytes(800_000)),
        "ONNX": lambda: onnx_graph(field(5, field(1, bytes(VALUES)))),
    },
    ("name", f"bytes in a name is over the limit of {NAME}"): {
        "safetensors": lambda: safetensors_entry("w" * LONG, [1]),
        "GGUF": lambda: gguf(1, 0, counted(b"w" * LONG)),
        "TVM": lambda: tvm(1, counted(b"w" * LONG)),
        "pickle": lambda: checkpoint(b"c" + b"w" * LONG),
        "ONNX": lambda: onnx_graph(field(5, b"\x10\1" + field(8, b"w" * LONG) + field(9, bytes(4)))),
    },
}


def node(operator: str, *inputs: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(operator, inputs, [attributes.pop("output", "y")], **attributes)


def model(nodes: list[onnx.NodeProto], functions: list[onnx.FunctionProto], shape: list[Any], **weights: Any) -> bytes:
    """It takes x and gives y."""
    x, y = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape), helper.make_empty_tensor_value_info("y")
    constants = [numpy_helper.from_array(np.array(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "model", [x], [y], constants)
    content: bytes = helper.make_model(graph, functions=functions).SerializeToString()
    return content


def calls(depth: int, width: int) -> bytes:
    """Each function calls the next `width` times."""
    values = ["x", *(f"v{i}" for i in range(1, width)), "y"]
    names = [*(f"f{i}" for i in range(depth)), "Neg"]
    bodies = [[node(name, values[i], output=values[i + 1]) for i in range(width)] for name in names[1:]]
    functions = [helper.make_function("", names[i], ["x"], ["y"], body, []) for i, body in enumerate(bodies)]
    return model([node("f0", "x")], functions, [1])


def joined_slices(count: int, depth: int) -> bytes:
    """Each strided slice makes the formula for its length longer, and the concat adds those of `count` chains."""
    chains = [["x", *(f"v{chain}.{i}" for i in range(depth))] for chain in range(count)]
    nodes = [
        node("Slice", chains[k][i], f"s{k}", "end", "axis", "step", output=chains[k][i + 1])
        for k in range(count)
        for i in range(depth)
    ]
    nodes.append(node("Concat", *(chain[-1] for chain in chains), axis=0))
    return model(nodes, [], ["n"], end=[-1], axis=[0], step=[2], **{f"s{k}": [k + 1] for k in range(count)})


MODELS: dict[tuple[str, str], Callable[[], bytes]] = {
    ("nested functions", "nested more than 100 deep"): lambda: calls(1000, 1),
    ("functions that double", "unfolds into more than"): lambda: calls(40, 2),
    ("a long sequence", "unfolds into more than"): lambda: model([node("SplitToSequence", "x")], [], [1 << 30]),
    ("sampling in 30 dimensions", "unfolds into more than"): lambda: model(
        [node("ConstantOfShape", "s", output="grid"), node("GridSample", "x", "grid")], [], [1] * 32, s=[1] * 31 + [30]
    ),
    ("a large constant", "products is over the limit of 2684354"): lambda: model(
        [node("ConstantOfShape", "s", output="c"), node("ReduceSum", "c")], [], [1], s=[1 << 29]
    ),
    ("a size", "over the limit of 2^40"): lambda: model([node("Expand", "x", "s")], [], [1], s=[(1 << 40) + 1]),
    ("dimensions", "dimensions is over the limit of 64"): lambda: model(
        [node("Reshape", "x", "s")], [], [1], s=[1] * 65
    ),
    ("a list of sizes", "4097 entries, which is too many"): lambda: model(
        [node("Tile", "x", "s")], [], [1], s=[1] * 4097
    ),
    ("a long formula", "more than 100000 parts"): lambda: joined_slices(200, 7),
    ("a product of sums", "more than 4096 terms"): lambda: model(
        [node("Pad", "x", "s")], [], [f"n{i}" for i in range(30)], s=[1] * 60
    ),
    ("an attribute", "does not fit 32 bits"): lambda: model(
        [node("MaxPool", "x", kernel_shape=[1 << 31])], [], [1] * 3
    ),
}


def write_llama(folder: Path, files: dict[str, bytes], tokens: int = 4, width: int = 8, **settings: Any) -> None:
    """One layer of zeros."""
    config = {"model_type": "llama", "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config |= {"num_hidden_layers": 1, "vocab_size": tokens, "tie_word_embeddings": True} | settings
    matrices = [*(f"self_attn.{name}" for name in "qkvo"), *(f"mlp.{name}" for name in ("gate", "up", "down"))]
    shapes = {f"layers.0.{name}_proj": [8, 8] for name in matrices} | {"embed_tokens": [tokens, width], "norm": [8]}
    shapes |= {f"layers.0.{name}_layernorm": [8] for name in ("input", "post_attention")}
    entries, end = {}, 0
    for name, shape in shapes.items():
        offsets = [end, end := end + 4 * math.prod(shape)]
        entries[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    usual = {
        "config.json": json.dumps(config).encode(),
        "model.safetensors": counted(json.dumps(entries).encode()) + bytes(end),
        "tokenizer.json": b'{"model": {"vocab": {"<unk>": 0}, "merges": [], "unk_token": "<unk>"}}',
        "tokenizer_config.json": b"{}",
        "chat_template.jinja": b"",
    }
    folder.mkdir(exist_ok=True)
    for name, content in (usual | files).items():
        (folder / name).write_bytes(content)


def on_llama(files: Callable[[], dict[str, bytes]] = dict, **settings: Any) -> Command:
    def command(folder: Path, planish: Path) -> list[str]:
        write_llama(folder / "llama", files(), **settings)
        return [str(planish), "compile", "llama", "-o", "llama.so"]

    return command


def on_long_text(folder: Path, planish: Path) -> list[str]:
    write_llama(folder / "llama", {})
    (folder / "text").touch()
    os.truncate(folder / "text", 1 << 29)
    return [str(planish), "tokenize", "llama", "-f", "text"]


def on_template(source: str, library: str, system: str = "-") -> Command:
    def command(folder: Path, planish: Path) -> list[str]:
        if not (folder / library).exists():
            write_llama(folder / "llama", {"chat_template.jinja": source.encode()})
            subprocess.run([planish, "compile", "llama", "-o", library], cwd=folder, check=True, capture_output=True)
        return [str(planish), "chat", library, "--system", system]

    return command


def endless(body: str, setting: str = "0") -> str:
    loop = "{% for i in many %}"
    return f"{{% set many, x = range(9999), {setting} %}}{loop * 3}{body}{'{% endfor %}' * 3}"


def growing(start: str, step: str) -> str:
    return f"{{% set n = namespace(x={start}) %}}" + endless(f"{{% set n.x = {step} %}}")


STEPS = "rendering takes more than"
TEMPLATES = {
    ("empty loops", STEPS): endless(""),
    ("arithmetic", STEPS): endless("{% set y = i" + " ** 1" * 50 + " %}"),
    ("filters", STEPS): endless("{% set y = i" + " | string | float | int | abs" * 10 + " %}"),
    ("macros", STEPS): "{% macro f(a=1) %}{% endmacro %}" + endless("{{ f() }}" * 9),
    ("copying", STEPS): endless("{% set y = x + x %}", "'a' * 4000000"),
    ("searching", STEPS): endless("{% set y = x[:1000] + 'b' in x %}", "'a' * 1000000"),
    ("changing case", STEPS): endless("{% set y = x | upper | title %}", "'a' * 1000"),
    ("printing", STEPS): endless("{% set y = x | tojson | string ~ x %}", "[0.1, '\\x01' * 9] * 99"),
    ("sorting", STEPS): endless("{% set y = x | sort | unique %}", "range(2000)"),
    ("characters", STEPS): endless("{% set y = x[::-1].split('a') %}", "'ab' * 100000"),
    ("a string", "longer than 10000000 bytes"): growing("'a'", "n.x + n.x"),
    ("the result", "longer than 10000000 bytes"): endless("{{ x }}", "'a' * 1000"),
    ("a list", "more than 250000 items"): growing("[1]", "n.x + n.x"),
    ("a nested value", "nested more than 200 deep"): growing("1", "[n.x]"),
    ("a shared value", "holds more than 10000000 bytes"): growing("1", "[n.x, n.x]"),
    ("memory", "rendering takes more than 5000"): "".join(f"{{% set x{i} = 'ab' * 4999999 %}}" for i in range(9)),
    ("recursion", "more than 64 deep"): "{% macro g() %}{{ g() }}{% endmacro %}{{ g() }}",
    ("evaluation", "more than 1000 levels"): "{% macro h() %}{{ h()" + " + 1" * 150 + " }}{% endmacro %}{{ h() }}",
}
# One library serves them all, as the system message chooses.
CHOOSING = "".join(
    f"{{% if messages[0].content == '{name}' %}}{source}{{% endif %}}" for (name, _), source in TEMPLATES.items()
)


def on_tosa(**changes: Any) -> Command:
    def command(folder: Path, planish: Path) -> list[str]:
        entry: dict[str, Any] = {"generator": "PSEUDO_RANDOM", "data_type": "INT32", "input_type": "VARIABLE"}
        entry |= {"shape": [1, 1], "op": "ADD", "input_pos": 1} | changes
        files = {"tosa_file": "t", "ifm_name": ["x"], "ifm_file": ["x"], "ofm_name": ["y"], "ofm_file": ["y"]}
        description = files | {"meta": {"data_gen": {"version": "1.0", "tensors": {"x": entry}}}}
        (folder / "desc.json").write_text(json.dumps(description))
        return [str(planish), "datagen", "."]

    return command


def on_picture(kind: str) -> Command:
    """Only its header is large."""

    def command(folder: Path, planish: Path) -> list[str]:
        file = io.BytesIO()
        Image.new("RGB", (7, 7)).save(file, kind)
        layout = {"JPEG": ">2H", "PNG": ">2I", "BMP": "<2I", "GIF": "<2H"}[kind]
        content = file.getvalue().replace(struct.pack(layout, 7, 7), struct.pack(layout, 16000, 16000), 1)
        if kind == "PNG":
            content = content[:29] + struct.pack(">I", zlib.crc32(content[12:29])) + content[33:]
        (folder / "picture").write_bytes(content)
        (folder / "input").write_bytes(model([node("Neg", "x")], [], [1, 3, 8, 8]))
        return [str(planish), "run", "input", "--input", "x=picture"]

    return command


def on_array(statement: str) -> Command:
    return lambda _folder, _planish: [sys.executable, "-c", f"import planish\n{statement}"]


CASES = [
    *(
        Case(f"{kind}: {limit}", message, on_file(content, "inspect", *["--arch", "llama"] * (kind == "GGML")))
        for (limit, message), contents in FILES.items()
        for kind, content in contents.items()
    ),
    *(
        Case(f"ONNX import: {name}", message, on_file(content, "compile", "-o", "out.so"))
        for (name, message), content in MODELS.items()
    ),
    Case("config.json: nesting", "levels of nesting", on_llama(lambda: {"tokenizer_config.json": b"[" * 1_000_000})),
    Case("tokenizer.json: values", "values in", on_llama(lambda: {"tokenizer.json": b"[" + b"0," * VALUES + b"0]"})),
    Case("tokenizer.json: tokens", "tokens is over the limit of 2000000", on_llama(tokens=2_000_001)),
    Case("language: heads", "heads of at most 4096", on_llama(head_dim=4098)),
    Case("language: layers", "expected at most 65536", on_llama(num_hidden_layers=65537, sliding_window=4)),
    Case("language: text", "bytes of text is over the limit of 500000000", on_long_text),
    Case("template: source", "longer than 250000 bytes", on_template("{{" + "(" * 250_000, "long.so")),
    Case("template: nesting", "nested more than 200 deep", on_template("{{" + "(" * 249_000 + "}}", "deep.so")),
    *(Case(f"template: {name}", message, on_template(CHOOSING, "chat.so", name)) for name, message in TEMPLATES),
    Case("TOSA: elements", "at most 2^40 elements", on_tosa(shape=[1 << 20, 1 << 20, 2])),
    Case("TOSA: a size", "expected 0 to 2147483647", on_tosa(shape=[1 << 31])),
    Case("TOSA: dimensions", "at most 64 sizes", on_tosa(shape=[1] * 100_000)),
    Case(
        "TOSA: positions",
        "fewer than 2^24 positions",
        on_tosa(op="SCATTER", pseudo_random_info={"rng_seed": 0, "range": ["0", str(1 << 24)]}),
    ),
    Case(
        "TOSA: a kernel",
        "expected 1 to 1024",
        on_tosa(
            generator="DOT_PRODUCT",
            op="AVG_POOL2D",
            data_type="FP32",
            input_pos=0,
            shape=[1] * 4,
            dot_product_info={"s": 0, "ks": 1, "acc_type": "FP32", "kernel": [1025, 1]},
        ),
    ),
    *(
        Case(f"picture: {kind}", "pixels is over the limit of 250000000", on_picture(kind))
        for kind in ("JPEG", "PNG", "BMP", "GIF")
    ),
    Case("array: nesting", "nested more than 64 deep", on_array("x = []; x.append(x); planish.array(x)")),
    Case(
        "array: elements",
        "more than 2^40 elements",
        on_array("planish.eval(planish.zeros((1 << 20, 1 << 20, 2)) + 1)"),
    ),
]
