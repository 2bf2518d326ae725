"""No library still writes the formats from before GGUF, so these files are made here from their layouts."""

import struct

import numpy as np

VOCABULARY = [b"", b"a\0", b"\xe2\x82"]
V, E, CONTEXT, HEADS = len(VOCABULARY), 64, 128, 4
LLAMA = (V, E, 256, HEADS, 1, 16)
# The fields before and after the file type, the embedding, and a tensor of the only layer.
ARCHITECTURES = {
    "llama": (LLAMA, (), "tok_embeddings.weight", "layers.0.attention.wq.weight"),
    "gpt2": ((V, CONTEXT, E, HEADS, 1), (V,), "model/wte", "model/h0/ln_1/g"),
    "gptj": ((V, CONTEXT, E, HEADS, 1, 16), (V,), "transformer.wte.weight", "transformer.h.0.attn.q_proj.weight"),
    "gptneox": (
        (V, CONTEXT, E, HEADS, 1, 16, 1),
        (),
        "gpt_neox.embed_in.weight",
        "gpt_neox.layers.0.attention.dense.weight",
    ),
    "gptneox old": (
        (V, CONTEXT, E, HEADS, 1, 16),
        (),
        "gpt_neox.embed_in.weight",
        "gpt_neox.layers.0.attention.dense.weight",
    ),
    "bloom": ((V, E, 1, HEADS, 1), (), "tok_embeddings.weight", "layers.0.output_norm.weight"),
    "mpt": ((E, CONTEXT, HEADS, 1, V, 8.0, 0.0), (), "transformer.wte.weight", "transformer.blocks.0.attn.Wqkv.weight"),
    "falcon": ((V, E, HEADS, 1, 1), (), "transformer.word_embeddings.weight", "transformer.h.0.ln_attn.weight"),
    "falcon old": ((V, E, HEADS, 1), (), "transformer.word_embeddings.weight", "transformer.h.0.ln_attn.weight"),
}
# The magic and version, and the quantisation version that they imply.
CONTAINERS = {
    "ggml": (b"lmgg", 0),
    "ggmf-v1": (b"fmgg\1\0\0\0", 0),
    "ggjt-v1": (b"tjgg\1\0\0\0", 0),
    "ggjt-v2": (b"tjgg\2\0\0\0", 1),
    "ggjt-v3": (b"tjgg\3\0\0\0", 2),
}
# Block length, bits, and whether there is a minimum.
BLOCKS = {
    2: (32, 4, False),
    3: (32, 4, True),
    4: (16, 4, False),
    5: (16, 4, True),
    6: (32, 5, False),
    7: (32, 5, True),
    8: (32, 8, False),
}


def plain(array):
    return {"f": 0, "e": 1}[array.dtype.char], array.shape, array.tobytes()


def quantized(random, kind, version, shape):
    """A record of random blocks, and the values that they stand for."""
    length, bits, has_minimum = BLOCKS[kind]
    count = np.prod(shape) // length
    scales = random.normal(size=(count, 1 + has_minimum)).astype("f4" if kind in (2, 3, 8) and version < 2 else "f2")
    codes = random.integers(0, 1 << bits, (count, length), "u1")
    low = codes & 15
    nibbles = low[:, ::2] | low[:, 1::2] << 4 if version == 0 else low[:, :16] | low[:, 16:] << 4
    payload = {4: [nibbles], 5: [np.packbits(codes >> 4, 1, "little"), nibbles], 8: [codes ^ 128]}[bits]
    wide = scales.astype("f4")
    values = codes * wide[:, :1] + wide[:, 1:] if has_minimum else (codes.astype("f4") - (1 << bits - 1)) * wide
    return (kind, shape, np.hstack([scales.view("u1"), *payload]).tobytes()), values.reshape(shape)


def with_records(content, records, padded):
    for name, (kind, shape, data) in records.items():
        content += struct.pack(f"<3i{len(shape)}i", len(shape), len(name), kind, *shape[::-1]) + name.encode()
        content += bytes(-len(content) % 32 if padded else 0) + data
    return content


def model(container, fields, records, vocabulary=VOCABULARY, scores=None, preamble=b""):
    content = (
        CONTAINERS[container][0]
        + b"".join(struct.pack("<f" if isinstance(f, float) else "<i", f) for f in fields)
        + preamble
    )
    for i, token in enumerate(vocabulary):
        content += (
            struct.pack("<I", len(token)) + token + (struct.pack("<f", -i) if scores or container != "ggml" else b"")
        )
    return with_records(content, records, container.startswith("ggjt"))


def small_llama(file_type=1, container="ggjt-v1", fields=LLAMA, **options):
    records = {
        "tok_embeddings.weight": plain(np.ones((fields[0], E), "f2")),
        "layers.0.attention.wq.weight": plain(np.ones((2, E), "f2")),
    }
    return model(container, (*fields, file_type), records, **options)
