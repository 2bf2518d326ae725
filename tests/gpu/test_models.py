"""Whole networks: run on real devices, and compiled for CUDA."""

import subprocess
import sys

import numpy as np
import pytest

import planish as package
from bench.language_models import SMOLLM
from support import gpus, small_models
from support.nets import Net, assert_close, f32, load_npz, run_onnxruntime
from support.small_tokenizers import byte_level

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"

FRESH_PROCESS = """
import numpy, planish_runtime

module = planish_runtime.load_module("deploy.so", graph="deploy.json")
module.load_params("deploy.params")
module.set_input(data=numpy.load("image.npy"))
numpy.savez("outputs.npz", **module.run())
"""


def test_resnet_in_three_parts_matches_the_cpu(planish, target, tmp_path):
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f")
    np.save(tmp_path / "image.npy", image)
    parts = ["-o", "deploy.so", "--graph", "deploy.json", "--params", "deploy.params"]
    planish("compile", "zoo:resnet18", "--target", target, *parts)
    subprocess.run([sys.executable, "-c", FRESH_PROCESS], cwd=tmp_path, check=True)
    expected = package.compile("zoo:resnet18", exact=True).run({"data": image})
    assert_close(load_npz(tmp_path / "outputs.npz"), expected, 1e-5)

    planish("pack", "zoo:resnet18", "--for", "deploy.json", "-o", "again.params")
    assert (tmp_path / "again.params").read_bytes() == (tmp_path / "deploy.params").read_bytes()


