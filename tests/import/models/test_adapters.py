"""An adapter gives the model that has its matrices added in. test_adapters_in_peft.py asks PEFT itself."""

import json
import re

import numpy as np
import pytest
from gguf import GGUFReader, GGUFWriter
from safetensors.numpy import save_file

import planish as package
from support import quantized_folders as folders
from support import small_models as small
from support.quantized_folders import assert_same_logits, assert_same_values, llama

RANK, ALPHA = 3, 12
SETTINGS = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": RANK, "lora_alpha": ALPHA, "use_dora": False}


def adapted(weights, chosen=folders.is_projection, seed=0):
    """PEFT's tensors, and the weights with them merged."""
    rng, tensors, merged = np.random.default_rng(seed), {}, dict(weights)
    for name in [name for name, array in weights.items() if chosen(name, array)]:
        outputs, inputs = weights[name].shape
        b, a = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in [(outputs, RANK), (RANK, inputs)])
        module = f"base_model.model.{name.removesuffix('.weight')}"
        if "embed" in name:
            tensors |= {f"{module}.lora_embedding_A": b.T.copy(), f"{module}.lora_embedding_B": a.T.copy()}
        else:
            tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
        merged[name] = weights[name] + ALPHA / RANK * b @ a
    return tensors, merged


def write_adapter(folder, tensors, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(SETTINGS | settings))
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def write_gguf_adapter(path, tensors, architecture="llama", **keys):
    writer = GGUFWriter(path, architecture)
    for key, value in ({"general.type": "adapter", "adapter.type": "lora"} | keys).items():
        writer.add_string(key, value)
    writer.add_float32("adapter.lora.alpha", ALPHA)
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A base, an adapter of every matrix, and the logits that they should give."""
    folder, (config, weights) = tmp_path_factory.mktemp("case"), llama(64, 96)
    tensors, merged = adapted(weights, lambda _, array: array.ndim == 2)
    small.write_folder(folder / "base", config, weights)
    write_adapter(folder / "adapter", tensors, base_model_name_or_path=str(folder / "base"))
    return folder, small.logits_of(small.write_folder(folder / "merged", config, merged))


def test_an_adapter_is_named_as_a_folder_or_a_file_or_names_its_base(case):
    folder, expected = case
    assert_same_logits(folder / "base", expected, lora=folder / "adapter")
    assert_same_logits(folder / "base", expected, lora=str(folder / "adapter/adapter_model.safetensors"))
    assert_same_logits(folder / "adapter", expected)


def test_an_adapter_applies_to_gguf_and_is_merged_by_convert(planish, tmp_path, case):
    folder, expected = case
    planish("convert", folder / "base", "base.gguf")
    assert_same_logits(tmp_path / "base.gguf", expected, lora=folder / "adapter", opt_level=0)
    wanted = folders.converted(planish, folder / "merged")
    for source in ([folder / "adapter"], ["base.gguf", "--lora", folder / "adapter"]):
        merged = folders.converted(planish, *source)
        assert merged.keys() == wanted.keys()
        for name, (_, values) in wanted.items():
            np.testing.assert_allclose(merged[name][1], values, atol=1e-6)


def test_the_cache_tells_adapters_apart(tmp_path):
    config, weights = llama(64, 96)
    base, seen = small.write_folder(tmp_path / "base", config, weights), []
    for seed in (None, 1, 2, 1):
        lora = seed and write_adapter(tmp_path / "adapter", adapted(weights, seed=seed)[0])
        seen.append(small.logits_of(base, lora=lora, opt_level=0))
    np.testing.assert_array_equal(seen[1], seen[3])
    assert all(np.abs(seen[a] - seen[b]).max() > 0.1 for a, b in [(0, 1), (0, 2), (1, 2)])


def test_quantising_the_base_does_not_round_the_adapter_away(planish, tmp_path):
    """The adapter moves each weight by far less than a step of the base's type."""
    config, weights = llama(64, 96)
    base = small.write_folder(tmp_path / "base", config, weights)
    adapter = write_adapter(tmp_path / "adapter", adapted(weights)[0], lora_alpha=0.01)
    planish("convert", "base", "base.gguf", "--quantize=q4_0")
    planish("convert", "base.gguf", "merged.gguf", "--lora=adapter", "--dtype=f32")
    options = {"exact": True, "opt_level": 0}
    plain, expected = (small.logits_of(tmp_path / name, **options) for name in ("base.gguf", "merged.gguf"))
    ours = small.logits_of(base, lora=adapter, quantize="q4_0", **options)
    assert np.abs(ours - expected).max() < 0.01 * np.abs(plain - expected).max()


