"""Trained models beyond classifiers: ONNX files as they are published, and exports by both of PyTorch's exporters.

python -m bench.pretrained [NAME ...]    fetches or exports the named models, or all
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import models
from bench.abi import Feeds
from bench.models import CACHE


@dataclass(frozen=True)
class Pretrained:
    path: Callable[[], Path]
    feeds: Callable[..., Feeds]
    sizes: list[tuple[int, ...]]  # Arguments for `feeds`. The first is the one that is timed.
    # In some models, rounding errors grow until ONNX Runtime disagrees with itself. This matches the nodes, by operator
    # and name, after whose first result they do.
    amplifiers: str | None = None


MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def published(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def tokens(*shape: int, vocabulary: int) -> Any:
    return np.random.default_rng(sum(shape)).integers(1, vocabulary, shape)


def noise(*shape: int) -> Any:
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype=np.float32)


def padding_mask(batch: int, length: int) -> Any:
    """Each row is two tokens shorter than the one before."""
    return (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)


def sentence_feeds(batch: int, length: int) -> Feeds:
    ids = tokens(batch, length, vocabulary=30000)
    return {"input_ids": ids, "attention_mask": padding_mask(batch, length), "token_type_ids": np.zeros_like(ids)}


def piper_feeds(length: int) -> Feeds:
    # The first and last scale are those of the noise.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": tokens(1, length, vocabulary=120), "input_lengths": np.array([length]), "scales": scales}


def kokoro_feeds(length: int) -> Feeds:
    """The start of a sentence's phonemes, between two pads, and a made-up voice that speaks at a usual volume."""
    style = np.random.default_rng(6).standard_normal((1, 256), dtype=np.float32) * np.float32(0.15)
    phonemes = [50, 157, 43, 135, 16, 53, 135, 46, 16, 43, 102, 16, 56, 156, 57, 135, 6, 16, 102, 62, 61, 16, 70, 56]

    ids = np.array([[0, *phonemes[: length - 2], 0]])
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def t5_feeds(batch: int, length: int) -> Feeds:
    return {"input_ids": tokens(batch, length, vocabulary=32000), "attention_mask": padding_mask(batch, length)}


def picture_feeds(batch: int, height: int = 224, width: int = 224) -> Feeds:
    return {"pixel_values": noise(batch, 3, height, width)}


def spectrogram_feeds(batch: int) -> Feeds:
    return {"input_features": noise(batch, 80, 3000) / 2}


def transcript_feeds(batch: int, length: int) -> Feeds:
    return {"input_ids": tokens(batch, length, vocabulary=50000), "encoder_hidden_states": noise(batch, 1500, 384)}


GPT2_CACHE = [f"{layer}_{part}" for layer in range(12) for part in ("key", "value")]


def gpt2_feeds(batch: int, length: int, past: int) -> Feeds:
    return {
        "input_ids": tokens(batch, length, vocabulary=50000),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    } | {f"past_{name}": np.roll(noise(batch, 12, past, 64), i) for i, name in enumerate(GPT2_CACHE)}


@dataclass(frozen=True)
class Export:
    """`forward` takes the network, then the inputs in the order of `example`."""

    network: Callable[[Any], Any]  # From the transformers package.
    forward: Callable[..., Any]
    example: Callable[[], Feeds]
    free_axes: dict[str, dict[int, str]]
    outputs: list[str]