@pytest.mark.models
def test_minilm_matches_the_cpu_at_two_lengths(target):
    model, exact = package.compile(MINILM, target=target), package.compile(MINILM, exact=True)
    for batch, length in [(1, 128), (3, 17)]:
        ids = np.random.default_rng(length).integers(1, 30_000, (batch, length))
        mask = (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype("i8")
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
        assert_close(model.run(feeds), exact.run(feeds), 1e-5)


def test_a_fourier_transform(target):
    x = np.random.default_rng(0).standard_normal((2, 84, 3), "f")
    model = package.compile(lambda v: package.fft.rfft(v, 90, 1), [x], target=target)
    np.testing.assert_allclose(model(x), np.fft.rfft(x.astype("d"), 90, 1), atol=2e-5)


def test_a_check_finds_one_bad_index_among_few_and_among_many(planish, target):
    net = Net()
    table = net.random(10)
    model = net.save(planish.folder / "model.onnx", net.op("Gather", table, net.input("n", values=np.arange(3))))
    planish("compile", model, "--target", target, "-o", "model.so")
    # The reduction takes one launch for the few, and is split among blocks for the many.
    for count in (3, 100_000):
        indices = np.arange(count) % 10
        np.savez(planish.folder / "good.npz", x0=indices)
        indices[-1] = 10
        np.savez(planish.folder / "bad.npz", x0=indices)
        planish("run", "model.so", "--inputs=good.npz", "-o", "out.npz")
        assert "do not fit" in planish.error("run", "model.so", "--inputs=bad.npz", "-o", "out.npz")


def test_resizing(target, tmp_path):
    net = Net()
    shrunk = net.op("Resize", net.input(1, 3, 23, 37), None, None, [1, 3, 7, 17], mode="cubic", antialias=1)
    path = net.save(tmp_path / "model.onnx", net.op("Resize", shrunk, None, f32([1, 1, 2, 3])))
    assert_close(package.compile(path, target=target).run(net.feeds), run_onnxruntime(path, net.feeds))


def test_a_language_model_keeps_its_cache_on_the_device(planish, target, tmp_path):
    config, weights, _ = small_models.recorded("llama")
    folder = small_models.write_folder(tmp_path, config, weights)
    (folder / "tokenizer.json").write_text(byte_level("gpt-2", small_models.VOCABULARY).to_str())
    planish("compile", folder, "--target", target, "-o", "model.so")
    ours, exact = package.load_language_model(tmp_path / "model.so"), package.load_language_model(folder, exact=True)
    for prompt in ("Hello, world", "Hello, again"):
        replies = [model.generate(prompt, temperature=0, max_tokens=24).tokens for model in (ours, exact)]
        assert replies[0] == replies[1]


@pytest.mark.models
def test_smollm2_gives_the_greedy_text_of_the_cpu(planish, target):
    planish("convert", SMOLLM, "model.gguf", "--quantize=q4_0")

    def load(device, exact):
        return package.load_language_model(planish.folder / "model.gguf", target=device, exact=exact)

    # Rounding activations moves a logit by about 0.1, differently on each device. Close rivals then change places, so
    # the text is compared without it, and the rounding by its size.
    prompt, exact = "The capital of France is", load("native", True)
    expected = exact.generate(prompt, max_tokens=48, temperature=0).tokens
    assert load(target, True).generate(prompt, max_tokens=48, temperature=0).tokens == expected

    def error_on(device):
        model, start = load(device, False), exact.tokenize(prompt)
        texts = [[*start, *expected[:length]] for length in range(12)]
        return np.mean([np.std(model.logits(tokens) - exact.logits(tokens)) for tokens in texts])

    # One rounding to 8 bits costs about 0.1 here. A CPU rounds twice beside an outlier, and so does better.
    assert error_on(target) < 0.12
    assert error_on("native") < 0.09


def test_verify_judges_the_cache_writes_that_compute_rope(planish, target, tmp_path):
    config, weights, _ = small_models.recorded("llama")
    folder = small_models.write_folder(tmp_path, config, weights)
    report = planish("verify", folder, "--target", target).stdout
    assert "add + reshape + write_rows + write_rows" in report
    assert "blk.0.attention.keys" in report


@pytest.mark.parametrize("name", ["qwen3_5_moe_text", "gemma4-shared"])
def test_checkpoints_are_kept_on_the_device(target, tmp_path, name):
    config, weights, _ = small_models.recorded(name)
    folder = small_models.write_folder(tmp_path, config, weights)
    ours, exact = (package.load_language_model(folder, target=each, context=1024) for each in (target, "native"))
    tokens = [int(token) for token in np.random.RandomState(0).randint(3, small_models.VOCABULARY, 580)]
    for length in (579, 580, 270, 330):
        np.testing.assert_allclose(ours.logits(tokens[:length]), exact.logits(tokens[:length]), rtol=0, atol=2e-4)


# LongRoPE changes its factors on the device.
@pytest.mark.parametrize("name", small_models.VARIANTS if gpus.RUNS_ALL_CASES else ["phi3-long"])
def test_a_family_gives_the_logits_of_transformers(planish, target, tmp_path, name):
    config, weights, expected = small_models.recorded(name)
    planish("compile", small_models.write_folder(tmp_path, config, weights), "--target", target, "-o", "model.so")
    logits = small_models.logits_of(tmp_path / "model.so")
    np.testing.assert_allclose(logits[:, :: small_models.RECORDED_EVERY], expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize("model", ["zoo:resnet18", pytest.param(MINILM, marks=[pytest.mark.models, pytest.mark.gpu])])
def test_cuda_code_is_in_the_library_and_spills_no_register(planish, model, tmp_path):
    planish("compile", model, "--target", "cuda", "-o", "model.so", env={"PLANISH_DUMP": "dump"})
    library = (tmp_path / "model.so").read_bytes()
    assert (tmp_path / "dump/kernels.ptx").read_bytes() in library
    for architecture in (75, 80, 90):
        cubin = tmp_path / f"dump/kernels.sm_{architecture}.cubin"
        assert cubin.read_bytes() in library
        used = gpus.instructions(cubin)
        assert "FFMA" in used
        assert not used & {"STL", "LDL"}


def test_the_largest_tiles_of_halves_spill_no_register(planish, tmp_path):
    net = Net()
    left, right = (net.input(values=np.zeros((2048, 2048), np.float16)) for _ in range(2))
    model = net.save(tmp_path / "model.onnx", net.op("MatMul", left, right))
    planish("compile", model, "--target", "cuda", "-o", "model.so", env={"PLANISH_DUMP": "dump"})
    for architecture, product in [(75, "HMMA"), (80, "HMMA"), (90, "HGMMA")]:
        used = gpus.instructions(tmp_path / f"dump/kernels.sm_{architecture}.cubin")
        assert product in used
        assert not used & {"STL", "LDL"}
