"""Small stand-ins for the files and the Hugging Face models that the manual names."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from bench.tosa_libraries import config_of
from support import quantized_folders, small_models
from support.manual import ROOT
from support.nets import Net, run_onnxruntime
from support.resnet import reference_resnet18

COMMIT = "0" * 40


def save_network(path, seed=0):
    net = Net(seed=seed)
    features = net.op("Relu", net.conv(net.input(1, 3, 224, 224, name="data"), 3, 16, [4, 4], strides=[16, 16]))
    pooled = net.op("Flatten", net.op("GlobalAveragePool", features))
    net.save(path, net.op("MatMul", pooled, net.random(16, 1000), outputs=["logits"]))
    return net.feeds


def write_networks(folder):
    for seed, name in enumerate(["retrained", "resnet18", "model"]):
        feeds = save_network(folder / f"{name}.onnx", seed)
    for name in ("in", "samples"):
        np.savez(folder / f"{name}.npz", **feeds)
    np.savez(folder / "ort.npz", **run_onnxruntime(folder / "model.onnx", feeds))
    net = Net(n=4)
    ids = net.input(1, "n", values=np.arange(4)[None], name="input_ids")
    net.save(folder / "encoder.onnx", net.op("Gather", net.random(9, 8), ids))


def write_tensor_files(folder):
    tensors = {"weight": Net().random(4, 256)}
    np.savez(folder / "got.npz", **tensors)
    for name in ("model.safetensors", "expected.safetensors", "pytorch_model.bin"):  # Contents count, not names.
        save_file(tensors, folder / name)


def write_tosa_test(folder):
    entry = {"generator": "PSEUDO_RANDOM", "data_type": "FP32", "shape": [3], "pseudo_random_info": {"rng_seed": 7}}
    data_gen = {"version": "1.0", "tensors": {"input-0": config_of(entry)["tensors"]["x"]}}
    files = {"ifm_name": ["input-0"], "ifm_file": ["input-0.npy"], "ofm_name": ["y"], "ofm_file": ["y.npy"]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "desc.json").write_text(json.dumps(files | {"tosa_file": "t.tosa", "meta": {"data_gen": data_gen}}))


def write_adapter(folder):
    folder.mkdir()
    settings = {"peft_type": "LORA", "r": 2, "base_model_name_or_path": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    shapes = {"lora_A": (2, small_models.WIDTH), "lora_B": (small_models.WIDTH, 2)}
    tensors = {f"model.layers.0.self_attn.q_proj.{name}.weight": shape for name, shape in shapes.items()}
    save_file(small_models.seeded_weights(tensors), folder / "adapter_model.safetensors")


def snapshot(hub, name):
    repository = hub / f"models--{name.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    (repository / "snapshots" / COMMIT).mkdir(parents=True)
    return repository / "snapshots" / COMMIT


@pytest.fixture(scope="session")
def hub(tmp_path_factory, make_folder, chat_files):
    """A Hugging Face cache, to use offline."""
    folder = tmp_path_factory.mktemp("hub")
    resnet = snapshot(folder, "timm/resnet18.a1_in1k")
    save_file(reference_resnet18().weights, resnet / "model.safetensors")
    (resnet / "config.json").write_text(json.dumps({"architecture": "resnet18", "num_classes": 1000}))
    chat = make_folder(chat_files, max_position_embeddings=512)
    shutil.copytree(chat, snapshot(folder, "HuggingFaceTB/SmolLM2-135M-Instruct"), dirs_exist_ok=True)
    pair = tmp_path_factory.mktemp("fp8")
    fp8 = quantized_folders.write_pair(pair, small_models.recorded("llama")[:2], *quantized_folders.fp8())
    for name, text in chat_files.items():
        (fp8 / name).write_text(text)
    shutil.copytree(fp8, snapshot(folder, "Qwen/Qwen3-0.6B-FP8"), dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def desk(tmp_path_factory, planish_binary, hub):
    """What a reader is taken to have in the current folder."""
    folder = tmp_path_factory.mktemp("desk")
    write_networks(folder)
    write_tensor_files(folder)
    write_adapter(folder / "adapter")
    write_tosa_test(folder)
    write_tosa_test(folder / "tests/conv2d_3x3")
    (folder / "photographs").mkdir()
    for name in ("photo.jpg", "photographs/first.jpg"):
        Image.radial_gradient("L").convert("RGB").save(folder / name)
    (folder / "book.txt").write_text("Once upon a time there was a compiler. " * 20)
    [chat] = hub.glob("models--HuggingFaceTB--*/snapshots/*")
    subprocess.run([planish_binary, "convert", chat, folder / "model.gguf"], check=True)
    shutil.copy(ROOT / "examples/classify.c", folder)
    for name in ("build", "examples", "include"):
        (folder / name).symlink_to(ROOT / name)
    return folder