def test_an_adapter_beside_gptq_experts_may_leave_some_out(planish, tmp_path):
    from safetensors.numpy import load_file

    config, _ = model = llama(64, 96, experts=3)
    folder = folders.write_pair(tmp_path, model, *folders.gptq(desc_act=True))
    weights = load_file(tmp_path / "floats/model.safetensors")
    tensors, merged = adapted(weights, lambda name, array: array.ndim == 2 and "layers" in name and ".0.w" not in name)
    write_adapter(folder, tensors)
    small.write_folder(tmp_path / "floats", config, merged)
    assert_same_values(planish, atol=1e-6)
    assert_same_logits(folder, small.logits_of(tmp_path / "floats", opt_level=0), exact=True)


def test_a_term_of_tied_embeddings_is_not_the_output_layers(planish, tmp_path):
    config, weights = llama(64, 96, tied=True)
    tensors, merged = adapted(weights, lambda name, _: "embed" in name)
    write_adapter(small.write_folder(tmp_path / "model", config, weights), tensors)
    untied = merged | {"lm_head.weight": weights["model.embed_tokens.weight"]}
    small.write_folder(tmp_path / "floats", config | {"tie_word_embeddings": False}, untied)
    assert_same_values(planish, atol=1e-6)
    assert_same_logits(tmp_path / "model", small.logits_of(tmp_path / "floats", opt_level=0), opt_level=0)


def test_an_adapter_brings_its_own_tokens_and_template(tmp_path, chat_files, make_folder):
    base = make_folder(chat_files)
    tokenizer = json.loads(chat_files["tokenizer.json"])
    new = small.VOCABULARY
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": new, "content": "<new>"})
    shapes = {
        f"base_model.model.{name}.weight": (small.VOCABULARY + 1, small.WIDTH)
        for name in ("lm_head", "model.embed_tokens")
    }
    adapter = write_adapter(tmp_path / "adapter", small.seeded_weights(shapes), base_model_name_or_path=str(base))
    (adapter / "tokenizer.json").write_text(json.dumps(tokenizer))
    (adapter / "chat_template.jinja").write_text("<new>{{ messages[0].content }}")
    for model in (package.load_language_model(adapter), package.load_language_model(base, lora=adapter)):
        assert new in model.tokenize("<new>")
        assert model.chat_prompt([{"role": "user", "content": "a"}]) == "<new>a"
        assert len(model.logits([new])) == small.VOCABULARY + 1


def test_a_gguf_adapter_has_gguf_names_and_scales_by_its_rank(planish, tmp_path, case):
    base = folders.converted(planish, case[0] / "base")
    rng, tensors, expected = np.random.default_rng(0), {}, {}
    for name in ("blk.0.attn_q.weight", "blk.0.ffn_down.weight", "token_embd.weight"):
        values = base[name][1]
        b, a = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in [(len(values), 2), (2, values.shape[1])])
        a_and_b = (b, a.T.copy()) if name == "token_embd.weight" else (a, b)
        tensors |= dict(zip([f"{name}.lora_a", f"{name}.lora_b"], a_and_b, strict=True))
        expected[name] = values + ALPHA / 2 * b @ a
    write_gguf_adapter(tmp_path / "lora.gguf", tensors)
    merged = folders.converted(planish, case[0] / "base", "--lora=lora.gguf")
    for name, (_, values) in base.items():
        np.testing.assert_allclose(merged[name][1], expected.get(name, values), atol=1e-6)


def test_a_library_takes_another_adapter_by_pack(planish, tmp_path, case):
    folder, expected = case
    write_adapter(tmp_path / "other", adapted(llama(64, 96)[1], lambda _, array: array.ndim == 2, seed=5)[0])
    planish("compile", folder / "base", "--lora=other", "-o", "model.so", "--opt-level=0")
    planish("pack", folder / "base", "--lora", folder / "adapter", "--for=model.so", "-o", "model.params")
    assert_same_logits(tmp_path / "model.so", expected, params=tmp_path / "model.params")
    assert "compiled already, so --lora" in planish.error("generate", "model.so", "--lora=other", "-p", "a", status=2)


@pytest.mark.parametrize("hidden", [32, 96])
def test_an_early_peft_took_stacks_for_their_transposes(tmp_path, hidden):
    config, weights = llama(64, hidden, experts=3)
    rng = np.random.default_rng(0)
    a, b = (rng.normal(0, 0.1, shape).astype("f4") for shape in [(3 * RANK, 2 * hidden), (64, 3 * RANK)])
    module = "base_model.model.model.layers.0.mlp.experts"
    settings = {"target_parameters": ["mlp.experts.gate_up_proj"], "peft_version": "0.18.1"}
    write_adapter(tmp_path / "adapter", {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}, **settings)
    base = small.write_folder(tmp_path / "base", config, weights)
    changes = ALPHA / RANK * np.einsum("ore,eri->eio", b.reshape(64, RANK, 3), a.reshape(3, RANK, -1))
    for expert, change in enumerate(changes):
        for name, part in zip(("w1", "w3"), np.split(change, 2), strict=True):
            weights[f"model.layers.0.block_sparse_moe.experts.{expert}.{name}.weight"] += part
    expected = small.logits_of(small.write_folder(tmp_path / "merged", config, weights), exact=True, opt_level=0)
    assert_same_logits(base, expected, exact=True, opt_level=0, lora=tmp_path / "adapter")