def gpt2_step(network: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
    from transformers import DynamicCache

    cache = DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    logits = network(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def detect(network: Any, pixels: Any) -> tuple[Any, ...]:
    found = network(pixels)
    return found.logits, found.pred_boxes


def transcribe(network: Any, ids: Any, heard: Any) -> Any:
    # Without a mask, the network looks for packed sequences with an operator that the older exporter lacks.
    mask = ids.new_ones(ids.shape)
    return network(decoder_input_ids=ids, decoder_attention_mask=mask, encoder_outputs=(heard,), use_cache=False).logits


def whisper(transformers: Any) -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


BATCH = {0: "batch"}
TOKENS = {0: "batch", 1: "length"}
EXPORTS = {
    "vit": Export(
        lambda transformers: transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"),
        lambda network, pixels: network(pixels).logits,
        partial(picture_feeds, 2),
        {"pixel_values": BATCH},
        ["logits"],
    ),
    "detr": Export(
        lambda transformers: transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"),
        detect,
        partial(picture_feeds, 2, 160, 224),
        {"pixel_values": {0: "batch", 2: "height", 3: "width"}},
        ["logits", "boxes"],
    ),
    "whisper_encoder": Export(
        lambda transformers: whisper(transformers).model.encoder,
        lambda network, features: network(features).last_hidden_state,
        partial(spectrogram_feeds, 2),
        {"input_features": BATCH},
        ["hidden_states"],
    ),
    "whisper_decoder": Export(
        whisper,
        transcribe,
        partial(transcript_feeds, 2, 5),
        {"input_ids": TOKENS, "encoder_hidden_states": BATCH},
        ["logits"],
    ),
    "t5_encoder": Export(
        lambda transformers: transformers.T5EncoderModel.from_pretrained("google-t5/t5-small"),
        lambda network, ids, mask: network(ids, attention_mask=mask).last_hidden_state,
        partial(t5_feeds, 2, 7),
        {"input_ids": TOKENS, "attention_mask": TOKENS},
        ["hidden_states"],
    ),
    "gpt2": Export(
        lambda transformers: transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2"),
        gpt2_step,
        partial(gpt2_feeds, 2, 3, 4),
        {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKENS}
        | {f"past_{name}": {0: "batch", 2: "past"} for name in GPT2_CACHE},
        ["logits", *(f"present_{name}" for name in GPT2_CACHE)],
    ),
}


def exported(name: str, dynamo: bool) -> Path:
    path = CACHE / (name + ".dynamo" * dynamo + ".onnx")
    if path.exists():
        return path
    import torch
    import transformers

    export = EXPORTS[name]
    network = export.network(transformers).eval().requires_grad_(False)
    wrapper = torch.nn.Module()
    wrapper.network = network
    wrapper.forward = lambda *inputs: export.forward(network, *inputs)
    example = {key: torch.from_numpy(value) for key, value in export.example().items()}
    options: dict[str, Any] = {"input_names": list(example), "output_names": export.outputs, "dynamo": dynamo}
    if dynamo:
        free = tuple(export.free_axes[key] for key in example)
        options |= {"dynamic_shapes": (free,), "external_data": False, "verbose": False}
    else:
        options["dynamic_axes"] = export.free_axes
    models.export(wrapper.eval(), tuple(example.values()), path, **options)
    return path


def by_both_exporters(name: str, feeds: Callable[..., Feeds], sizes: list[tuple[int, ...]]) -> dict[str, Pretrained]:
    return {
        name + "_dynamo" * dynamo: Pretrained(partial(exported, name, dynamo), feeds, sizes) for dynamo in (False, True)
    }


SENTENCES: list[tuple[int, ...]] = [(1, 128), (3, 17), (1, 1)]
MODELS = {
    "minilm": Pretrained(partial(published, MINILM, "onnx/model.onnx"), sentence_feeds, SENTENCES),
    "minilm_quantized": Pretrained(
        partial(published, MINILM, "onnx/model_quantized.onnx"),
        sentence_feeds,
        SENTENCES,
        amplifiers=r"^DynamicQuantizeLinear ",
    ),
    "piper": Pretrained(
        partial(published, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        piper_feeds,
        [(60,), (21,), (3,)],
    ),
    "kokoro": Pretrained(
        partial(published, KOKORO, "onnx/model.onnx"),
        kokoro_feeds,
        [(26,), (11,), (5,)],
        amplifiers=r"^STFT |^Resize .*l_sin_gen",
    ),
    **by_both_exporters("vit", picture_feeds, [(1,), (2,), (3,)]),
    **by_both_exporters("detr", picture_feeds, [(1, 480, 640), (2, 160, 224), (1, 131, 97)]),
    **by_both_exporters("whisper_encoder", spectrogram_feeds, [(1,), (2,), (3,)]),
    **by_both_exporters("whisper_decoder", transcript_feeds, [(1, 16), (2, 5), (1, 1)]),
    **by_both_exporters("t5_encoder", t5_feeds, SENTENCES),
    **by_both_exporters("gpt2", gpt2_feeds, [(1, 1, 127), (2, 19, 0), (3, 4, 9)]),
}


if __name__ == "__main__":
    for model in sys.argv[1:] or MODELS:
        print(MODELS[model].path())
