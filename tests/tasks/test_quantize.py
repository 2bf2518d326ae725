"""Quantising a language model as it loads, against running the file that `convert` writes."""

import json
import re
import time

import numpy as np
import pytest

import planish as package
from support import small_models as small

EMBEDDINGS, DOWN = "model.embed_tokens.weight", "blk.0.ffn_down.weight"


def logits(source, **options):
    return package.load_language_model(source, threads=1, **options).logits(small.TOKENS[:5])


def folder_of(planish, name):
    return small.write_folder(planish.folder / name, *small.recorded(name)[:2])


def converted(planish, source, mix):
    planish("convert", source, f"{mix}.gguf", "--quantize", mix)
    return planish.folder / f"{mix}.gguf"


def wide_llama(planish, vocabulary=small.VOCABULARY):
    """A tied Llama in f16 whose rows are whole blocks of the K types. Its checkpoint repeats the embeddings."""
    config, weights, _ = small.recorded("llama")
    sizes = {small.WIDTH: 256, 96: 512, small.VOCABULARY: vocabulary}
    shapes = {name: [sizes[size] for size in each.shape] for name, each in weights.items() if "lm_head" not in name}
    weights = {name: each.astype(np.float16) for name, each in small.seeded_weights(shapes).items()}
    config |= {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "vocab_size": vocabulary}
    weights["lm_head.weight"] = weights[EMBEDDINGS].copy()
    return small.write_folder(planish.folder / "wide", config | {"tie_word_embeddings": True}, weights)


# Phi-3's matrices are cut, GPT-2's transposed, and Falcon's regrouped. Llama's are reordered and stacked.
@pytest.mark.parametrize(
    ("name", "mix"), [("wide", "Q4_K_M"), ("phi3", "q4_0"), ("gpt2", "q5_k_m"), ("falcon-40", "q8_0")]
)
def test_the_logits_are_those_of_the_converted_file(planish, name, mix):
    folder = wide_llama(planish) if name == "wide" else folder_of(planish, name)
    np.testing.assert_array_equal(logits(folder, quantize=mix), logits(converted(planish, folder, mix)))


def test_a_quantised_file_is_quantised_again_as_convert_does_it(planish):
    # The embeddings are longer than the batch in which a tensor is quantised.
    first = converted(planish, wide_llama(planish, vocabulary=33000), "q8_0")
    planish("compile", first, "--quantize", "q4_0", "--opt-level=0", "--name=m", "-o", "direct.so")
    planish("compile", converted(planish, first, "q4_0"), "--opt-level=0", "--name=m", "-o", "by_file.so")
    assert (planish.folder / "direct.so").read_bytes() == (planish.folder / "by_file.so").read_bytes()


def test_each_type_has_its_own_entry_in_the_cache(planish, chat_folder, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(planish.folder))
    answers = [logits(chat_folder, opt_level=0, quantize=mix) for mix in (None, "q4_0", "q8_0")]
    assert len({each.tobytes() for each in answers}) == 3
    entries = {path: path.stat().st_ino for path in planish.folder.glob("weights/*")}
    assert len(entries) == 3

    model = package.load_language_model(chat_folder, opt_level=0, quantize="Q4_0")
    np.testing.assert_array_equal(model.logits(small.TOKENS[:5]), answers[1])
    assert {path: path.stat().st_ino for path in planish.folder.glob("weights/*")} == entries
    options = "--quantize=q4_0", "--opt-level=0"
    printed = planish.json("generate", chat_folder, *options, "-pHi", "-n3", "--temperature=0")
    assert printed["ids"] == model.generate("Hi", max_tokens=3, temperature=0).tokens


def test_compile_quantises_once_and_not_at_all_if_cached(planish):
    def seconds_to_get_params(model):
        start = time.process_time()
        assert model.get_params()[DOWN].shape == (256, 512 // 256 * 144)
        return time.process_time() - start

    folder = wide_llama(planish)
    first, cached = (package.compile(folder, opt_level=0, quantize="q4_k") for _ in range(2))
    # Quantising takes a hundred times as long as copying, so the CPU time shows when it happens.
    quantising = seconds_to_get_params(cached)
    assert min(seconds_to_get_params(cached) for _ in range(3)) < quantising / 4
    assert seconds_to_get_params(first) < quantising / 4


def test_progress_follows_the_source_and_can_cancel(planish):
    folder = folder_of(planish, "llama")
    with pytest.raises(package.Cancelled):
        logits(folder, opt_level=0, quantize="q4_0", progress=lambda event: event.stage != "tensor_loaded")
    events = []
    logits(folder, opt_level=0, quantize="q4_0", progress=events.append)
    weights = small.recorded("llama")[1]
    assert sorted(event.tensor for event in events if event.stage == "tensor_loaded") == sorted(weights)
    assert (events[-1].stage, events[-1].bytes_done) == ("done", sum(each.nbytes for each in weights.values()))


def test_other_weights_are_quantised_too_and_pack_for_the_library(planish):
    folder = folder_of(planish, "llama")
    library, graph, params = (planish.folder / f"model.{ending}" for ending in ("so", "json", "params"))
    package.compile_library(folder, library, graph=graph, params=params, opt_level=0, quantize="q4_0")
    assert json.loads(graph.read_text())["weight_bytes"] < (folder / "model.safetensors").stat().st_size / 3

    config, weights, _ = small.recorded("llama")
    weights["model.layers.0.mlp.down_proj.weight"] *= -2
    other = small.write_folder(planish.folder / "other", config, weights)
    file = converted(planish, other, "q4_0")
    planish("pack", file, "--for", library, "-o", "expected.params")
    expected = (planish.folder / "expected.params").read_bytes()
    assert expected != params.read_bytes()

    planish("pack", other, "--quantize=q4_0", "--for", library, "-o", params)
    assert params.read_bytes() == expected
    blocks = package.compile(file, opt_level=0).get_params()
    for given in ({DOWN: weights["model.layers.0.mlp.down_proj.weight"]}, blocks):
        package.pack(folder, library, params, weights=given, quantize="q4_0")
        assert params.read_bytes() == expected
    assert "another --context or --quantize" in planish.error("pack", other, "--for", library, "-o", params)


def test_refusals(planish, chat_folder):
    for command in (["generate", chat_folder, "-pHi"], ["compile", "absent", "-o", "a.so"], ["convert", "a", "b.gguf"]):
        message = planish.error(*command, "--quantize", "f16", status=2)
        assert re.search("--quantize takes one of q4_0, .*, q5_k_m, not 'f16'", message)
    with pytest.raises(package.Error, match="`quantize` takes one of q4_0"):
        package.load_language_model(chat_folder, quantize="q7")

    (planish.folder / "model.onnx").write_bytes(b"\x08\x08")
    for source in ("zoo:resnet18", "model.onnx", "."):
        assert "--quantize is for language models" in planish.error("run", source, "--quantize=q4_0")
    (planish.folder / "model.so").write_bytes(b"\x7fELF")
    for command in (["generate", "-pHi"], ["run"]):
        message = planish.error(*command, "model.so", "--quantize=q4_0", status=2)
        assert "is compiled already, so --quantize cannot apply" in message

    config, weights, _ = small.recorded("llama")
    weights["model.layers.0.mlp.down_proj.weight"][3, 5] = 1e30
    with pytest.raises(package.FormatError, match=rf"{DOWN}.*cannot quantise the value 1e\+30"):
        logits(small.write_folder(planish.folder / "huge", config, weights), opt_level=0, quantize="q4_0")