@pytest.mark.parametrize("name", ["qwen3_5_moe_text", "gemma4-shared"])
def test_an_adapter_fits_a_gguf_file_with_fused_projections(planish, tmp_path, name):
    config, weights, _ = small.recorded(name)
    tensors, _ = adapted(
        weights, lambda name, _: bool(re.search(r"language_model.*[qkv]_proj|^model.layers.*[qkv]_proj", name))
    )
    write_adapter(tmp_path / "adapter", tensors)
    planish("convert", small.write_folder(tmp_path / "base", config, weights), "apart.gguf")
    reader = GGUFReader(tmp_path / "apart.gguf")
    writer = GGUFWriter(tmp_path / "fused.gguf", reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    arrays = {tensor.name: tensor.data for tensor in reader.tensors}
    for values in [key for key in arrays if key.endswith("attn_v.weight")]:
        parts = [arrays.pop(values.replace("_v.", f"_{part}.")) for part in "qkv"]
        arrays[values.replace("_v.", "_qkv.")] = np.concatenate(parts)
    for key, array in arrays.items():
        writer.add_tensor(key, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    options = {"lora": tmp_path / "adapter", "opt_level": 0}
    assert_same_logits(tmp_path / "fused.gguf", small.logits_of(tmp_path / "apart.gguf", **options), **options)


Q = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"peft_type": "IA3"}, {}, "adapter_config.json: peft_type.*IA3.*LORA"),
        ({"task_type": "SEQ_CLS"}, {}, "task_type.*SEQ_CLS"),
        ({"init_lora_weights": "pissa"}, {}, "init_lora_weights.*pissa"),
        ({"alora_invocation_tokens": [5]}, {}, "alora_invocation_tokens"),
        ({"use_novelty": True}, {}, "unknown key use_novelty"),
        ({"rank_pattern": {"(": 2}}, {}, "rank_pattern.*regular expressions"),
        ({"rank_pattern": {"(.*)*(.*)*(.*)*\\d\\d": 2}}, {}, "regular expression"),
        ({"r": 4}, {}, "lora_A.*expected 4 rows"),
        ({"use_dora": True}, {}, "lora_magnitude_vector.*missing"),
        ({}, {f"{Q}.lora_B.weight": None}, "q_proj.lora_B.*missing"),
        ({}, {f"{Q}.lora_A.weight": np.zeros((RANK, 32), "f4")}, r"q_proj.weight.*\[64,32\].*\[64,64\].*trained on"),
        ({}, {f"{Q}.lora_E": np.zeros(RANK, "f4")}, "lora_E.*no use"),
        ({}, {"base_model.model.model.layers.7.input_layernorm.weight": np.ones(64, "f4")}, "layers.7.*lacks"),
        ({}, {"base_model.model.score.weight": np.ones((2, 64), "f4")}, "score.weight.*no use"),
    ],
)
def test_a_wrong_adapter_is_named(planish, tmp_path, case, settings, tensors, message):
    changed = {name: array for name, array in (adapted(llama(64, 96)[1])[0] | tensors).items() if array is not None}
    write_adapter(tmp_path / "adapter", changed, **settings)
    assert re.search(message, planish.error("convert", case[0] / "base", "out.gguf", "--lora=adapter"))


def test_other_mistakes_with_adapters_are_named(planish, tmp_path, case):
    base, adapter = case[0] / "base", case[0] / "adapter"
    planish("convert", base, "base.gguf")
    write_gguf_adapter(tmp_path / "other.gguf", {}, "qwen2")
    write_gguf_adapter(tmp_path / "half.gguf", {"output.weight.lora_a": np.ones((2, 64), "f4")})
    write_adapter(tmp_path / "lost", adapted(llama(64, 96)[1])[0], base_model_name_or_path="/no/such/folder")
    for arguments, message in [
        ([base, "--lora=base.gguf"], "whole model"),
        ([base, "--lora=other.gguf"], "architecture.*qwen2.*llama"),
        ([base, "--lora=half.gguf"], "output.weight.lora_b"),
        ([base, "--lora", base], "neither adapter_model.safetensors"),
        ([adapter, "--lora", adapter], "has an adapter already"),
        (["lost"], "base_model_name_or_path.*no/such/folder.*--lora"),
        (["other.gguf"], "general.type.*adapter"),
        (["zoo:resnet18", "--lora", adapter], "--lora is for language models"),
    ]:
        assert re.search(message, planish.error("compile", *arguments, "-o", "model.so"))
