"""store.py NAME: writes to stored/NAME what users keep of this build. Run it with PYTHONPATH=tests."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import planish
from support import small_models as small
from support.model_folders import TEMPLATE
from support.nets import Net, run_onnxruntime
from support.small_tokenizers import byte_level

HERE = Path(__file__).resolve().parent
TARGETS = {"x86_64": "x86-64-v2,x86-64-v3", "aarch64": "aarch64"}
PROMPT = "Once upon a time"


def command(*arguments):
    return subprocess.check_output([HERE.parents[1] / "build/bin/planish", *map(str, arguments)])


def store_network():
    net = Net(n=2)
    x = net.op("Relu", net.conv(net.input("n", 16, 12, 12, name="data"), 16, 16, (3, 3), pads=[1] * 4))
    x = net.op("Flatten", net.op("GlobalAveragePool", net.conv(x, 16, 32, (1, 1))))
    net.save(Path("model.onnx"), net.op("Softmax", x, outputs=["scores"]))
    np.savez("values.npz", **net.feeds, **run_onnxruntime("model.onnx", net.feeds))
    for machine, target in TARGETS.items():
        Path(machine).mkdir()
        model = planish.compile("model.onnx", target=target, optimize="size")
        model.export(f"{machine}/bare.so", graph=f"{machine}/bare.json", params=f"{machine}/bare.params")
        Path(f"{machine}/bare.h").unlink()
        model.export(f"{machine}/linked.o", system_lib=True)
        Path(f"{machine}/module.pickle").write_bytes(pickle.dumps(model))


def store_language_model(scratch):
    """One narrow layer of a Llama, and what it said."""
    config, weights, _ = small.recorded("llama")
    weights = {name: value for name, value in weights.items() if ".layers.1." not in name}
    folder = small.write_folder(scratch / "llama", config | {"num_hidden_layers": 1}, weights)
    (folder / "tokenizer.json").write_text(byte_level("gpt-2", small.VOCABULARY).to_str())
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    command("convert", folder, scratch / "llama.gguf", "--quantize", "q8_0")
    for machine, target in TARGETS.items():
        command("compile", scratch / "llama.gguf", "-o", f"{machine}/llama.so", "--target", target.split(",")[0])
        Path(f"{machine}/llama.h").unlink()
    model = planish.load_language_model(scratch / "llama.gguf", exact=True)
    tokens = model.tokenize(PROMPT)
    chat = model.chat_prompt([{"role": "user", "content": PROMPT}])
    np.savez("llama.npz", prompt=PROMPT, tokens=tokens, chat=chat, logits=model.logits(tokens))


def store_tuning_record():
    """The defaults are for large pictures, so on one pixel the tuner has something to find."""
    Path("tuning").mkdir()
    net = Net(height=1, width=1)
    x = net.conv(net.input(1, 32, "height", "width"), 32, 32, (3, 3), pads=[1] * 4)
    net.save(Path("tuning/model.onnx"), x)
    np.savez("tuning/pixel.npz", **net.feeds)
    for _ in range(10):
        options = "--inputs", "tuning/pixel.npz", "--threads", 1, "--forget", "--json"
        report = json.loads(command("tune", "tuning/model.onnx", *options))
        if report["tuned_layers"]:
            shutil.copy(report["record"], "tuning")
            return
    raise SystemExit("the tuner found nothing to keep; give it a network with more to gain")


if __name__ == "__main__":
    destination = HERE / "stored" / sys.argv[1]
    destination.mkdir(parents=True)
    os.chdir(destination)
    with tempfile.TemporaryDirectory() as name:
        os.environ["PLANISH_CACHE_DIR"] = name
        store_network()
        store_language_model(Path(name))
        store_tuning_record()
