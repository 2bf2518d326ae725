"""Clear speech from a Piper voice, and what Whisper-tiny's decoder in transformers hears in an encoder's output."""

import json
from functools import cache

import numpy as np

from bench.pretrained import MODELS, published
from support.nets import run_onnxruntime

WHISPER = "openai/whisper-tiny"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def spectrogram(phonemes):
    """Whisper's input for a sentence in IPA."""
    from scipy.signal import resample_poly
    from transformers import WhisperFeatureExtractor

    voice = json.loads(published("rhasspy/piper-voices", VOICE + ".json").read_text())
    ids = [voice["phoneme_id_map"][symbol][0] for each in "^" + phonemes for symbol in (each, "_")]
    ids = np.array([ids + voice["phoneme_id_map"]["$"]])
    # The first and last scale are those of the noise.
    feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1.1, 0], "f4")}
    (sound,) = run_onnxruntime(MODELS["piper"].path(), feeds).values()
    sound = resample_poly(sound.ravel(), 16000, voice["audio"]["sample_rate"])
    return WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np").input_features


@cache
def whisper():
    from tokenizers import Tokenizer
    from transformers import WhisperForConditionalGeneration

    tokenizer = Tokenizer.from_file(str(published(WHISPER, "tokenizer.json")))
    return WhisperForConditionalGeneration.from_pretrained(WHISPER).eval(), tokenizer


def transcript(hidden_states):
    import torch
    from transformers.modeling_outputs import BaseModelOutput

    network, tokenizer = whisper()
    heard = BaseModelOutput(last_hidden_state=torch.tensor(hidden_states))
    tokens = network.generate(encoder_outputs=heard, language="en", task="transcribe", max_new_tokens=40)
    return tokenizer.decode(tokens[0].tolist()).strip()
