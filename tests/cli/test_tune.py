"""The tuner's record, and who reads it. Which settings win depends on the machine, so no test asks."""

import json
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import planish as package
from support import small_models as small
from support.nets import Net, assert_close, run_onnxruntime, run_planish

# As the first version was written. Every later release must still apply it.
FIRST_RECORD = {
    "format_version": 1,
    "compiler_version": "0.1.0",
    "confirmed": {"conv f32[1,12,12,32] by f32[3,3,32,48], {3x3 pad 1,1/1,1}, 2 nodes to f32": {"winograd": 0}},
    "layers": {},
}
FIRST_NAME = "c05370b67ea0e95e.json"


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(tmp_path / "cache"))
    net = Net()
    x = net.conv(net.input(1, 32, 12, 12), 32, 48, (3, 3), pads=[1] * 4)
    net.save(tmp_path / "model.onnx", net.conv(x, 48, 100, (1, 1)))
    return net


def tune(planish, *options):
    return planish.json("tune", "model.onnx", "--threads", 1, *options)


def algorithms(planish, *options):
    planish("compile", "model.onnx", "-o", "model.so", "--graph", "model.json", *options)
    return " ".join(step["algorithm"] for step in json.loads((planish.folder / "model.json").read_text())["steps"])


def test_a_search_goes_on_where_the_last_one_ended(planish, net, tmp_path):
    first = tune(planish, "--seconds", 0.01)
    assert (first["rounds"], first["tried"]) == (1, 2)
    assert first["left"] > 0
    second = tune(planish, "--seconds", 0.01)
    assert (second["tried"], second["discarded_rounds"]) == (4, 0)
    assert 0 < second["tuned_ms"] <= second["untuned_ms"]
    assert planish.json("compile", "model.onnx", "-o", "model.so")["tuned_layers"] == second["tuned_layers"]
    assert_close(run_planish(planish, "model.so", net.feeds), run_onnxruntime(tmp_path / "model.onnx", net.feeds))
    assert tune(planish, "--seconds", 0.01, "--forget")["tried"] == 2


def test_later_compiles_follow_the_record(planish, net, tmp_path):
    record = Path(tune(planish, "--seconds", 0.01)["record"])
    assert record.name == FIRST_NAME
    record.write_text(json.dumps(FIRST_RECORD))
    assert "Winograd" in algorithms(planish, "--untuned")
    assert "Winograd" in algorithms(planish, "--target", "aarch64")
    assert "Winograd" not in package.compile(tmp_path / "model.onnx").graph_json
    assert "Winograd" in package.compile(tmp_path / "model.onnx", untuned=True).graph_json
    assert "Winograd" not in algorithms(planish)

    # The library knows its own settings.
    record.unlink()
    planish("pack", "model.onnx", "--for", "model.so", "-o", "model.params")
    actual = run_planish(planish, "model.so", net.feeds, "--params", "model.params")
    assert_close(actual, run_onnxruntime(tmp_path / "model.onnx", net.feeds))


def test_a_damaged_record_is_replaced_and_a_newer_one_is_kept(planish, net):
    record = Path(tune(planish, "--seconds", 0.01)["record"])
    record.write_text(record.read_text()[:40])
    assert "Winograd" in algorithms(planish)
    assert tune(planish, "--seconds", 0.01)["tried"] == 2

    newer = json.dumps(FIRST_RECORD | {"format_version": 2})
    record.write_text(newer)
    assert "Winograd" in algorithms(planish)
    assert "newer Planish" in planish.error("tune", "model.onnx")
    assert record.read_text() == newer


def test_ctrl_c_keeps_what_was_found(planish, net, tmp_path):
    screen, terminal = pty.openpty()
    command = [planish.binary, "tune", "model.onnx", "--seconds", "600", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        while process.poll() is None and not list(tmp_path.glob("cache/tuning/*/*.json")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        stopped = json.load(process.stdout)
    assert (process.returncode, stopped["interrupted"]) == (130, True)
    assert b"tuning [" in os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert tune(planish, "--seconds", 0.01)["tried"] > stopped["tried"] >= 2


def test_commands_without_a_network_pass_over_records(planish, net):
    tune(planish, "--seconds", 0.01)
    assert "absent.gguf" in planish.error("generate", "absent.gguf", "--prompt", "a")
    assert "from its file" in planish.error("generate", "absent.gguf", "--prompt", "a", "--precision", "bf16", status=2)


def test_a_language_model_is_tuned_with_an_empty_cache(planish, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(planish.folder / "cache"))
    small.write_folder(planish.folder / "llama", *small.recorded("llama")[:2])
    np.savez(planish.folder / "inputs.npz", tokens=np.arange(200), logits_at=[199])
    outcome = planish.json("tune", "llama", "--inputs=inputs.npz", "--seconds=0.01")
    assert outcome["rounds"] > 0
    assert outcome["discarded_rounds"] == 0


def test_only_this_cpu_can_be_tuned_for(planish, net):
    baseline = "aarch64" if package.is_available("aarch64") else "x86-64-v2"
    assert "must be native" in planish.error("tune", "model.onnx", "--target", baseline)
    assert "positive" in planish.error("tune", "model.onnx", "--seconds", "0", status=2)
