"""The formats from before GGUF, through the commands."""

import struct

import gguf
import numpy as np
import pytest

from support.ggml_files import (
    ARCHITECTURES,
    BLOCKS,
    CONTAINERS,
    CONTEXT,
    HEADS,
    LLAMA,
    VOCABULARY,
    E,
    V,
    model,
    plain,
    quantized,
    small_llama,
    with_records,
)
from support.tensor_files import assert_same_bits, read_with_planish


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_container_and_block(planish, tmp_path, architecture, container):
    random = np.random.default_rng(list(f"{architecture}{container}".encode()))
    before, after, embedding, layer = ARCHITECTURES[architecture]
    thousands = 0 if architecture == "llama" else int(random.integers(0, 3))
    version = thousands or CONTAINERS[container][1]
    expected = {embedding: random.normal(size=(V, E)).astype("f2"), layer: random.normal(size=7).astype("f4")}
    records = {name: plain(array) for name, array in expected.items()}
    for kind in BLOCKS if version == 0 else (2, 3, 6, 7, 8):
        records[f"q{kind}"], expected[f"q{kind}"] = quantized(random, kind, version, (3, 64))
    (tmp_path / "in").write_bytes(model(container, (*before, 1000 * thousands + 4, *after), records))

    assert_same_bits(read_with_planish(planish, "in"), expected)
    report = planish.json("inspect", "in")
    assert (report["container"], report["file_type"]) == (container, "q4_1_with_f16")

    planish("convert", "in", "out.gguf")
    reader = gguf.GGUFReader(tmp_path / "out.gguf")
    name = architecture.split()[0]
    assert reader.fields["general.architecture"].contents() == name
    assert [reader.fields[f"{name}.{key}"].contents() for key in ("embedding_length", "attention.head_count")] == [
        E,
        HEADS,
    ]
    tokens = reader.fields["tokenizer.ggml.tokens"]
    assert [bytes(tokens.parts[i]) for i in tokens.data] == VOCABULARY
    for tensor in reader.tensors:
        wanted = expected[tensor.name]
        # Only scales that were f32 change, by a rounding to f16.
        allowed = 2**-10 * np.abs(wanted).max() if tensor.name in ("q2", "q3", "q8") and version < 2 else 0
        assert np.abs(gguf.dequantize(tensor.data, tensor.tensor_type) - wanted).max() <= allowed


def test_parts_are_joined_by_rows_or_columns(planish, tmp_path):
    random = np.random.default_rng(0)
    axes = {"tok_embeddings.weight": 1, "layers.0.attention.wq.weight": 0, "layers.0.feed_forward.w2.weight": 1}
    slices = [{name: quantized(random, 2, 0, (V, 32)) for name in axes} for _ in range(2)]
    norm = np.arange(E, dtype="f4")
    for path, part in zip(["m.bin", "m.bin.1"], slices, strict=True):
        records = {name: record for name, (record, _) in part.items()} | {"norm.weight": plain(norm)}
        (tmp_path / path).write_bytes(model("ggmf-v1", (*LLAMA, 2), records))
    expected = {name: np.concatenate([part[name][1] for part in slices], axis) for name, axis in axes.items()}
    for path in ("m.bin", "m.bin.1"):
        assert_same_bits(read_with_planish(planish, path), expected | {"norm.weight": norm})
    (tmp_path / "m.bin.1").unlink()
    assert "'m.bin.1', which is missing" in planish.error("inspect", "m.bin")


def test_adapter(planish, tmp_path):
    array = np.arange(8, dtype="f4").reshape(4, 2)
    (tmp_path / "in").write_bytes(with_records(b"algg" + struct.pack("<3i", 1, 2, 16), {"w.loraA": plain(array)}, True))
    assert_same_bits(read_with_planish(planish, "in"), {"w.loraA": array})
    metadata = planish.json("inspect", "in")["metadata"]
    assert (metadata["adapter.lora.rank"], metadata["adapter.lora.alpha"]) == (2, 16)


def test_gpt4all_declares_a_token_that_it_lacks(planish, tmp_path):
    (tmp_path / "in").write_bytes(small_llama(container="ggml", fields=(V + 1, *LLAMA[1:])))
    assert planish.json("inspect", "in")["metadata"]["tokenizer.ggml.tokens"] == ["", "a\0", "\\xe2\\x82", "<pad>"]


def test_replit_and_whisper(planish, tmp_path):
    one = plain(np.ones((1, 2, 3), "f4"))
    (tmp_path / "replit").write_bytes(
        model("ggml", (E, CONTEXT, HEADS, 1, V, 0), {"transformer.blocks.0.attn.Wqkv": one}, scores=True)
    )
    assert planish.json("inspect", "replit")["metadata"]["replit.context_length"] == CONTEXT
    filters = struct.pack("<2i2fi", 1, 2, 0.5, 0.25, V)
    fields = (V + 9, 1500, E, HEADS, 1, 448, E, HEADS, 0, 80, 0)
    (tmp_path / "whisper").write_bytes(model("ggml", fields, {"encoder.conv1.weight": one}, preamble=filters))
    assert read_with_planish(planish, "whisper")["mel_filters"].tolist() == [[0.5, 0.25]]


def test_an_architecture_that_cannot_be_inferred_can_be_named(planish, tmp_path):
    (tmp_path / "in").write_bytes(model("ggjt-v3", (V, E, 1, HEADS, 1, 0), {"x": plain(np.ones(1, "f4"))}))
    assert "name one with --arch: bloom, falcon" in planish.error("inspect", "in")
    assert planish.json("inspect", "in", "--arch", "falcon")["metadata"]["falcon.attention.head_count_kv"] == HEADS
    assert "unknown architecture 'bert'; the known ones are bloom, " in planish.error("inspect", "in", "--arch", "bert")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (small_llama()[:-10], "tensor 'layers.0.attention.wq.weight': truncated: 10 bytes are missing"),
        (small_llama()[:46], "truncated: 2 bytes are missing"),
        (small_llama(77), "unknown file type 77"),
        (small_llama(3002), "unknown file type 3002"),
        (b"tjgg\4" + small_llama()[5:], "unknown version: ggjt 4"),
        (model("ggml", (*LLAMA, 0), {"norm.weight": (42, (1,), b"")}), "tensor 'norm.weight': unknown element type 42"),
        (small_llama(fields=(V, 65, *LLAMA[2:])), "the header gives the shape [3,65], but it is [3,64]"),
        (b"nsgg\1\0\0\0", "session state"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(planish, tmp_path, content, message):
    (tmp_path / "in").write_bytes(content)
    assert message in planish.error("inspect", "in")
